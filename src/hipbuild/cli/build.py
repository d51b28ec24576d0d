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
    _run(outcome, "build", flags | {"kind": "wheel"})


@click.command(epilog="Example: hipbuild binary llama.cpp --arch 'RX 7900 XTX'")
@together(_recipes, _artifact_options, _run_options)
@reports
def binary(outcome: Outcome, /, **flags: Any) -> None:
    """Build, verify and publish programs, as archives for `hipbuild install`.

    RECIPE is a name from `hipbuild recipe list`, or a .toml file.
    """
    _run(outcome, "build", flags | {"kind": "binary"})


@click.command(epilog="Example: hipbuild build --locked --slurm")
@together(_locked_option, offline_option, _run_options)
@reports
def build(outcome: Outcome, /, **flags: Any) -> None:
    """Build what hipbuild.toml lists, as hipbuild.lock pins it."""
    _run(outcome, "build", flags)


@click.command(epilog="Example: hipbuild fetch bitsandbytes --arch gfx90a")
@click.argument("recipes", metavar="[RECIPE]...", shell_complete=completion.recipes, nargs=-1)
@together(_locked_option, _artifact_options, _run_options)
@reports
def fetch(outcome: Outcome, /, **flags: Any) -> None:
    """Download all that a later --offline build needs. With no RECIPE, for hipbuild.toml."""
    _run(outcome, "fetch", flags)


def _run(outcome: Outcome, action: Any, flags: dict[str, Any]) -> None:
    from hipbuild import jobs
    from hipbuild.config import NAMES, load_settings

    report = jobs.Report(errors=outcome.errors)
    outcome.document |= {"artifacts": report.artifacts, "builds": report.rows}
    if flags.pop("dry_run"):
        outcome.document["planned"], action = report.planned, "describe"
    elsewhere = ["--wheelhouse", flags["wheelhouse"]] if flags["wheelhouse"] else []
    settings = load_settings(**{name: flags.pop(name) for name in NAMES if name in flags})
    how = {"on_slurm": flags.pop("slurm"), **{n: flags.pop(n) for n in ("update", "require_gpu")}}
    locked, is_matrix = flags.pop("locked", False), not flags.get("recipes")
    if locked and (how["update"] or not is_matrix):
        raise click.UsageError("--locked goes with neither --update nor a RECIPE")
    if is_matrix and any(flags.values()):
        raise click.UsageError("--ref, --source, --option and --fat need a RECIPE")
    if is_matrix:
        orders = jobs.orders_of_matrix(settings)
        how["lock"] = jobs.Lock.open(settings.project_dir, frozen=locked, update=how["update"])
    else:
        orders = jobs.orders_of(jobs.Request(**flags), settings)
    try:
        jobs.carry_out(orders, jobs.Manner(action=action, **how), settings, report)
    finally:
        as_table = is_matrix or action == "fetch"
        outcome.lines += table_of(report) if as_table else summary_of(report, elsewhere)


@click.command(hidden=True)
@click.argument("folder")
@click.pass_obj
def work(outcome: Outcome, /, folder: str) -> None:
    """Carry out the ticket in FOLDER. A container or a Slurm job starts this."""
    from hipbuild.jobs import worker

    outcome.status = worker.work(Path(folder))
