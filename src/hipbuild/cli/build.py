"""`hipbuild wheel`, `binary`, `build` and `fetch`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base.settings.flags import SettingFlags
from hipbuild.cli import completion, option
from hipbuild.cli.help import SectionedCommand
from hipbuild.cli.outcome import Outcome, reports

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from hipbuild.builder.matrix.expand import Shard
    from hipbuild.recipe.model import Kind

_HELP_SECTIONS = {
    "What to build": ("--arch", "--fat", "--ref", "--source", "--option"),
    "Build environment": ("--python", "--torch", "--rocm", "--image"),
    "Running the build": ("--jobs", "--launcher", "--slurm", "--dry-run"),
    "Downloads": ("--locked", "--update", "--offline"),
    "GPU checks": ("--require-gpu", "--runner"),
    "Output": ("--wheelhouse", "--verbose", "--json", "--help"),
}


class _Flags(SettingFlags, total=False):
    """The option values that the build commands receive. Not every command has every option."""

    fat: bool
    ref: str | None
    source: str | None
    options: dict[str, str]
    torch: str | None
    locked: bool
    update: bool
    require_gpu: bool
    slurm: bool
    dry_run: bool


_artifact_options = option.together(
    option.for_recipe,
    click.option(
        "--fat", is_flag=True, help="Build one artifact for all targets, instead of one for each."
    ),
    click.option(
        "--torch", metavar="VERSION", help="Install this torch version and build against it."
    ),
    click.option("--image", metavar="REF", help="Build in this container image, using its ROCm."),
)
_run_options = option.together(
    option.wheelhouse,
    click.option(
        "-j",
        "--jobs",
        metavar="N",
        type=option.Integer(1, 4096),
        help="The maximum number of parallel compiler processes, across all builds.",
    ),
    click.option(
        "--launcher/--no-launcher",
        default=None,
        help="Use hipbuild's compiler launcher, which caches compiled code. [default: on]",
    ),
    click.option("--slurm", is_flag=True, help="Submit the builds as Slurm jobs."),
    option.require_gpu,
    option.runner,
    click.option(
        "--update",
        is_flag=True,
        help="Re-resolve git branches, unpinned downloads and build requirements.",
    ),
    option.dry_run,
)
_recipes = click.argument(
    "recipes", metavar="RECIPE...", shell_complete=completion.recipes, nargs=-1, required=True
)
_locked_option = click.option(
    "--locked", is_flag=True, help="Fail if hipbuild.lock needs to be updated."
)


@click.command(
    cls=SectionedCommand,
    sections=_HELP_SECTIONS,
    epilog="Example: hipbuild wheel bitsandbytes --arch MI210",
)
@option.together(_recipes, _artifact_options, _run_options)
@reports
def wheel(outcome: Outcome, recipes: tuple[str, ...], **flags: "Unpack[_Flags]") -> None:
    """Build and verify wheels for your GPU.

    RECIPE is NAME[==VERSION] from `hipbuild recipe list`, or a .toml file. It can also be a
    project, with or without a recipe: pypi:NAME[==VERSION], git+URL[@REF] or ./DIRECTORY. --ref
    and --source require exactly one RECIPE.

    One wheel is built for each recipe and target, and added to the wheelhouse, which is a local
    package index. If one build fails, the others continue. The compiler's output goes to a log
    file, whose path is printed when the build starts.
    """
    _run(outcome, recipes, flags, kind="wheel")


@click.command(
    cls=SectionedCommand,
    sections=_HELP_SECTIONS,
    epilog="Example: hipbuild binary llama.cpp --arch 'RX 7900 XTX'",
)
@option.together(_recipes, _artifact_options, _run_options)
@reports
def binary(outcome: Outcome, recipes: tuple[str, ...], **flags: "Unpack[_Flags]") -> None:
    """Build and verify programs, such as llama.cpp.

    RECIPE is NAME[==VERSION] from `hipbuild recipe list`, or a .toml file. It can also be a
    project, with or without a recipe: pypi:NAME[==VERSION], git+URL[@REF] or ./DIRECTORY.

    The result is an archive in the wheelhouse. Install it with `hipbuild install`.
    """
    _run(outcome, recipes, flags, kind="binary")


@click.command(
    cls=SectionedCommand, sections=_HELP_SECTIONS, epilog="Example: hipbuild build --locked --slurm"
)
@click.argument("names", metavar="[NAME]...", shell_complete=completion.recipes, nargs=-1)
@option.together(option.arch, _locked_option, option.offline, _run_options)
@reports
def build(outcome: Outcome, names: tuple[str, ...], **flags: "Unpack[_Flags]") -> None:
    """Build everything that is listed in hipbuild.toml.

    Sources and build requirements are pinned in hipbuild.lock. NAME and --arch select a subset of
    the builds, for example to split the work between machines.
    """
    from hipbuild.builder.matrix.expand import Shard
    from hipbuild.gpu.targets.parse import parse_targets

    targets = parse_targets(flags.pop("arch") or ())  # --arch only filters the builds.
    _run(outcome, (), flags, shard=Shard(names, tuple(targets)))


@click.command(
    cls=SectionedCommand,
    sections=_HELP_SECTIONS,
    epilog="Example: hipbuild fetch bitsandbytes --arch gfx90a",
)
@click.argument("recipes", metavar="[RECIPE]...", shell_complete=completion.recipes, nargs=-1)
@option.together(_locked_option, _artifact_options, _run_options)
@reports
def fetch(outcome: Outcome, recipes: tuple[str, ...], **flags: "Unpack[_Flags]") -> None:
    """Download everything needed to build offline later.

    Without RECIPE, it downloads for all the builds in hipbuild.toml.
    """
    _run(outcome, recipes, flags, only_fetch=True)


@click.command(hidden=True)
@click.argument("directory")
@click.pass_obj
def work(outcome: Outcome, directory: str) -> None:
    """Run the job in DIRECTORY. This is the entry point inside a container or a Slurm job."""
    from hipbuild.tools import worker

    outcome.verbose = True  # The parent process filters this output; see `events.relay`.
    outcome.status = worker.work(Path(directory))


def _run(
    outcome: Outcome,
    recipes: tuple[str, ...],
    flags: _Flags,
    *,
    kind: "Kind | None" = None,
    only_fetch: bool = False,
    shard: "Shard | None" = None,
) -> None:
    from hipbuild.builder.matrix.request import run_request
    from hipbuild.builder.report import Report
    from hipbuild.cli import summary

    outcome.errors_first = True
    report = Report(errors=outcome.errors)
    outcome.document |= {"artifacts": report.artifacts, "builds": report.rows}
    if flags["dry_run"]:
        outcome.document["planned"] = report.planned
    try:
        run_request(report, recipes, kind=kind, only_fetch=only_fetch, shard=shard, **flags)
    finally:
        wheelhouse = str(flags["wheelhouse"] or "")
        if recipes and flags["dry_run"]:
            outcome.lines += summary.summarize_plans(report.planned, only_fetch=only_fetch)
        elif recipes and not only_fetch:
            outcome.lines += summary.summarize_builds(report, wheelhouse, verbose=outcome.verbose)
        else:
            outcome.lines += summary.summarize_as_table(report, wheelhouse, verbose=outcome.verbose)
