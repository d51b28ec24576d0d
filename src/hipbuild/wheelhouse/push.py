"""`hipbuild index push`: copy builds and check results to another wheelhouse.

Every yank, rollback, and request to publish or promote a file has a random ID. A push applies only
the IDs that the destination has not seen, so it is idempotent and does not depend on clocks.
`merge` decides what changes, as a pure function of a project's state in both wheelhouses.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from hipbuild.base import events
from hipbuild.base.errors import CheckError, HipbuildError, InputError, as_hipbuild_error
from hipbuild.base.paths import absolute
from hipbuild.checks.result import Check
from hipbuild.wheelhouse import rules
from hipbuild.wheelhouse.index import command_on, warn_unless_current
from hipbuild.wheelhouse.migrate import migrated
from hipbuild.wheelhouse.project import ALL, Place, Project, identities_of
from hipbuild.wheelhouse.results import Run, Verification, results_of, runs_to_push
from hipbuild.wheelhouse.status import (
    UNLISTED,
    StoredBuild,
    by_index,
    current_in,
    newest_in,
    precedence,
    unpruned,
)
from hipbuild.wheelhouse.store import LocalWheelhouse
from hipbuild.wheelhouse.transaction import Change, read_project, transact


@dataclass
class Push:
    """One push from `source` to `target`. It collects what changed, or would in a dry run."""

    source: LocalWheelhouse
    target: LocalWheelhouse
    dry_run: bool = False
    copied: list[StoredBuild] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)

    def run(self, projects: Sequence[str]) -> None:
        """Push these projects. If one fails, record the error and continue with the rest."""
        if self.target.root.resolve() == self.source.root.resolve():
            message = f"cannot push {self.target} to itself"
            hint = "specify a different destination, or a different source with --wheelhouse"
            raise InputError("bad-usage", message, hint=hint)
        self.target.check_writable()
        with events.task("copying") as advance:
            for done, name in enumerate(projects):
                advance(done, len(projects))
                try:
                    self._push_project(name)
                except (HipbuildError, OSError) as error:
                    self.errors.append(as_hipbuild_error(error))

    def _push_project(self, name: str) -> None:
        ours = migrated(read_project(self.source, name))
        theirs = migrated(read_project(self.target, name))
        offered = offered_places(ours)
        shared = ours.builds.keys() & theirs.builds.keys()
        clashing = {
            file for file in shared if ours.builds[file].sha256 != theirs.builds[file].sha256
        }
        unavailable = clashing.intersection(file for file, _ in offered)
        for file in sorted(unavailable):
            message = f"{self.target} already has a different file named {file}"
            hint = "make the build reproducible and rebuild it, or push without this file after"
            yank = command_on(self.source, "yank", file)
            self.errors.append(CheckError("name-taken", message, hint=f"{hint}: {yank}"))
        common = shared.union(file for file, _ in offered) - clashing
        checked = [file for file in sorted(common) if self._has_results(ours, theirs, file)]

        def change(project: Project) -> Project:
            checks = {file: results_of([*chain(*self._runs_of(file))]) for file in checked}
            return merge(ours, project, checks, unavailable)

        present = {build.file for build in unpruned(theirs.builds.values())}
        for build in unpruned(change(theirs).builds.values()):
            if not (build.file in present or self._copy(build)):
                unavailable.add(build.file)
        for file in checked:
            if not self.dry_run and (manifest := self.target.manifest_of(file)):
                for run in self._runs_of(file)[1]:
                    self.target.add_verification(manifest, run)
        update = transact(self.target, name, change, dry_run=self.dry_run)
        self.changes += update.changes
        superseded = {
            (item.file, item.index) for item in update.changes if item.after == "superseded"
        }
        for file, index in offered:
            copy = update.after.builds.get(file)
            if copy and (copy.listing.obstacle(index) or (file, index) in superseded):
                warn_unless_current(self.target, update.after, file, index)

    def _has_results(self, ours: Project, theirs: Project, file: str) -> bool:
        builds = filter(None, (ours.builds.get(file), theirs.builds.get(file)))
        is_withdrawn = any(build.listing.withdrawn for build in builds)
        return is_withdrawn or any(
            wheelhouse.result_files(file) for wheelhouse in (self.source, self.target)
        )

    def _runs_of(self, file: str) -> tuple[list[Run], list[Verification]]:
        """Return a file's check runs in the destination, and the runs that the push will add."""
        ours = self.source.manifest(file)
        theirs = self.target.manifest_of(file)
        old = self.target.runs_of(theirs or ours)
        is_withdrawn = bool(self.target.listing_of(file).withdrawn)
        return old, runs_to_push(self.source.runs_of(ours), old, is_withdrawn=is_withdrawn)

    def _copy(self, build: StoredBuild) -> bool:
        """Copy a build's file and manifest to the destination, and return whether that worked."""
        try:
            if not self.dry_run:
                manifest = self.source.manifest(build.file)
                self.source.check_intact(manifest)
                copy = self.target.add_file(self.source.path_of(manifest))
                self.target.check_intact(manifest, copy)
                self.target.add_manifest(manifest)
        except (HipbuildError, OSError) as error:
            self.errors.append(as_hipbuild_error(error))
            return False
        self.copied.append(build)
        return True


def open_target(text: str) -> LocalWheelhouse:
    """Open a push's destination wheelhouse. Reject a URL instead of treating it as a path."""
    if not text or re.match(r"[^/]+:", text):
        hint = "specify a local or mounted directory"
        message = f"cannot push to {text!r}: it is not a directory"
        raise InputError("bad-wheelhouse", message, hint=hint)
    return LocalWheelhouse.open(absolute(text, Path.cwd()))


def merge(
    source: Project,
    destination: Project,
    checks: Mapping[str, Sequence[Check]],
    unavailable: Collection[str] = (),
) -> Project:
    """Return the state that the project `destination` has after `source` is pushed to it.

    The caller must copy the files of the builds that this adds. `checks` maps a file name to its
    check results after the push, for files that were checked again or are withdrawn. `unavailable`
    names files that cannot be copied: the other builds of their version are held back too.
    """
    holds = {source.builds[file].release: f"{file} could not be pushed" for file in unavailable}
    known = {recall.id for recall in source.recalls}
    for recall in destination.recalls:
        if recall.is_release and recall.id not in known and ALL not in recall.lifted:
            holds[recall.release] = "its release has been yanked or rolled back in this wheelhouse"
    project = _with_recalls_of(source, destination)
    offered = [
        (file, index)
        for file, index in offered_places(source)
        if not (file in unavailable or _failed_in_destination(source, destination, file, index))
    ]
    places = [place for place in offered if _is_new(source, project, *place)]
    for file, index in places:
        ours = source.builds[file]
        if file not in project.builds:
            project = project.with_build(replace(ours, listing=UNLISTED))
        project = rules.hold(project, file, [index], rules.STILL_RUNNING)
    for file in sorted(project.builds.keys() & {*checks, *(file for file, _ in places)}):
        project = rules.apply_checks(project, file, checks.get(file, ()))
    for file, index in offered:
        if file in project.builds:
            ours = source.builds[file]
            project = rules.describe(
                project, file, ours.listing.is_variant, ours.listing.recipe_digest
            )
            project = rules.note_cells(project, file, index, ours.listing.entry(index).cells)
    project = rules.apply_recalls(project)
    for file, index in places:
        project = _offer(source, project, file, index, holds.get(source.builds[file].release))
    return rules.settle(project)


def _with_recalls_of(source: Project, destination: Project) -> Project:
    """Return `destination` with the yanks and rollbacks of `source` added.

    A yank or rollback that was pushed earlier, and then undone in `source`, is undone too.
    """
    recalls = {recall.id: recall for recall in destination.recalls}
    for ours in source.recalls:
        theirs = recalls.get(ours.id)
        if theirs and theirs.is_pushed:
            recalls[ours.id] = theirs.with_lifted(ours.lifted)
        elif not theirs:
            covers = set(ours.covers)
            if ours.is_release and not ours.is_migrated:
                # Extend the recall to builds that other hosts pushed, but not to builds that the
                # source made later from different inputs: those are the fix.
                known = set(identities_of(source.builds.values()))
                builds = (b for b in destination.builds.values() if b.release == ours.release)
                covers.update(
                    identities_of(b for b in builds if known.isdisjoint(identities_of([b])))
                )
            recalls[ours.id] = replace(ours, covers=tuple(sorted(covers)), is_pushed=True)
    return rules.apply_recalls(destination.with_recalls(recalls.values()))


def offered_places(source: Project) -> list[Place]:
    """Return the (file name, index name) pairs that a push sends, oldest build first.

    These are the builds that installers can select, and those that have passed their checks but
    wait for the rest of their build matrix.
    """
    listed = by_index(source.builds.values())
    places = []
    current = {index: current_in(index, builds) for index, builds in listed.items()}
    for build in sorted(unpruned(source.builds.values()), key=lambda build: build.arrival):
        listing = build.listing
        for index in listing.indexes:
            is_recalled = listing.yanked or index in (*listing.withdrawn, *listing.rolled_back)
            is_waiting = listing.entry(index).waits_for is not None and not is_recalled
            if is_waiting or current[index].get(build.slot) is build:
                places.append((build.file, index))
    return places


def _failed_in_destination(source: Project, destination: Project, file: str, index: str) -> bool:
    """Return whether the destination holds `file` back in `index` because of a failed check.

    Return False if the source has since published or promoted the file again.
    """
    theirs = destination.builds.get(file)
    has_failed = theirs is not None and theirs.listing.held.get(index) == rules.FAILED_CHECK
    return has_failed and not _has_unseen_requests(source.builds[file], theirs, index)


def _is_new(source: Project, destination: Project, file: str, index: str) -> bool:
    """Return whether a push still has to publish `file` to `index` in the destination."""
    theirs = destination.builds.get(file)
    if not theirs or index not in theirs.listing.places:
        return True
    listing = theirs.listing
    if _has_unseen_requests(source.builds[file], theirs, index):
        return True
    if not listing.pruned:
        return index in listing.held
    # A file that was pruned in the destination is restored only if installers would select it.
    newest = newest_in(index, destination.builds.values()).get(theirs.tag)
    is_usable = replace(listing, pruned=None).offers(index)
    return is_usable and (not newest or precedence(theirs) > precedence(newest))


def _has_unseen_requests(build: StoredBuild, copy: StoredBuild | None, index: str) -> bool:
    if not copy or index not in copy.listing.places:
        return True
    return not set(build.listing.entry(index).requests) <= set(copy.listing.entry(index).requests)


def _offer(source: Project, project: Project, file: str, index: str, hold: str | None) -> Project:
    """Release `file` in `index` of the destination, `project`, as the source has released it.

    If `hold` gives a reason, the file is held back instead. A competing build that was promoted in
    the destination keeps priority, unless the source knew of that promotion or promoted `file`.
    """
    entry = source.builds[file].listing.entry(index)
    listing = project.builds[file].listing
    leader = project.leader(file, index)
    # If the source has seen every request behind the destination's choice, its own choice is newer.
    is_informed = leader and not _has_unseen_requests(leader, source.builds.get(leader.file), index)
    project = rules.note_request(project, file, index, *entry.requests)
    if hold or entry.waits_for is not None:
        if leader and leader.file == file:
            return project
        return rules.wait(
            project, file, index, None if hold else entry.waits_for, hold or rules.WAITING
        )
    is_overruled = leader and leader.listing.entry(index).promoted and not is_informed
    if entry.promoted:
        project = rules.promote_file(project, file, index)
    elif index in listing.held or not is_overruled:
        project = rules.go_live(project, file, index, replaces_any=bool(is_informed))
    if project.leader(file, index) is project.builds[file]:
        # A recalled build that the source ranks higher becomes current if the recall is undone.
        ranks = {rival.file: rival.listing.indexes[index] for rival in source.rivals(file, index)}
        for rival in sorted(project.rivals(file, index), key=lambda b: ranks.get(b.file, 0)):
            if ranks.get(rival.file, 0) > ranks[file] and not rival.listing.offers(index):
                project = rules.rank_first(project, rival.file, index)
    return project
