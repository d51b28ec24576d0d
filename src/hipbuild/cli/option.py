"""Options that several commands share, and helpers that interpret their values."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hipbuild.base.settings.flags import SettingFlags
from hipbuild.cli import completion

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from hipbuild.base.settings.model import Settings
    from hipbuild.wheelhouse.store import LocalWheelhouse

_Command = Callable[..., None]
_Decorator = Callable[[_Command], _Command]

_WHEELHOUSE_HELP = "Where builds are stored. [default: wheels/ in the project]"


def load_settings(start: Path | None = None, /, **flags: "Unpack[SettingFlags]") -> "Settings":
    """Load the settings for the project at `start` (default: the current directory).

    This wrapper imports the settings code only when called, to keep --help fast.
    """
    from hipbuild.base.settings import load

    return load.load_settings(start, **flags)


def open_wheelhouse(location: str | None, *, must_exist: bool = False) -> "LocalWheelhouse":
    """Open the local wheelhouse at `location`, or else the one that the settings specify.

    Raise if it does not exist. The project's own wheels/ may be missing, unless `must_exist` is
    set.
    """
    from hipbuild.wheelhouse.store import LocalWheelhouse

    settings = load_settings(wheelhouse=location)
    house = LocalWheelhouse.open(settings.wheelhouse)
    # An unmounted network share must not be mistaken for an empty wheelhouse.
    if must_exist or house.root != settings.project_dir / "wheels":
        house.check_exists()
    return house


def absolute_path(text: str | None) -> Path | None:
    """Return an option's value as an absolute path, or None if the option was not given."""
    from hipbuild.base.paths import absolute

    return absolute(text, Path.cwd()) if text else None


class Integer(click.ParamType):  # type: ignore[type-arg]  # Older clicks are not generic.
    """Like `click.IntRange`, but --help does not show the limits, which only reject typos."""

    name = "integer"

    def __init__(self, minimum: int, maximum: int | None = None) -> None:
        self._range = click.IntRange(minimum, maximum)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Return the value as an integer, or fail if it is out of range."""
        return self._range.convert(value, param, ctx)


def path(flag: str, metavar: str, help_text: str, **kwargs: Any) -> _Decorator:
    """Return a click option decorator for a path, with tab completion of file names."""
    return click.option(flag, metavar=metavar, type=completion.PATH, help=help_text, **kwargs)


def together(*options: _Decorator) -> _Decorator:
    """Combine several option decorators into one."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _parse_pairs(_context: object, _flag: object, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"expected NAME=VALUE, but got {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs)


arch = click.option(
    "--arch",
    metavar="GPU",
    shell_complete=completion.targets,
    multiple=True,
    callback=lambda _c, _f, given: given or None,
    help="The GPU: a target such as gfx90a, or a model such as MI210. Can be repeated.",
)
dry_run = click.option("--dry-run", is_flag=True, help="Show what would be done, without doing it.")
offline = click.option("--offline", is_flag=True, default=None, help="Disable network access.")
require_gpu = click.option(
    "--require-gpu", is_flag=True, help="Fail with exit code 5 if the GPU checks could not run."
)
runner = click.option(
    "--runner",
    metavar="COMMAND",
    help="Run the GPU checks through this command, such as 'srun --gres=gpu:1'.",
)
wheelhouse = path("--wheelhouse", "DIR", _WHEELHOUSE_HELP)
wheelhouse_or_url = path("--wheelhouse", "DIR|URL", _WHEELHOUSE_HELP)
ref = click.option(
    "--ref",
    metavar="REF",
    help="The version, tag, branch or commit to build. Only the recipe's versions are tested.",
)
source = path(
    "--source",
    "PATH",
    "Build this local checkout or archive, without modifying it. --ref selects a commit in it.",
)


# The options that affect how a recipe is resolved.
for_recipe = together(
    arch,
    ref,
    source,
    click.option(
        "-o",
        "--option",
        "options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_parse_pairs,
        help="Set a recipe option. Can be repeated.",
    ),
    path(
        "--rocm",
        "PATH|VERSION",
        "The ROCm to build with. [default: one that is compatible with torch]",
    ),
    path(
        "--python",
        "PYTHON",
        "The Python to build for: a version such as 3.12, an executable or a venv.",
    ),
    offline,
)
