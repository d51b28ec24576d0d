"""`hipbuild index`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.cli.flags import arch_option, dry_run_option, wheelhouse_option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import table

if TYPE_CHECKING:
    from hipbuild.checks import Check


@click.group()
def index() -> None:
    """Look after the wheelhouse's indexes."""


@index.command("list", epilog="Example: hipbuild index list bitsandbytes --arch gfx90a")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@arch_option
@wheelhouse_option
@reports
def list_(
    outcome: Outcome,
    /,
    *,
    names: tuple[str, ...],
    arch: tuple[str, ...] | None,
    wheelhouse: str | None,
) -> None:
    """Show each published version and target, with the results of its checks."""
    from hipbuild import wheelhouse as store
    from hipbuild.config import load_settings
    from hipbuild.gfx import parse_targets

    house = store.Wheelhouse.open(load_settings(wheelhouse=wheelhouse).wheelhouse)
    outcome.document["artifacts"] = listed = list(
        store.overview(house, names, parse_targets(arch or ()))
    )
    rows = [(e.name, e.version, e.tag, e.index, e.state, *_results(e.checks)) for e in listed]
    heading = ("name", "version", "tag", "index", "state", "on a GPU", "checks")
    outcome.lines += table([heading, *rows]) if rows else [f"nothing is listed in {house.root}"]


def _results(checks: Sequence["Check"]) -> tuple[str, str]:
    from hipbuild.checks import gpu_status

    counts = [(sum(c.status == status for c in checks), status) for status in ("passed", "not-run")]
    words = [f"{count} {status}" for count, status in counts if count]
    words += [f"{check.name} failed" for check in checks if check.status == "failed"]
    return gpu_status(checks), ", ".join(words)


@index.command(epilog="Example: hipbuild index promote wheels/files/saxpy/saxpy-1.0+rocm...whl")
@click.argument("file")
@wheelhouse_option
@dry_run_option
@reports
def promote(outcome: Outcome, /, *, file: str, wheelhouse: str | None, dry_run: bool) -> None:
    """Make a published wheel the one that pip and uv choose."""
    from hipbuild import wheelhouse as store
    from hipbuild.config import load_settings

    house = store.Wheelhouse.open(load_settings(wheelhouse=wheelhouse).wheelhouse)
    name = Path(file).name
    indexes = store.promote(house, name, dry_run=dry_run)
    outcome.document |= {"file": name, "indexes": indexes}
    outcome.lines.append(
        f"{name} {'would be' if dry_run else 'is'} current in {', '.join(indexes)}"
    )
