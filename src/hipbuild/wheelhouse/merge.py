"""Rule 5: what a push changes in the destination, as a pure function of the two projects.

Every recall, and every request to make a build current, has a random ID. A push applies those
that the destination has not seen. So a repeated push changes nothing, and no clock is read.
"""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from hipbuild.checks.result import Check
from hipbuild.wheelhouse import rules
from hipbuild.wheelhouse.project import ALL, Place, Project, identities_of
from hipbuild.wheelhouse.status import (
    UNLISTED,
    StoredBuild,
    by_index,
    current_in,
    newest_in,
    precedence,
    unpruned,
)


def merge(
    source: Project,
    destination: Project,
    checks: Mapping[str, Sequence[Check]],
    unavailable: Collection[str] = (),
) -> Project:
    """Return the destination after a push. Its new builds are the files to copy.

    `checks` has a file's results after the push, if it was checked again or is withdrawn.
    `unavailable` files cannot be copied, so the rest of their release is held.
    """
    holds = {source.builds[file].release: f"{file} could not be pushed" for file in unavailable}
    known = {recall.id for recall in source.recalls}
    for recall in destination.recalls:
        if recall.is_release and recall.id not in known and ALL not in recall.lifted:
            holds[recall.release] = "its release has been recalled in this wheelhouse"
    project = _with_recalls_of(source, destination)
    offered = [
        (file, index)
        for file, index in offered_places(source)
        if not (file in unavailable or _has_failed_there(source, destination, file, index))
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
    """Add the recalls that the destination has not seen, and lift those that it did not make."""
    recalls = {recall.id: recall for recall in destination.recalls}
    for ours in source.recalls:
        theirs = recalls.get(ours.id)
        if theirs and theirs.is_pushed:
            recalls[ours.id] = theirs.with_lifted(ours.lifted)
        elif not theirs:
            covers = set(ours.covers)
            if ours.is_release and not ours.is_migrated:
                # It also covers the builds that other hosts have pushed. What the source built
                # afterwards from other inputs is a fix.
                known = set(identities_of(source.builds.values()))
                builds = (b for b in destination.builds.values() if b.release == ours.release)
                covers.update(
                    identities_of(b for b in builds if known.isdisjoint(identities_of([b])))
                )
            recalls[ours.id] = replace(ours, covers=tuple(sorted(covers)), is_pushed=True)
    return rules.apply_recalls(destination.with_recalls(recalls.values()))


def offered_places(source: Project) -> list[Place]:
    """Return the builds that are live, or that have passed and wait for their matrix."""
    listed, places = by_index(source.builds.values()), []
    current = {index: current_in(index, builds) for index, builds in listed.items()}
    for build in sorted(unpruned(source.builds.values()), key=lambda build: build.arrival):
        listing = build.listing
        for index in listing.indexes:
            is_recalled = listing.yanked or index in (*listing.withdrawn, *listing.rolled_back)
            is_waiting = listing.entry(index).waits_for is not None and not is_recalled
            if is_waiting or current[index].get(build.slot) is build:
                places.append((build.file, index))
    return places


def _has_failed_there(source: Project, destination: Project, file: str, index: str) -> bool:
    """Return whether a failed check holds a build there, and the source has not built it since."""
    theirs = destination.builds.get(file)
    has_failed = theirs is not None and theirs.listing.held.get(index) == rules.FAILED_CHECK
    return has_failed and not _has_unseen_requests(source.builds[file], theirs, index)


def _is_new(source: Project, destination: Project, file: str, index: str) -> bool:
    """Return whether the destination has yet to act on a build that the source offers."""
    theirs = destination.builds.get(file)
    if not theirs or index not in theirs.listing.places:
        return True
    listing = theirs.listing
    if _has_unseen_requests(source.builds[file], theirs, index):
        return True
    if not listing.pruned:
        return index in listing.held
    # A file that was pruned there comes back only if installers would select it.
    newest = newest_in(index, destination.builds.values()).get(theirs.tag)
    is_usable = replace(listing, pruned=None).offers(index)
    return is_usable and (not newest or precedence(theirs) > precedence(newest))


def _has_unseen_requests(build: StoredBuild, copy: StoredBuild | None, index: str) -> bool:
    if not copy or index not in copy.listing.places:
        return True
    return not set(build.listing.entry(index).requests) <= set(copy.listing.entry(index).requests)


def _offer(source: Project, project: Project, file: str, index: str, hold: str | None) -> Project:
    """Repeat the source's request to make a file current, unless there is a reason to `hold` it."""
    ours, listing = source.builds[file], project.builds[file].listing
    entry, leader = ours.listing.entry(index), project.leader(file, index)
    # If the source has seen all that made the destination's choice, the source's choice is later.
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
        # A recalled build that the source ranks higher takes over again when that is undone.
        ranks = {rival.file: rival.listing.indexes[index] for rival in source.rivals(file, index)}
        for rival in sorted(project.rivals(file, index), key=lambda b: ranks.get(b.file, 0)):
            if ranks.get(rival.file, 0) > ranks[file] and not rival.listing.offers(index):
                project = rules.rank_first(project, rival.file, index)
    return project
