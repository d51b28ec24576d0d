"""`index yank` and `index promote`: take a release or a file out of use, or make it current."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hipbuild.base import events
from hipbuild.base.errors import InputError, suggest
from hipbuild.base.redaction import without_credentials
from hipbuild.base.wording import listed
from hipbuild.wheelhouse.index import command_on, how_to_unyank, withdrawn_error
from hipbuild.wheelhouse.ledger import Ledger, editing
from hipbuild.wheelhouse.listed import projects_named
from hipbuild.wheelhouse.reader import reader_of
from hipbuild.wheelhouse.status import (
    State,
    StoredBuild,
    by_index,
    current_in,
    precedence,
    states_of,
    target_of,
)
from hipbuild.wheelhouse.store import WheelhouseFolder

_Place = tuple[StoredBuild, str]
"""A build in one index."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """A file whose state in an index has changed."""

    file: str
    index: str
    before: State | None
    after: State


@dataclass
class Decision:
    """The builds that a command has named, and what it has done to their project."""

    builds: list[StoredBuild]
    is_release: bool
    """They were named by a version with no label."""
    changes: list[Change] = field(default_factory=list)
    undo: str | None = None
    """The shell line that takes it back."""


def changes_between(before: Sequence[StoredBuild], after: Sequence[StoredBuild]) -> list[Change]:
    """Return the states that differ between two lists of one project's builds."""
    old = states_of(before)
    return [
        Change(file=file, index=index, before=old.get((file, index)), after=state)
        for (file, index), state in sorted(states_of(after).items())
        if old.get((file, index)) != state
    ]


def yank(house: WheelhouseFolder, text: str, reason: str | None, *, dry_run: bool) -> Decision:
    """Stop offering what `text` names, or with no `reason` offer it again."""
    if reason:
        printable = reason.encode(errors="replace").decode()  # Arguments may hold any bytes.
        reason = without_credentials(" ".join(printable.split()))
    with _deciding(house, text, dry_run=dry_run) as (ledger, decision):
        builds = decision.builds
        together = [build for build in builds if build.listing.yanked_with_release]
        # A file that was yanked by itself keeps its own reason, and outlasts the release's yank.
        if decision.is_release and reason:
            builds = together + [build for build in builds if not build.listing.yanked]
        elif decision.is_release:
            builds = together or builds
        for build in builds:
            with_release = bool(reason) and decision.is_release
            ledger.change(build, yanked=reason, yanked_with_release=with_release)
    if decision.changes:
        decision.undo = command_on(house, "yank", *(["--undo"] if reason else []), Path(text).name)
    return decision


def promote(house: WheelhouseFolder, text: str, *, dry_run: bool) -> Decision:
    """Make what `text` names the one that installers take, rolling newer releases back."""
    with _deciding(house, text, dry_run=dry_run) as (ledger, decision):
        name, own = decision.builds[0].name, precedence(decision.builds[0])
        places = _usable_places(house, decision.builds)
        targets = {target_of(index) for _, index in places}
        newer = [
            (build, index)
            for build in ledger.builds(name).values()
            for index in build.listing.indexes
            if precedence(build) > own and build.listing.offers(index)
        ]
        in_the_way = [(build, index) for build, index in newer if target_of(index) in targets]
        unheld = [(build, index) for build, index in places if index not in build.listing.held]
        if decision.is_release and in_the_way and unheld:
            places = unheld  # Going back means the builds that were in use, and no held ones.
        _undo_rollback(ledger, places)
        _put_first(ledger, places, releases_variants=not decision.is_release)
        for stale, index in in_the_way:
            build = ledger.builds(name)[stale.file]
            marks = build.listing.rolled_back | {index: decision.builds[0].release}
            ledger.change(build, rolled_back=marks)
    if lacking := sorted({target_of(index) for _, index in newer} - targets):
        events.warn(f"{text} is not there for {listed(lacking)}, where a newer release stays")
    if decision.changes:
        decision.undo = _undoing_promotion(house, text, decision, ledger.builds(name))
    return decision


def _usable_places(house: WheelhouseFolder, builds: Sequence[StoredBuild]) -> list[_Place]:
    """Return where the builds are neither yanked nor withdrawn. Refuse them if that is nowhere."""
    unyanked = [build for build in builds if not build.listing.yanked]
    if not unyanked:
        message = f"{builds[0].file} is yanked: {builds[0].listing.yanked}"
        raise InputError("yanked", message, hint=how_to_unyank(house, builds[0]))
    places = [
        (build, index)
        for build in sorted(unyanked, key=lambda build: build.created)
        for index in build.listing.indexes
        if index not in build.listing.withdrawn
    ]
    if places:
        return places
    first = unyanked[0]
    if first.listing.withdrawn:
        raise withdrawn_error(house, house.published(first.file), first.listing.withdrawn)
    raise InputError("unknown-artifact", f"no index lists {first.file}", hint="build it again")


def _undo_rollback(ledger: Ledger, places: Sequence[_Place]) -> None:
    """Bring back the release of `places`, and the older ones that were rolled back with it."""
    name, own = places[0][0].name, precedence(places[0][0])
    undone = {(target_of(index), build.listing.rolled_back.get(index)) for build, index in places}
    for build in [*ledger.builds(name).values()]:
        marks = build.listing.rolled_back
        if marks and precedence(build) <= own:
            kept = {i: older for i, older in marks.items() if (target_of(i), older) not in undone}
            ledger.change(build, rolled_back=kept)


def _put_first(ledger: Ledger, places: Sequence[_Place], *, releases_variants: bool) -> None:
    """Release what is held, and then put the best of these builds first in each index."""
    for build, index in places:
        if index in build.listing.held:
            ledger.rank(build, [index], displace=releases_variants)
    files = {build.file for build, _ in places}
    builds = [build for file, build in ledger.builds(places[0][0].name).items() if file in files]
    for index, each in by_index(builds).items():
        for build in current_in(index, each).values():
            ledger.rank(build, [index], displace=True)


def _undoing_promotion(
    house: WheelhouseFolder, text: str, decision: Decision, builds: dict[str, StoredBuild]
) -> str:
    former = [builds[each.file] for each in decision.changes if each.before == "current"]
    if not former:
        return command_on(house, "yank", Path(text).name)
    own = precedence(decision.builds[0])
    names = dict.fromkeys(
        build.file if precedence(build) == own else f"{build.name}=={build.release}"
        for build in sorted(former, key=precedence)
    )
    return " && ".join(command_on(house, "promote", name) for name in names)


@contextmanager
def _deciding(
    house: WheelhouseFolder, text: str, *, dry_run: bool
) -> Iterator[tuple[Ledger, Decision]]:
    """Yield the builds meant by a file, its path, or NAME==VERSION. Then note what has changed."""
    name, is_pin, version = Path(text).name.partition("==")
    name = name.strip()
    if is_pin:
        (project,) = projects_named(reader_of(house), [name])
    elif canonicalize_name(name) in house.projects():
        hint = f"write {name}==VERSION; `hipbuild index list {name}` shows the versions"
        raise InputError("unknown-artifact", f"{name} names no release and no file", hint=hint)
    else:
        project = house.published(name).name
    with editing(house, [project], dry_run=dry_run) as ledger:
        before = [*ledger.builds(project).values()]
        if is_pin:
            decision = Decision(_of_version(before, version, text), is_release="+" not in version)
        else:
            decision = Decision([ledger.build_of(house.published(name))], is_release=False)
        yield ledger, decision
        decision.changes = changes_between(before, [*ledger.builds(project).values()])


def _of_version(builds: Sequence[StoredBuild], version: str, text: str) -> list[StoredBuild]:
    releases = {build.release for build in builds}
    try:
        wanted = Version(version)
    except InvalidVersion as error:
        message = f"{text} has no single version"
        raise InputError("bad-usage", message, hint=suggest(version, releases)) from error
    found = [b for b in builds if Version(b.version if wanted.local else b.release) == wanted]
    if not found:
        known = {build.version for build in builds} if wanted.local else releases
        hint = f"choose from {listed(sorted(known, key=Version, reverse=True))}"
        raise InputError("unknown-artifact", f"the wheelhouse has no {text}", hint=hint)
    return found
