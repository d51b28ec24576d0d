"""`hipbuild wheel`, `binary`, `build` and `fetch`."""

from pathlib import Path
from typing import Any

import click

from hipbuild.cli import completion
from hipbuild.cli.flags import (
    dry_run_option,
    offline_option,
    recipe_options,
    require_gpu_option,
    runner_option,
    together,
    wheelhouse_option,
)
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.summary import summary_of, table_of

_artifact_options = together(
    recipe_options,
    click.option("--fat", is_flag=True, help="One artifact for all the targets, not one each."),
    click.option("--image", metavar="REF", help="Build in this container image, with its ROCm."),
)
_run_options = together(
    wheelhouse_option,
    click.option(
        "-j", "--jobs", metavar="N", type=click.IntRange(1, 4096), help="Compilers at a time."
    ),
    click.option(
        "--launcher/--no-launcher",
        default=None,
        help="Split, cache and share the passes of each compile. [default: on]",
    ),
    click.option("--slurm", is_flag=True, help="Send the builds to Slurm."),
    require_gpu_option,
    runner_option,
    click.option("--update", is_flag=True, help="Resolve a branch and build requirements again."),
    dry_run_option,
)
_recipes = click.argument(
    "recipes", metavar="RECIPE...", shell_complete=completion.recipes, nargs=-1, required=True
)
_locked_option = click.option("--locked", is_flag=True, help="Refuse to change hipbuild.lock.")


@click.command(epilog="Example: hipbuild wheel bitsandbytes --arch MI210")
@together(_recipes, _artifact_options, _run_options)
@reports
def wheel(outcome: Outcome, /, **flags: Any) -> None:
    """Build, verify and publish wheels.

    RECIPE is a name from `hipbuild recipe list`, or a .toml file.
    """
    _run(outcome, kind="wheel", **flags)


@click.command(epilog="Example: hipbuild binary llama.cpp --arch 'RX 7900 XTX'")
@together(_recipes, _artifact_options, _run_options)
@reports
def binary(outcome: Outcome, /, **flags: Any) -> None:
    """Build, verify and publish programs, as archives for `hipbuild install`.

    RECIPE is a name from `hipbuild recipe list`, or a .toml file.
    """
    _run(outcome, kind="binary", **flags)


@click.command(epilog="Example: hipbuild build --locked --slurm")
@together(_locked_option, offline_option, _run_options)
@reports
def build(outcome: Outcome, /, **flags: Any) -> None:
    """Build what hipbuild.toml lists, as hipbuild.lock pins it."""
    _run(outcome, **flags)


@click.command(epilog="Example: hipbuild fetch bitsandbytes --arch gfx90a")
@click.argument("recipes", metavar="[RECIPE]...", shell_complete=completion.recipes, nargs=-1)
@together(_locked_option, _artifact_options, _run_options)
@reports
def fetch(outcome: Outcome, /, **flags: Any) -> None:
    """Download all that a later --offline build needs. With no RECIPE, for hipbuild.toml."""
    _run(outcome, only_fetch=True, **flags)


def _run(outcome: Outcome, **flags: Any) -> None:
    from hipbuild.matrix.report import Report
    from hipbuild.matrix.request import run_request

    report = Report(errors=outcome.errors)
    outcome.document |= {"artifacts": report.artifacts, "builds": report.rows}
    if flags["dry_run"]:
        outcome.document["planned"] = report.planned
    try:
        run_request(report, **flags)
    finally:
        if not flags.get("recipes") or (flags.get("only_fetch") and not flags["dry_run"]):
            outcome.lines += table_of(report)
        else:
            elsewhere = ["--wheelhouse", flags["wheelhouse"]] if flags["wheelhouse"] else []
            outcome.lines += summary_of(report, elsewhere)


@click.command(hidden=True)
@click.argument("folder")
@click.pass_obj
def work(outcome: Outcome, /, folder: str) -> None:
    """Carry out the job in FOLDER. A container or a Slurm job starts this."""
    from hipbuild.executors import worker

    outcome.status = worker.work(Path(folder))
