"""`index push`: copy what is live to another wheelhouse, and carry later decisions after it.

Either side may yank, promote or roll back. Where they disagree, the later decision holds.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from hipbuild.base import events
from hipbuild.base.errors import CheckError, HipbuildError, InputError, as_hipbuild_error
from hipbuild.base.paths import absolute
from hipbuild.wheelhouse.index import follow_results
from hipbuild.wheelhouse.ledger import Ledger, editing
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.recall import Change, changes_between
from hipbuild.wheelhouse.status import (
    UNLISTED,
    Listing,
    StoredBuild,
    by_index,
    current_in,
    newest_in,
    target_of,
)
from hipbuild.wheelhouse.store import WheelhouseFolder

_Builds = dict[str, StoredBuild]
"""One project's builds, by file."""


@dataclass
class Pushed:
    """What a push has done, or would do."""

    copied: list[StoredBuild] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)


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
    pushed, pushes = Pushed(), []
    with events.task("copying") as advance:
        for done, project in enumerate(projects):
            advance(done, len(projects))
            try:
                each = _ProjectPush(source, target, project)
                pushes.append(each)  # Its recalls get through even if a file does not.
                pushed.errors += each.name_clashes()
                pushed.copied += each.copy_files(dry_run=dry_run)
            except (HipbuildError, OSError) as error:
                pushed.errors.append(as_hipbuild_error(error))
    if target.exists or dry_run:
        with editing(target, projects, dry_run=dry_run) as ledger:
            for each in pushes:
                pushed.changes += each.carry_over(ledger, dry_run=dry_run)
    return pushed


class _ProjectPush:
    """The push of one project: first its files, with no lock, and then its listings."""

    def __init__(self, source: WheelhouseFolder, target: WheelhouseFolder, project: str) -> None:
        self.source, self.target, self.project = source, target, project
        self.ours = {build.file: build for build in source.builds(project)}
        self.theirs = {build.file: build for build in target.builds(project)}
        self.live: dict[str, list[str]] = {}
        """The indexes in which each of our files is on offer."""
        self.newest: set[str] = set()
        self.is_copied = False
        for index, listed in by_index(self.ours.values()).items():
            for build in current_in(index, listed).values():
                self.live.setdefault(build.file, []).append(index)
            self.newest |= {build.file for build in newest_in(index, listed).values()}

    def name_clashes(self) -> list[CheckError]:
        """Leave out each live file whose name has other bytes there, and return the errors."""
        errors = []
        for file in [*self.live]:
            theirs = self.theirs.get(file) or self.target.manifest_of(file)
            if theirs and theirs.sha256 != self.ours[file].sha256:
                del self.live[file]
                message = f"{self.target.root} has other bytes under the name {file}, which stay"
                hint = (
                    f"its build does not repeat. To push no more of it: hipbuild index yank {file}"
                )
                errors.append(CheckError("name-taken", message, hint=hint))
        return errors

    def copy_files(self, *, dry_run: bool) -> list[StoredBuild]:
        """Copy the live files that are new there, and all new results. Return the new files."""
        for file in self._unwanted():
            del self.live[file]
        new = [self.ours[file] for file in self.live if file not in self.theirs]
        if not dry_run:
            for build in new:
                self._copy(self.source.manifest(self.project, build.file))
            for file in self.ours.keys() & {*self.theirs, *self.live}:
                for path in self.source.result_files(file):
                    self._copy_record(path)
        self.is_copied = True
        return new

    def _unwanted(self) -> set[str]:
        """Return the live files that would undo a prune or a recall that was made there."""
        recalled = {
            build.release
            for file, build in self.theirs.items()
            if file in self.live and self._stays_recalled(build)
        }
        for release in sorted(recalled):
            events.warn(
                f"{self.project} {release} is out of use in {self.target.root}, and stays so"
            )
        times = (time for build in self.ours.values() for time in build.listing.changed.values())
        last_decision, unwanted = max(times, default=""), set()
        for file in self.live.keys() - self.theirs.keys():
            pruned = self.target.listing_of(file).pruned
            is_wanted_back = file in self.newest and last_decision > (pruned or "")
            if self.ours[file].release in recalled or (pruned and not is_wanted_back):
                unwanted.add(file)
        return unwanted

    def _stays_recalled(self, build: StoredBuild) -> bool:
        ours, theirs = self.ours[build.file].listing, build.listing
        is_yanked = theirs.yanked_with_release and not _is_later(ours, theirs, "yanked")
        return is_yanked or bool(theirs.rolled_back and not _is_later(ours, theirs, "rolled_back"))

    def _copy(self, manifest: Manifest) -> None:
        path = self.source.path_of(manifest)
        self.source.check_intact(manifest)
        self.target.check_intact(manifest, self.target.add_file(path, self.project))
        self.target.add_manifest(manifest)

    def _copy_record(self, path: Path) -> None:
        copy = self.target.root / path.relative_to(self.source.root)
        if not copy.exists():
            self.target.write(copy, path.read_bytes())

    def carry_over(self, ledger: Ledger, *, dry_run: bool) -> list[Change]:
        """Make the decisions there that were made here since, and then list the live files."""
        theirs = ledger.builds(self.project)
        before = [*theirs.values()]
        if dry_run:
            for file in self.live.keys() - theirs.keys():
                theirs[file] = replace(self.ours[file], listing=UNLISTED)
        for build, ours in [*self._with_our_listings(theirs)]:
            _take_decisions(ledger, build, ours)
        for build in before:
            own = self.ours.get(build.file)
            if own and build.listing.indexes and own.listing.withdrawn != build.listing.withdrawn:
                follow_results(ledger, self.target.manifest(self.project, build.file), [])
        if self.is_copied:
            self._offer_all(ledger, theirs)
        return changes_between(before, [*theirs.values()])

    def _with_our_listings(self, theirs: _Builds) -> Iterator[tuple[StoredBuild, Listing]]:
        """Yield each of their builds with each listing here that speaks for it."""
        # Of a release's listings, one of each kind is enough.
        releases: dict[str, dict[object, Listing]] = {}
        for build in self.ours.values():
            own = build.listing
            kind = own.yanked, *own.indexes, *own.rolled_back, *own.changed
            releases.setdefault(build.release, {})[kind] = own
        for file, build in theirs.items():
            if file in self.ours:
                yield build, self.ours[file].listing
                continue
            yield build, self.source.listing_of(file)  # It may have been pruned here.
            for sibling in releases.get(build.release, {}).values():
                yield build, _for_whole_release(sibling, build)

    def _offer_all(self, ledger: Ledger, theirs: _Builds) -> None:
        live = sorted((self.ours[file] for file in self.live if file in theirs), key=_ranked_at)
        listed = by_index(theirs.values())
        current = {index: current_in(index, each) for index, each in listed.items()}
        for build in live:
            ledger.change(build, pruned=None)
            for index in self.live[build.file]:
                self._offer(ledger, build, index, current.get(index, {}).get(build.slot))

    def _offer(
        self, ledger: Ledger, ours: StoredBuild, index: str, rival: StoredBuild | None
    ) -> None:
        build = ledger.builds(self.project)[ours.file]
        listing = build.listing
        if index in listing.withdrawn or (rival and rival.file == ours.file):
            return
        if rival and _ranked_at(rival) > _ranked_at(ours):
            ledger.change(build, indexes={index: 0} | listing.indexes)
        else:
            # Between two of our own builds, the choice has been made here.
            is_ours = bool(rival and self.source.listing_path(rival.file).exists())
            for reason in ledger.rank(build, [index], displace=is_ours).values():
                events.warn(f"{ours.file} is not the current one in {index}, because {reason}")
        if ledger.builds(self.project)[ours.file].listing != listing:
            ledger.date(build, "indexes", _ranked_at(ours))


def _take_decisions(ledger: Ledger, build: StoredBuild, ours: Listing) -> None:
    """Yank, roll back or bring back a build as `ours` says, if that is the later decision."""
    theirs = ledger.builds(build.name)[build.file].listing
    if _is_later(ours, theirs, "yanked"):
        ledger.change(build, yanked=ours.yanked, yanked_with_release=ours.yanked_with_release)
        ledger.date(build, "yanked", ours.changed.get("yanked", ""))
    if _is_later(ours, theirs, "rolled_back"):
        ledger.change(build, rolled_back=ours.rolled_back)
        ledger.date(build, "rolled_back", ours.changed["rolled_back"])


def _for_whole_release(sibling: Listing, build: StoredBuild) -> Listing:
    """Return those decisions in a sibling's listing that were made for its whole release.

    They also hold for a `build` of that release which was there by then, but is not here.
    """
    own, decided = build.listing, UNLISTED
    dates = {name: time for name, time in sibling.changed.items() if time > build.created}
    is_yanked_alone = any(each.yanked and not each.yanked_with_release for each in (sibling, own))
    if "yanked" in dates and not is_yanked_alone:
        decided = replace(
            decided,
            yanked=sibling.yanked,
            yanked_with_release=sibling.yanked_with_release,
            changed={"yanked": dates["yanked"]},
        )
    older = {target_of(index): sibling.rolled_back.get(index) for index in sibling.indexes}
    if "rolled_back" in dates and older.keys() & set(map(target_of, own.indexes)):
        marks = {index: older.get(target_of(index)) for index in own.indexes}
        decided = replace(
            decided,
            rolled_back={index: release for index, release in marks.items() if release},
            changed=decided.changed | {"rolled_back": dates["rolled_back"]},
        )
    return decided


def _is_later(ours: Listing, theirs: Listing, name: str) -> bool:
    """Tell whether our value of a field is the later one. 0.1.0 gave its yanks no date."""
    own = ours.changed.get(name, ""), bool(getattr(ours, name))
    return own > (theirs.changed.get(name, ""), bool(getattr(theirs, name)))


def _ranked_at(build: StoredBuild) -> str:
    return build.listing.changed.get("indexes", build.created)
