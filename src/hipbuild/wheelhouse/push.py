"""`index push`: copy what is live to another wheelhouse, and carry later decisions after it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from hipbuild.base import events
from hipbuild.base.errors import CheckError, HipbuildError, InputError, as_hipbuild_error
from hipbuild.base.paths import absolute
from hipbuild.wheelhouse.decisions import recalled_there, take_decisions
from hipbuild.wheelhouse.index import command_on, follow_results
from hipbuild.wheelhouse.ledger import Ledger, editing
from hipbuild.wheelhouse.recall import Change, changes_between
from hipbuild.wheelhouse.status import (
    UNLISTED,
    StoredBuild,
    by_index,
    current_in,
    newest_in,
    precedence,
    unpruned,
)
from hipbuild.wheelhouse.store import WheelhouseFolder


@dataclass
class Pushed:
    """What a push has done, or would do."""

    copied: list[StoredBuild] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)


@dataclass
class _Plan:
    """What is to be pushed of one project."""

    project: str
    ours: dict[str, StoredBuild]
    """Its builds here, by file, with the pruned ones."""
    shared: list[str]
    """The files that both wheelhouses know."""
    live: dict[str, list[str]] = field(default_factory=dict)
    """The files to list there, each with its indexes."""
    new: list[StoredBuild] = field(default_factory=list)
    """Those of them that are not there yet."""
    holds: dict[str, str] = field(default_factory=dict)
    """The releases that must not go live there, each with the reason."""


def open_target(text: str) -> WheelhouseFolder:
    """Open the folder to push to. Refuse an address, which would else become a folder's name."""
    if not text or re.match(r"[^/]+:", text):
        hint = "name a folder on this machine, or one that is mounted here"
        raise InputError("bad-wheelhouse", f"cannot push to {text!r}: it is no folder", hint=hint)
    return WheelhouseFolder.open(absolute(text, Path.cwd()))


def push(
    source: WheelhouseFolder, target: WheelhouseFolder, projects: Sequence[str], *, dry_run: bool
) -> Pushed:
    """Bring `target` up to date with these projects of `source`. One failure stops no other."""
    if target.root.resolve() == source.root.resolve():
        message = f"{target.root} is the wheelhouse to push from"
        raise InputError("bad-usage", message, hint="name another folder, or another --wheelhouse")
    target.check_writable()
    pushed, plans = Pushed(), []
    with events.task("copying") as advance:
        for done, project in enumerate(projects):
            advance(done, len(projects))
            try:
                plans.append(_plan(source, target, project, pushed.errors))
                if not dry_run:
                    _copy(source, target, plans[-1])
                pushed.copied += plans[-1].new
            except (HipbuildError, OSError) as error:
                pushed.errors.append(as_hipbuild_error(error))
                if plans and plans[-1].project == project:  # Its recalls still get through.
                    plans[-1].live.clear()
    if target.exists or dry_run:
        with editing(target, projects, dry_run=dry_run) as ledger:
            for plan in plans:
                pushed.changes += _list_there(ledger, plan, dry_run=dry_run)
    return pushed


def _plan(
    source: WheelhouseFolder, target: WheelhouseFolder, project: str, errors: list[HipbuildError]
) -> _Plan:
    """Decide what to copy, from how the target will stand once it has our decisions."""
    ours = {build.file: build for build in source.builds_with_pruned(project)}
    preview = Ledger(target, WheelhouseFolder.builds_with_pruned)
    take_decisions(preview, project, ours)
    theirs = preview.builds(project)
    plan = _Plan(project, ours, shared=[file for file in ours if file in theirs])
    plan.holds = dict.fromkeys(
        recalled_there(ours, theirs), "its release has been recalled in this wheelhouse"
    )
    their_indexes = by_index(theirs.values())
    for index, listed in by_index(ours.values()).items():
        their_newest = newest_in(index, their_indexes.get(index, ()))
        for build in current_in(index, listed).values():
            there = theirs.get(build.file)
            if there and there.sha256 != build.sha256:
                if build.file in plan.shared:
                    plan.shared.remove(build.file)
                    errors.append(_name_clash(source, target, build))
                plan.holds[build.release] = f"{build.file} could not be pushed"
            elif not (there and _stays_pruned(there, build, index, their_newest.get(build.tag))):
                plan.live.setdefault(build.file, []).append(index)
    present = {build.file for build in unpruned(theirs.values())}
    plan.new = [ours[file] for file in plan.live if file not in present]
    return plan


def _stays_pruned(
    there: StoredBuild, ours: StoredBuild, index: str, newest: StoredBuild | None
) -> bool:
    """Tell whether a file was pruned there, and would not be the one to install if it came back."""
    if not there.listing.pruned:
        return False
    is_behind = newest and (precedence(newest), _ranked_at(newest)) > (
        precedence(ours),
        _ranked_at(ours),
    )
    return bool(is_behind or there.listing.obstacle(index))


def _name_clash(
    source: WheelhouseFolder, target: WheelhouseFolder, build: StoredBuild
) -> CheckError:
    return CheckError(
        "name-taken",
        f"{target.root} has other bytes under the name {build.file}, which stay",
        hint="make its build repeat, and build it again. Or to push the rest without it: "
        + command_on(source, "yank", build.file),
    )


def _copy(source: WheelhouseFolder, target: WheelhouseFolder, plan: _Plan) -> None:
    """Copy the new files with their manifests, and all new results of checks. It needs no lock."""
    for build in plan.new:
        manifest = source.manifest(plan.project, build.file)
        source.check_intact(manifest)
        target.check_intact(manifest, target.add_file(source.path_of(manifest), plan.project))
        target.add_manifest(manifest)
    for file in {*plan.shared, *plan.live}:
        for path in source.result_files(file):
            copy = target.root / path.relative_to(source.root)
            if not copy.exists():
                target.write(copy, path.read_bytes())


def _list_there(ledger: Ledger, plan: _Plan, *, dry_run: bool) -> list[Change]:
    """Make our decisions in the target's ledger, and then list the live files."""
    theirs = ledger.builds(plan.project)
    before = [*theirs.values()]
    for build in plan.new if dry_run else ():
        theirs.setdefault(build.file, replace(build, listing=UNLISTED))
    take_decisions(ledger, plan.project, plan.ours)
    for build in unpruned(theirs[file] for file in plan.shared if file in theirs):
        if (
            build.listing.indexes
            and build.listing.withdrawn != plan.ours[build.file].listing.withdrawn
        ):
            follow_results(ledger, ledger.house.manifest(plan.project, build.file), [])
    current = {index: current_in(index, each) for index, each in by_index(theirs.values()).items()}
    for ours in sorted((plan.ours[file] for file in plan.live), key=_ranked_at):
        if dry_run or (ledger.house.root / "files" / ours.name / ours.file).exists():
            if theirs[ours.file].listing.pruned:
                ledger.change(ours, indexes={}, held={}, pruned=None)
            for index in plan.live[ours.file]:
                _offer(ledger, plan, ours, index, current.get(index, {}).get(ours.slot))
    return changes_between(before, [*theirs.values()])


def _offer(
    ledger: Ledger, plan: _Plan, ours: StoredBuild, index: str, rival: StoredBuild | None
) -> None:
    """List one of our live builds there: held, behind a later `rival`, or as the current one."""
    listing = ledger.latest(ours).listing
    if index in listing.withdrawn or (rival and rival.file == ours.file):
        return
    at_the_back = {index: 0} | listing.indexes
    if reason := plan.holds.get(ours.release):
        if index not in listing.indexes:
            ledger.change(ours, indexes=at_the_back, held=listing.held | {index: reason})
            promote = command_on(ledger.house, "promote", f"{ours.name}=={ours.release}")
            events.warn(f"{ours.file} is held in {index} there. To release it: {promote}")
    elif rival and _ranked_at(rival) > _ranked_at(ours):
        ledger.change(ours, indexes=at_the_back)
    else:
        # Between two of our own builds, the choice has been made here.
        is_ours = bool(rival and rival.file in plan.ours)
        for reason in ledger.rank(ours, [index], displace=is_ours).values():
            events.warn(f"{ours.file} is not the current one in {index}, because {reason}")
    if ledger.latest(ours).listing != listing:
        ledger.date(ours, "indexes", _ranked_at(ours))


def _ranked_at(build: StoredBuild) -> str:
    return build.listing.changed.get("indexes", build.created)
