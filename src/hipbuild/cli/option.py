"""Options that several commands have, and what their values are turned into."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hipbuild.base.settings.flags import SettingFlags
from hipbuild.cli import completion

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from hipbuild.base.settings.model import Settings
    from hipbuild.wheelhouse.store import WheelhouseFolder

_Command = Callable[..., None]
_Decorator = Callable[[_Command], _Command]

_WHEELHOUSE_HELP = "The wheelhouse. [default: wheels/ in the project]"


def load_settings(start: Path | None = None, /, **flags: "Unpack[SettingFlags]") -> "Settings":
    """Return the settings in force in `start`, or here. Their modules are too slow for --help."""
    from hipbuild.base.settings import load

    return load.load_settings(start, **flags)


def open_wheelhouse(location: str | None, *, must_exist: bool = False) -> "WheelhouseFolder":
    """Open the folder that --wheelhouse or the settings name. Only the default may be missing."""
    from hipbuild.wheelhouse.store import WheelhouseFolder

    settings = load_settings(wheelhouse=location)
    house = WheelhouseFolder.open(settings.wheelhouse)
    # A share that is not mounted must not pass for an empty wheelhouse.
    if must_exist or house.root != settings.project_dir / "wheels":
        house.check_exists()
    return house


def absolute_path(text: str | None) -> Path | None:
    """Return the path that an option names, or None if it was not given."""
    from hipbuild.base.paths import absolute

    return absolute(text, Path.cwd()) if text else None


def path(flag: str, metavar: str, help_text: str, **more: Any) -> _Decorator:
    """Make an option that names a file or a folder."""
    return click.option(flag, metavar=metavar, type=completion.PATH, help=help_text, **more)


def together(*options: _Decorator) -> _Decorator:
    """Make one decorator of several options."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _parse_pairs(_context: object, _flag: object, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


arch = click.option(
    "--arch",
    metavar="T",
    shell_complete=completion.targets,
    multiple=True,
    callback=lambda _c, _f, given: given or None,
    help="The GPU, as a target such as gfx90a or a name such as MI210. It can be repeated.",
)
dry_run = click.option("--dry-run", is_flag=True, help="Say what would be done, and do none of it.")
offline = click.option(
    "--offline", is_flag=True, default=None, help="Use only what is on this machine."
)
require_gpu = click.option(
    "--require-gpu", is_flag=True, help="Exit with 5 if the checks on a GPU did not run."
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
    help="A version that the recipe knows. Any other git tag, branch or commit is untested.",
)
source = path(
    "--source",
    "PATH",
    "Build this checkout or archive, which is only read. With --ref, that ref of the checkout.",
)


# The options that decide what a recipe means.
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
        help="Set one of the recipe's options.",
    ),
    path("--rocm", "PATH|VERSION", "The ROCm to build with. [default: one that fits torch]"),
    path("--python", "EXE", "The Python to build for: a version like 3.12, a program or a venv."),
    offline,
)
