"""`hipbuild wheel`, `binary`, `build` and `fetch`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base.files import url_of
from hipbuild.base.settings.flags import SettingFlags
from hipbuild.base.wording import duration_text, size_text
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import Verbatim, check_rows, headed_table, labelled, shown, table

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from hipbuild.builder.matrix.expand import Shard
    from hipbuild.builder.report import Artifact, Planned, Report, Row
    from hipbuild.recipe.model import Kind

_LONG_BUILD_SECONDS = 30


class _Flags(SettingFlags, total=False):
    """The values of the options below. Each command has only some of them."""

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
    click.option("--fat", is_flag=True, help="Build one artifact for all the targets."),
    click.option("--torch", metavar="RELEASE", help="Install this torch, and build for it."),
    click.option("--image", metavar="REF", help="Build in this container image, with its ROCm."),
)
_run_options = option.together(
    option.wheelhouse,
    click.option(
        "-j",
        "--jobs",
        metavar="N",
        type=click.IntRange(1, 4096),
        help="How many compilers run at a time, over all recipes and targets.",
    ),
    click.option(
        "--launcher/--no-launcher",
        default=None,
        help="Split, cache and share the passes of each compile. [default: on]",
    ),
    click.option("--slurm", is_flag=True, help="Send the builds to Slurm."),
    option.require_gpu,
    option.runner,
    click.option(
        "--update",
        is_flag=True,
        help="Resolve branches, unpinned downloads and build requirements again.",
    ),
    option.dry_run,
)
_recipes = click.argument(
    "recipes", metavar="RECIPE...", shell_complete=completion.recipes, nargs=-1, required=True
)
_locked_option = click.option("--locked", is_flag=True, help="Refuse to change hipbuild.lock.")


@click.command(epilog="Example: hipbuild wheel bitsandbytes --arch MI210")
@option.together(_recipes, _artifact_options, _run_options)
@reports
def wheel(outcome: Outcome, recipes: tuple[str, ...], **flags: "Unpack[_Flags]") -> None:
    """Build, verify and publish wheels, one for each recipe and target.

    RECIPE is NAME[==VERSION] from `hipbuild recipe list`, or a .toml file. It can also be a
    project, with or without a recipe: pypi:NAME[==VERSION], git+URL[@REF] or ./DIRECTORY. --ref
    and --source need exactly one RECIPE.

    A wrong name, option or target stops the command before anything is built. After that, a
    build that fails does not stop the others.
    """
    _run(outcome, recipes, flags, kind="wheel")


@click.command(epilog="Example: hipbuild binary llama.cpp --arch 'RX 7900 XTX'")
@option.together(_recipes, _artifact_options, _run_options)
@reports
def binary(outcome: Outcome, recipes: tuple[str, ...], **flags: "Unpack[_Flags]") -> None:
    """Build, verify and publish programs, as archives for `hipbuild install`.

    RECIPE is a name from `hipbuild recipe list`, or a .toml file. A project with no recipe is
    given as pypi:NAME[==VERSION], git+URL[@REF] or ./FOLDER.
    """
    _run(outcome, recipes, flags, kind="binary")


@click.command(epilog="Example: hipbuild build --locked --slurm")
@click.argument("names", metavar="[NAME]...", shell_complete=completion.recipes, nargs=-1)
@option.together(option.arch, _locked_option, option.offline, _run_options)
@reports
def build(outcome: Outcome, names: tuple[str, ...], **flags: "Unpack[_Flags]") -> None:
    """Build what hipbuild.toml lists, as hipbuild.lock pins it.

    NAME and --arch choose a part of it, so that several machines can share the work.
    """
    from hipbuild.builder.matrix.expand import Shard
    from hipbuild.gpu.targets.parse import parse_targets

    targets = parse_targets(flags.pop("arch") or ())  # Here it does not override the setting.
    _run(outcome, (), flags, shard=Shard(names, tuple(targets)))


@click.command(epilog="Example: hipbuild fetch bitsandbytes --arch gfx90a")
@click.argument("recipes", metavar="[RECIPE]...", shell_complete=completion.recipes, nargs=-1)
@option.together(_locked_option, _artifact_options, _run_options)
@reports
def fetch(outcome: Outcome, recipes: tuple[str, ...], **flags: "Unpack[_Flags]") -> None:
    """Download all that a later --offline build needs. With no RECIPE, for hipbuild.toml."""
    _run(outcome, recipes, flags, only_fetch=True)


@click.command(hidden=True)
@click.argument("folder")
@click.pass_obj
def work(outcome: Outcome, folder: str) -> None:
    """Carry out the job in FOLDER. A container or a Slurm job starts this."""
    from hipbuild.tools import worker

    outcome.status = worker.work(Path(folder))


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

    report = Report(errors=outcome.errors)
    outcome.document |= {"artifacts": report.artifacts, "builds": report.rows}
    if flags["dry_run"]:
        outcome.document["planned"] = report.planned
    try:
        run_request(report, recipes, kind=kind, only_fetch=only_fetch, shard=shard, **flags)
    finally:
        if not recipes or (only_fetch and not flags["dry_run"]):
            outcome.lines += _overview(report)
        else:
            wheelhouse = str(flags["wheelhouse"] or "")
            for artifact in report.artifacts:
                outcome.lines += _summary(artifact, report.seconds[artifact.path], wheelhouse)
            for planned in report.planned:
                outcome.lines += _preview(planned, only_fetch=only_fetch)


def _overview(report: "Report") -> list[str]:
    rows = [_row_of(row) for row in report.rows]
    heading = ("recipe", "targets", "with", "result", "file")
    downloads = [
        f"{each.recipe} for {', '.join(each.targets)} needs "
        f"{size_text(each.download_size)} of toolchain to be downloaded"
        for each in report.planned
        if each.download_size
    ]
    return [*headed_table(heading, rows), *downloads] if rows else []


def _row_of(row: "Row") -> tuple[str, ...]:
    named = {"ref": row.ref, "rocm": row.rocm, "python": row.python, "image": row.image}
    if row.torch:  # Its Python is a venv in the cache.
        named |= {"python": None, "torch": row.torch}
    given = {name: shown(value) for name, value in named.items() if value} | row.options
    choices = " ".join(f"{name}={value}" for name, value in given.items())
    state = f"{row.state}, held" if row.held else row.state
    return row.recipe, ", ".join(row.targets), choices, state, row.path.name if row.path else ""


def _summary(artifact: "Artifact", seconds: dict[str, float], wheelhouse: str | None) -> list[str]:
    state = "already built" if artifact.cached else "built"
    commands = map(shlex.join, _ways_to_install(artifact, wheelhouse))
    rows = [
        ("file", Verbatim(f"{shown(artifact.path)} ({size_text(artifact.size)})")),
        ("sha256", artifact.sha256),
        *([("held", f"because {artifact.held}")] if artifact.held else []),
        *check_rows(artifact.checks),
        *_time_rows(seconds),
        *(("install", Verbatim(command)) for command in commands),
        *([("run", Verbatim("hipbuild run -- python ..."))] if _has_no_rocm(artifact) else []),
    ]
    return [f"{artifact.recipe} for {', '.join(artifact.targets)}: {state}", *table(rows, "  ")]


def _has_no_rocm(artifact: "Artifact") -> bool:
    """Return whether it is a wheel that needs a ROCm, which neither torch nor this machine has."""
    is_missing = any(each.name == "rocm" and each.status == "not-run" for each in artifact.checks)
    return is_missing and artifact.path.suffix == ".whl"


def _time_rows(seconds: dict[str, float]) -> list[tuple[str, str]]:
    if max(seconds.values(), default=0) < _LONG_BUILD_SECONDS:
        return []
    return [("time", f"{stage}: {duration_text(s)}") for stage, s in seconds.items() if s >= 1]


def _ways_to_install(artifact: "Artifact", wheelhouse: str | None) -> list[list[str]]:
    if artifact.path.suffix != ".whl":
        return [["hipbuild", "install", shown(artifact.path), "--prefix", "DIR"]]
    if not artifact.indexes:
        return []
    pin = f"{artifact.name}=={artifact.version}"
    name = pin if artifact.held else artifact.name
    with_uv = ["hipbuild", "use", name, "--arch", ",".join(artifact.targets)]
    if wheelhouse:
        with_uv += ["--wheelhouse", wheelhouse]
    return [with_uv, ["pip", "install", "--extra-index-url", url_of(artifact.indexes[0]), pin]]


def _preview(planned: "Planned", *, only_fetch: bool) -> list[str]:
    state = "already built" if planned.published else "would build"
    if only_fetch:
        state = "would fetch"
    size = planned.download_size
    rows = [
        ("file", shown(planned.published) if planned.published else None),
        ("source", planned.source),
        ("patches", ", ".join(planned.patches)),
        ("toolchain", planned.toolchain),
        ("download", f"{size_text(size)} of toolchain" if size else None),
        ("python", planned.python),
    ]
    return [f"{planned.recipe} for {', '.join(planned.targets)}: {state}", *labelled(rows)]
