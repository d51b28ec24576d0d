"""Flags that several commands have."""

from collections.abc import Callable

import click

from hipbuild.cli import completion

Command = Callable[..., None]


def _parse_options(
    _context: click.Context, _flag: object, pairs: tuple[str, ...]
) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


arch_option = click.option(
    "--arch",
    metavar="T",
    shell_complete=completion.targets,
    multiple=True,
    callback=lambda _c, _f, given: given or None,
    help="A target id or product name, or several.",
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say what would be done, and do none of it."
)
offline_option = click.option(
    "--offline", is_flag=True, default=None, help="Use only what is on this machine."
)
require_gpu_option = click.option(
    "--require-gpu", is_flag=True, help="Exit with 5 if the checks on a GPU did not run."
)
runner_option = click.option(
    "--runner", metavar="COMMAND", help="Reach the GPU through it, as in 'srun --gres=gpu:1'."
)
wheelhouse_option = click.option(
    "--wheelhouse",
    metavar="DIR",
    type=completion.PATH,
    help="The wheelhouse. [default: wheels/ in the project]",
)
wheelhouse_or_url_option = click.option(
    "--wheelhouse",
    metavar="DIR|URL",
    type=completion.PATH,
    help="The wheelhouse. [default: wheels/ in the project]",
)
ref_option = click.option(
    "--ref", metavar="REF", help="A version that the recipe knows, or any git ref."
)
source_option = click.option(
    "--source",
    metavar="PATH",
    type=completion.PATH,
    help="A checkout or archive in place of the recipe's. It is only read.",
)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


# Those that decide what a recipe means.
recipe_options = together(
    arch_option,
    ref_option,
    source_option,
    click.option(
        "-o",
        "--option",
        "options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_parse_options,
        help="Set one of the recipe's options.",
    ),
    click.option(
        "--rocm",
        metavar="PATH|VERSION",
        type=completion.PATH,
        help="The ROCm to build with. [default: torch's]",
    ),
    click.option(
        "--python",
        metavar="EXE",
        type=completion.PATH,
        help="The Python, and so the torch, to build for.",
    ),
    offline_option,
)
