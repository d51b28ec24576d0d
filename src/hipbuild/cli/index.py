"""`hipbuild index`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base import events
from hipbuild.base.errors import CheckError, HipbuildError
from hipbuild.base.wording import format_list, pluralize
from hipbuild.cli import completion, index_release, option
from hipbuild.cli.help import SectionedGroup
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import display_path, headed_table, table

if TYPE_CHECKING:
    from hipbuild.checks.result import Check
    from hipbuild.wheelhouse.reader import Listed


@click.command("list", epilog="Example: hipbuild index list bitsandbytes --arch gfx90a")
@click.argument("names", metavar="[NAME]...", shell_complete=completion.published, nargs=-1)
@option.arch
@option.wheelhouse_or_url
@reports
def list_(
    outcome: Outcome, names: Sequence[str], arch: Sequence[str] | None, wheelhouse: str | None
) -> None:
    """List the published builds, with their state and check results.

    To list a remote wheelhouse, give its URL in place of a NAME.
    """
    from hipbuild.base.network.indexes import session_factory
    from hipbuild.gpu.targets.parse import parse_targets
    from hipbuild.wheelhouse.reader import open_reader, overview

    wheelhouse = next((name for name in names if "://" in name), wheelhouse)
    names = [name for name in names if name != wheelhouse]
    settings = option.load_settings(wheelhouse=wheelhouse)
    is_local = isinstance(settings.wheelhouse, Path)
    if is_local:
        option.open_wheelhouse(wheelhouse)  # Raises if it does not exist.
    reader = open_reader(settings.wheelhouse, session_factory(settings))
    builds = list(overview(reader, names, parse_targets(arch or ())))
    outcome.document["artifacts"] = builds
    if not builds:
        outcome.lines.append(f"no builds found in {reader}")
        return
    rows = [(b.name, b.version, b.tag, b.index, b.state, *_check_cells(b.checks)) for b in builds]
    checks = "checks" if is_local else "checks when built"
    heading = ("name", "version", "tag", "index", "state", "on a GPU", checks)
    has_failure = any(check.status == "failed" for build in builds for check in build.checks)
    optional = ["tag", "index"] if has_failure else [checks, "tag", "index"]
    outcome.lines += headed_table(heading, rows, () if outcome.verbose else optional)
    reasons = (f"{b.name} {b.version}: {_reason_for_state(b)}" for b in builds if b.reason)
    outcome.lines += dict.fromkeys(reasons)


def _reason_for_state(row: "Listed") -> str | None:
    return f"{row.state}: {row.reason}" if row.state in ("withdrawn", "yanked") else row.reason


def _check_cells(checks: Sequence["Check"]) -> tuple[str, str]:
    """Return the two check columns of a build's row in `hipbuild index list`.

    The first is the status of its GPU checks. The second is a count such as "9 passed, 2 not-run".
    """
    from hipbuild.checks.result import gpu_status

    counts = [(sum(c.status == status for c in checks), status) for status in ("passed", "not-run")]
    parts = [f"{count} {status}" for count, status in counts if count]
    parts += [f"{check.name} failed" for check in checks if check.status == "failed"]
    return gpu_status(checks), ", ".join(parts)


@click.command(epilog="Example: hipbuild index add ~/Downloads/*.whl")
@click.argument("paths", metavar="WHEEL...", type=completion.PATH, nargs=-1, required=True)
@option.arch
@click.option(
    "--rocm",
    metavar="VERSION",
    help="The ROCm version of the index to add it to. [default: the wheel's own]",
)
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
    """Add wheels that were built elsewhere.

    Each wheel is added to the index of every target that it has device code for.
    """
    from hipbuild.checks.options import CheckOptions
    from hipbuild.gpu.targets.parse import parse_targets
    from hipbuild.wheelhouse.add import Added, Adder
    from hipbuild.wheelhouse.store import LocalWheelhouse

    settings = option.load_settings(wheelhouse=wheelhouse)
    adder = Adder(
        wheelhouse=LocalWheelhouse.open(settings.wheelhouse),
        options=CheckOptions.of(settings),
        temporary_directory=settings.temporary_directory,
        default_targets=parse_targets(settings.arch),
        requested_targets=parse_targets(arch or ()),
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
            verb = "would add" if dry_run else "added"
            outcome.lines.append(f"{verb} {result.path.name} to {format_list(result.indexes)}")


@click.command(epilog="Example: hipbuild index check --repair")
@click.option(
    "--repair",
    is_flag=True,
    help="Regenerate the index pages. Artifacts and records are not modified.",
)
@option.wheelhouse
@reports
def check(outcome: Outcome, repair: bool, wheelhouse: str | None) -> None:
    """Check for corrupt files, orphaned files and outdated pages."""
    from hipbuild.wheelhouse.audit import audit

    house = option.open_wheelhouse(wheelhouse, must_exist=True)
    count, problems = audit(house, repair=repair)
    outcome.document |= {"checked": count, "faults": problems}
    outcome.lines += table(
        [
            ("repaired" if f.repaired else f.kind, f"{display_path(f.path)}: {f.detail}")
            for f in problems
        ]
    )
    if remaining := [problem for problem in problems if not problem.repaired]:
        raise CheckError(
            "damaged-wheelhouse",
            f"found {pluralize(len(remaining), 'problem')} in {house.root}, "
            f"starting with {display_path(remaining[0].path)}",
            detail="\n".join(dict.fromkeys(f"{f.kind}: {f.cure}" for f in remaining[1:])),
            hint=remaining[0].cure,
        )
    outcome.lines.append(f"checked {pluralize(count, 'file')} in {house.root}: no problems")


@click.command(epilog="Example: hipbuild index serve --port 8080")
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on.",
)
@click.option(
    "--port",
    metavar="N",
    type=option.Integer(0, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on. Use 0 for any free port.",
)
@option.wheelhouse
@reports
def serve(outcome: Outcome, host: str, port: int, wheelhouse: str | None) -> None:
    """Serve the wheelhouse over HTTP.

    The server is read-only and has no authentication. Press Ctrl-C to stop it.
    """
    from hipbuild.wheelhouse import server

    def announce(url: str) -> None:
        outcome.document["url"] = url
        events.note(f"serving {house.root} at {url}")

    house = option.open_wheelhouse(wheelhouse, must_exist=True)
    with suppress(KeyboardInterrupt):
        server.serve(house, host, port, announce)
    outcome.status = 130


@click.group(
    cls=SectionedGroup,
    sections={
        "Inspect": [list_, check],
        "Publish": [add, index_release.push, serve],
        "Manage releases": [index_release.promote, index_release.yank, index_release.prune],
    },
    epilog="Example: hipbuild index list",
)
def index() -> None:
    """Manage the wheelhouse and its package indexes."""
