"""`hipbuild index`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base import events
from hipbuild.base.errors import CheckError, HipbuildError
from hipbuild.base.wording import counted, listed
from hipbuild.cli import completion, index_release, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import headed_table, shown, table

if TYPE_CHECKING:
    from hipbuild.checks.result import Check
    from hipbuild.wheelhouse.reader import Listed


@click.group(epilog="Example: hipbuild index list")
def index() -> None:
    """Manage the package indexes."""


index.add_command(index_release.promote)
index.add_command(index_release.yank)
index.add_command(index_release.prune)
index.add_command(index_release.push)


@index.command("list", epilog="Example: hipbuild index list bitsandbytes --arch gfx90a")
@click.argument("names", metavar="[NAME]...", shell_complete=completion.published, nargs=-1)
@option.arch
@option.wheelhouse_or_url
@reports
def list_(
    outcome: Outcome, names: Sequence[str], arch: Sequence[str] | None, wheelhouse: str | None
) -> None:
    """Show each published version and target, with its state and the results of its checks.

    A URL in place of a NAME is taken as the wheelhouse.
    """
    from hipbuild.base.network.indexes import session_factory
    from hipbuild.gpu.targets.parse import parse_targets
    from hipbuild.wheelhouse.reader import open_reader, overview

    wheelhouse = next((name for name in names if "://" in name), wheelhouse)
    names = [name for name in names if name != wheelhouse]
    settings = option.load_settings(wheelhouse=wheelhouse)
    is_here = isinstance(settings.wheelhouse, Path)
    if is_here:
        option.open_wheelhouse(wheelhouse)  # Raises if it does not exist.
    reader = open_reader(settings.wheelhouse, session_factory(settings))
    found = list(overview(reader, names, parse_targets(arch or ())))
    outcome.document["artifacts"] = found
    rows = [(e.name, e.version, e.tag, e.index, e.state, *_results(e.checks)) for e in found]
    checks = "checks" if is_here else "checks when built"
    heading = ("name", "version", "tag", "index", "state", "on a GPU", checks)
    outcome.lines += headed_table(heading, rows) if rows else [f"nothing is listed in {reader}"]
    reasons = (f"{e.name} {e.version}: {_why(e)}" for e in found if e.reason)
    outcome.lines += dict.fromkeys(reasons)


def _why(row: "Listed") -> str | None:
    return f"{row.state}: {row.reason}" if row.state in ("withdrawn", "yanked") else row.reason


def _results(checks: Sequence["Check"]) -> tuple[str, str]:
    from hipbuild.checks.result import gpu_status

    counts = [(sum(c.status == status for c in checks), status) for status in ("passed", "not-run")]
    words = [f"{count} {status}" for count, status in counts if count]
    words += [f"{check.name} failed" for check in checks if check.status == "failed"]
    return gpu_status(checks), ", ".join(words)


@index.command(epilog="Example: hipbuild index add ~/Downloads/*.whl")
@click.argument("paths", metavar="WHEEL...", type=completion.PATH, nargs=-1, required=True)
@option.arch
@click.option("--rocm", metavar="RELEASE", help="The ROCm to file it under. [default: its own]")
@option.wheelhouse
@option.dry_run
@reports
def add(
    outcome: Outcome,
    paths: Sequence[str],
    arch: Sequence[str] | None,
    rocm: str | None,
    wheelhouse: str | None,
    dry_run: bool,
) -> None:
    """Publish anyone's wheels, under the targets that they have code for."""
    from hipbuild.checks.options import CheckOptions
    from hipbuild.gpu.targets.parse import parse_targets
    from hipbuild.wheelhouse.add import Added, Adder
    from hipbuild.wheelhouse.store import WheelhouseFolder

    settings = option.load_settings(wheelhouse=wheelhouse)
    adder = Adder(
        house=WheelhouseFolder.open(settings.wheelhouse),
        options=CheckOptions.of(settings),
        temporary_directory=settings.scratch,
        default_targets=parse_targets(settings.arch),
        asked=parse_targets(arch or ()),
        release=rocm,
        dry_run=dry_run,
    )
    added: list[Added] = []
    outcome.document["artifacts"] = added
    for result in adder.add_all([Path(path) for path in paths]):
        if isinstance(result, HipbuildError):
            outcome.errors.append(result)
        else:
            added.append(result)
            outcome.lines.append(f"{result.path.name} {_is(dry_run)} in {listed(result.indexes)}")


def _is(dry_run: bool) -> str:
    return "would be" if dry_run else "is"


@index.command(epilog="Example: hipbuild index check --repair")
@click.option("--repair", is_flag=True, help="Make the pages again. No artifact or record changes.")
@option.wheelhouse
@reports
def check(outcome: Outcome, repair: bool, wheelhouse: str | None) -> None:
    """Check every hash, and look for orphans and outdated pages."""
    from hipbuild.wheelhouse.faults import audit

    house = option.open_wheelhouse(wheelhouse, must_exist=True)
    count, faults = audit(house, repair=repair)
    outcome.document |= {"checked": count, "faults": faults}
    outcome.lines += table(
        [("repaired" if f.repaired else f.kind, f"{shown(f.path)}: {f.detail}") for f in faults]
    )
    if left := [fault for fault in faults if not fault.repaired]:
        raise CheckError(
            "damaged-wheelhouse",
            f"{house.root} has {counted(len(left), 'fault')}; the first is {shown(left[0].path)}",
            detail="\n".join(dict.fromkeys(f"{f.kind}: {f.cure}" for f in left[1:])),
            hint=left[0].cure,
        )
    outcome.lines.append(f"{house.root} is in order, with {counted(count, 'file')}")


@index.command(epilog="Example: hipbuild index serve --port 8080")
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on. 0 takes any free one.",
)
@option.wheelhouse
@reports
def serve(outcome: Outcome, host: str, port: int, wheelhouse: str | None) -> None:
    """Serve the wheelhouse, read-only and with no password, until Ctrl-C."""
    from hipbuild.wheelhouse import server

    def announce(url: str) -> None:
        outcome.document["url"] = url
        events.note(f"serving {house.root} at {url}")

    house = option.open_wheelhouse(wheelhouse, must_exist=True)
    with suppress(KeyboardInterrupt):
        server.serve(house, host, port, announce)
    outcome.status = 130
