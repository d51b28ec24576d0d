"""The commands of `hipbuild index` that decide what is live: promote, yank, prune and push."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base.wording import counted, size_text
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import table

if TYPE_CHECKING:
    from hipbuild.wheelhouse.recall import Decision
    from hipbuild.wheelhouse.status import StoredBuild
    from hipbuild.wheelhouse.transaction import Change

_what = click.argument("file", metavar="NAME==VERSION|FILE", type=completion.PATH)
_names = click.argument("names", metavar="[NAME]...", shell_complete=completion.published, nargs=-1)


@click.command(epilog="Example: hipbuild index promote saxpy==1.0")
@option.together(_what, option.wheelhouse, option.dry_run)
@reports
def promote(outcome: Outcome, file: str, wheelhouse: str | None, dry_run: bool) -> None:
    """Make a release, or one file, what pip and uv choose.

    A held release goes live, and newer releases are rolled back.
    """
    from hipbuild.wheelhouse import recall

    decision = recall.promote(option.open_wheelhouse(wheelhouse), file, dry_run=dry_run)
    _report(outcome, decision, dry_run=dry_run)


@click.command(epilog="Example: hipbuild index yank saxpy==1.0 --reason 'wrong sums'")
@_what
@click.option("--reason", metavar="TEXT", default="", help="The reason, which installers show.")
@click.option("--undo", is_flag=True, help="Offer it again.")
@option.together(option.wheelhouse, option.dry_run)
@reports
def yank(
    outcome: Outcome, file: str, reason: str, undo: bool, wheelhouse: str | None, dry_run: bool
) -> None:
    """Stop offering a release, or one file. Locks and exact pins still install it."""
    from hipbuild.wheelhouse import recall

    why = None if undo else reason.strip() or "no reason was given"
    decision = recall.yank(option.open_wheelhouse(wheelhouse), file, why, dry_run=dry_run)
    _report(outcome, decision, dry_run=dry_run)


def _report(outcome: Outcome, decision: "Decision", *, dry_run: bool) -> None:
    indexes = {index for build in decision.builds for index in build.listing.indexes}
    outcome.document |= {
        "file": decision.builds[-1].file,
        "indexes": sorted(indexes),
        "changes": decision.changes,
        "undo": decision.undo,
    }
    outcome.lines += _change_lines(decision.changes)
    if not decision.changes:
        outcome.lines.append("no index changes")
    if decision.undo:
        outcome.lines.append("nothing was changed" if dry_run else f"to undo it: {decision.undo}")


def _change_lines(changes: Sequence["Change"]) -> list[str]:
    return table([(c.file, c.index, f"{c.before or 'new'} -> {c.after}") for c in changes])


@click.command(epilog="Example: hipbuild index prune --keep 3 --keep-locked app/uv.lock")
@_names
@click.option(
    "--keep",
    metavar="N",
    type=click.IntRange(1),
    help="Keep this many builds for each package, index and Python.",
)
@click.option(
    "--older-than",
    "days",
    metavar="DAYS",
    type=click.IntRange(0, 10**5),
    help="Keep the builds that are younger than this.",
)
@option.path(
    "--keep-locked",
    "FILE",
    "Keep what this lock, requirements file or project may install. Repeatable.",
    multiple=True,
)
@click.option("--yes", is_flag=True, help="Delete without asking.")
@option.together(option.wheelhouse, option.dry_run)
@reports
def prune(
    outcome: Outcome,
    names: Sequence[str],
    keep: int | None,
    days: int | None,
    keep_locked: Sequence[str],
    yes: bool,
    wheelhouse: str | None,
    dry_run: bool,
) -> None:
    """Delete old builds. The current ones stay, and so does what a named file needs."""
    from hipbuild.tools.use.kept import pinned_in
    from hipbuild.wheelhouse import prune as pruning
    from hipbuild.wheelhouse.reader import projects_named

    if keep is None and days is None:
        raise click.UsageError("say what is old, with --keep N or --older-than DAYS")
    house = option.open_wheelhouse(wheelhouse, must_exist=True)
    locks = [Path(lock).expanduser() for lock in keep_locked]
    policy = pruning.PrunePolicy(keep=keep or 1, days=days or 0, is_pinned=pinned_in(locks, house))
    going = pruning.prunable(house, projects_named(house, names), policy)
    is_agreed = bool(going) and not dry_run and (yes or _user_agrees(going))
    if is_agreed:
        going = pruning.prune(house, going, policy)
    size = sum(build.size for build in going)
    outcome.document |= {"files": _files_in(going), "size": size, "deleted": is_agreed}
    if not going:
        outcome.lines.append("there is nothing to prune")
    elif is_agreed:
        outcome.lines += [*_file_lines(going), f"deleted {_amount(going)}"]
    else:
        outcome.lines += [*_file_lines(going), f"would delete {_amount(going)}; --yes does that"]


def _user_agrees(going: Sequence["StoredBuild"]) -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    return click.confirm("\n".join([*_file_lines(going), f"Delete {_amount(going)}?"]), err=True)


def _files_in(builds: Sequence["StoredBuild"]) -> list[dict[str, object]]:
    return [{"file": b.file, "name": b.name, "version": b.version, "size": b.size} for b in builds]


def _file_lines(builds: Sequence["StoredBuild"]) -> list[str]:
    return table([(build.file, build.created[:10], size_text(build.size)) for build in builds])


def _amount(builds: Sequence["StoredBuild"]) -> str:
    return f"{counted(len(builds), 'file')}, {size_text(sum(build.size for build in builds))}"


@click.command(epilog="Example: hipbuild index push /srv/wheels")
@click.argument("folder", type=completion.PATH)
@option.together(_names, option.wheelhouse, option.dry_run)
@reports
def push(
    outcome: Outcome, folder: str, names: Sequence[str], wheelhouse: str | None, dry_run: bool
) -> None:
    """Copy what is new and live to the wheelhouse in FOLDER, with later yanks and rollbacks."""
    from hipbuild.wheelhouse import push as pushing
    from hipbuild.wheelhouse.reader import projects_named

    source = option.open_wheelhouse(wheelhouse, must_exist=True)
    target = pushing.open_target(folder)
    projects = projects_named(source, names)
    pushed = pushing.Push(source, target, dry_run)
    pushed.run(projects)
    outcome.document |= {"files": _files_in(pushed.copied), "changes": pushed.changes}
    outcome.errors += pushed.errors
    outcome.lines += _change_lines(pushed.changes)
    if pushed.copied:
        done = "would copy" if dry_run else "copied"
        outcome.lines.append(f"{done} {_amount(pushed.copied)}, to {target.root}")
    elif not (pushed.changes or pushed.errors):
        outcome.lines.append(f"nothing is new for {target.root}")
