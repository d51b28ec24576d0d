"""The `hipbuild index` commands that change what is published: promote, yank, prune and push."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipbuild.base.wording import format_size, pluralize
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import confirm, table

if TYPE_CHECKING:
    from hipbuild.wheelhouse.recall import Decision
    from hipbuild.wheelhouse.status import StoredBuild
    from hipbuild.wheelhouse.transaction import Change

_release_or_file = click.argument("file", metavar="NAME==VERSION|FILE", type=completion.PATH)
_names = click.argument("names", metavar="[NAME]...", shell_complete=completion.published, nargs=-1)


@click.command(epilog="Example: hipbuild index promote saxpy==1.0")
@option.together(_release_or_file, option.wheelhouse, option.dry_run)
@reports
def promote(outcome: Outcome, file: str, wheelhouse: str | None, dry_run: bool) -> None:
    """Make pip and uv select this release or file.

    A held release is published, and any newer releases are rolled back.
    """
    from hipbuild.wheelhouse import recall

    decision = recall.promote(option.open_wheelhouse(wheelhouse), file, dry_run=dry_run)
    _report(outcome, decision, dry_run=dry_run)


@click.command(epilog="Example: hipbuild index yank saxpy==1.0 --reason 'incorrect results'")
@_release_or_file
@click.option("--reason", metavar="TEXT", default="", help="The reason to show in pip and uv.")
@click.option("--undo", is_flag=True, help="Restore a yanked release or file.")
@option.together(option.wheelhouse, option.dry_run)
@reports
def yank(
    outcome: Outcome, file: str, reason: str, undo: bool, wheelhouse: str | None, dry_run: bool
) -> None:
    """Yank a release or file, so that installers skip it.

    It can still be installed from a lock file, or with an exact version pin.
    """
    from hipbuild.wheelhouse import recall

    yank_reason = None if undo else reason.strip() or "no reason was given"
    decision = recall.yank(option.open_wheelhouse(wheelhouse), file, yank_reason, dry_run=dry_run)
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
        outcome.lines.append("no changes to any index")
    if decision.undo:
        not_applied = "dry run: the changes above were not applied"
        outcome.lines.append(not_applied if dry_run else f"to undo it: {decision.undo}")


def _change_lines(changes: Sequence["Change"]) -> list[str]:
    return table([(c.file, c.index, f"{c.before or 'new'} -> {c.after}") for c in changes])


@click.command(epilog="Example: hipbuild index prune --keep 3 --keep-locked app/uv.lock")
@_names
@click.option(
    "--keep",
    metavar="N",
    type=option.Integer(1),
    help="Keep this many builds per package, index and Python version.",
)
@click.option(
    "--older-than",
    "days",
    metavar="DAYS",
    type=option.Integer(0, 10**5),
    help="Delete only builds that are older than this.",
)
@option.path(
    "--keep-locked",
    "FILE",
    "Keep what this lock file, requirements file or project may install. Can be repeated.",
    multiple=True,
)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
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
    """Delete old builds.

    Current builds are always kept, and so are those that a --keep-locked file needs.
    """
    from hipbuild.tools.use.keep_locked import pinned_in
    from hipbuild.wheelhouse import prune as pruning
    from hipbuild.wheelhouse.reader import projects_named

    if keep is None and days is None:
        raise click.UsageError("specify which builds to delete, with --keep N or --older-than DAYS")
    house = option.open_wheelhouse(wheelhouse, must_exist=True)
    locks = [Path(lock).expanduser() for lock in keep_locked]
    policy = pruning.PrunePolicy(keep=keep or 1, days=days or 0, is_pinned=pinned_in(locks, house))
    old_builds = pruning.prunable(house, projects_named(house, names), policy)
    is_confirmed = bool(old_builds) and not dry_run and (yes or _confirm_deletion(old_builds))
    if is_confirmed:
        old_builds = pruning.prune(house, old_builds, policy)
    size = sum(build.size for build in old_builds)
    outcome.document |= {"files": _files_in(old_builds), "size": size, "deleted": is_confirmed}
    if not old_builds:
        outcome.lines.append("nothing to prune")
    elif is_confirmed:
        outcome.lines += [*_file_lines(old_builds), f"deleted {_count_and_size(old_builds)}"]
    else:
        outcome.lines += [
            *_file_lines(old_builds),
            f"would delete {_count_and_size(old_builds)}; use --yes to confirm",
        ]


def _confirm_deletion(old_builds: Sequence["StoredBuild"]) -> bool:
    return confirm("\n".join([*_file_lines(old_builds), f"Delete {_count_and_size(old_builds)}?"]))


def _files_in(builds: Sequence["StoredBuild"]) -> list[dict[str, object]]:
    return [{"file": b.file, "name": b.name, "version": b.version, "size": b.size} for b in builds]


def _file_lines(builds: Sequence["StoredBuild"]) -> list[str]:
    return table([(build.file, build.created[:10], format_size(build.size)) for build in builds])


def _count_and_size(builds: Sequence["StoredBuild"]) -> str:
    return f"{pluralize(len(builds), 'file')}, {format_size(sum(build.size for build in builds))}"


@click.command(epilog="Example: hipbuild index push /srv/wheels")
@click.argument("directory", type=completion.PATH)
@option.together(_names, option.wheelhouse, option.dry_run)
@reports
def push(
    outcome: Outcome, directory: str, names: Sequence[str], wheelhouse: str | None, dry_run: bool
) -> None:
    """Copy new builds to another wheelhouse.

    Only live builds are copied to DIRECTORY. Yanks and rollbacks since the last push are applied
    there too.
    """
    from hipbuild.wheelhouse import push as pushing
    from hipbuild.wheelhouse.reader import projects_named

    source = option.open_wheelhouse(wheelhouse, must_exist=True)
    destination = pushing.open_target(directory)
    projects = projects_named(source, names)
    pushed = pushing.Push(source, destination, dry_run)
    pushed.run(projects)
    outcome.document |= {"files": _files_in(pushed.copied), "changes": pushed.changes}
    outcome.errors += pushed.errors
    outcome.lines += _change_lines(pushed.changes)
    if pushed.copied:
        verb = "would copy" if dry_run else "copied"
        outcome.lines.append(f"{verb} {_count_and_size(pushed.copied)}, to {destination.root}")
    elif not (pushed.changes or pushed.errors):
        outcome.lines.append(f"{destination.root} is up to date")
