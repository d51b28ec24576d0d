"""Change listings, and the pages that follow from them, whole or not at all.

A change first goes into its project's journal. Readers take that for the truth, and the next
writer completes it. So a process that is killed leaves no release half listed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from hipbuild.base.errors import HipbuildError
from hipbuild.base.records import encode_record, now
from hipbuild.wheelhouse import catalog, derived
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.status import Listing, Slot, StoredBuild, by_index, current_in, rank
from hipbuild.wheelhouse.store import Journal, WheelhouseFolder

_DATED_FIELDS = ("indexes", "yanked", "rolled_back")


class Ledger:
    """The builds of the projects that are being changed, with the changes so far."""

    def __init__(self, house: WheelhouseFolder, *, trusts_catalogs: bool = False) -> None:
        self.house = house
        self._read = catalog.builds_of if trusts_catalogs else WheelhouseFolder.builds
        self._builds: dict[str, dict[str, StoredBuild]] = {}
        self._changed: dict[str, dict[str, Listing]] = {}
        self._rivals: dict[str, dict[Slot, list[StoredBuild]]] = {}

    def builds(self, project: str) -> dict[str, StoredBuild]:
        """Return a project's builds, by file."""
        if project not in self._builds:
            self._builds[project] = {build.file: build for build in self._read(self.house, project)}
        return self._builds[project]

    def build_of(self, manifest: Manifest) -> StoredBuild:
        """Return one build as its own records have it. Refuse one whose file has gone."""
        builds, file = self.builds(manifest.name), manifest.file
        if file not in builds:
            self.house.published(file)
        if file not in self._changed.get(manifest.name, ()):
            builds[file] = StoredBuild.of(manifest, self.house.listing_of(file))
        return builds[file]

    def change(self, build: StoredBuild, **fields: object) -> StoredBuild:
        """Give these fields of a build's listing new values, and return the build as it then is."""
        build = self.builds(build.name)[build.file]
        listing = replace(build.listing, **fields)
        if listing != build.listing:
            self._rivals.pop(build.name, None)
        return self._put(build, listing)

    def rank(self, build: StoredBuild, indexes: Sequence[str], *, displace: bool) -> dict[str, str]:
        """Offer a build in `indexes`. Return those where it stays behind as a variant, and why."""
        build, slots = self.builds(build.name)[build.file], self._slots(build.name)
        rivals = [each for each in slots.get(build.slot, ()) if each.file != build.file]
        listing, refusals = rank(build, indexes, rivals, displace=displace)
        slots[build.slot] = _leaders([self._put(build, listing), *rivals])
        return refusals

    def date(self, build: StoredBuild, field: str, time: str) -> None:
        """Say when a field changed, if that was elsewhere and earlier."""
        build = self.builds(build.name)[build.file]
        self._put(build, replace(build.listing, changed=build.listing.changed | {field: time}))

    def _put(self, build: StoredBuild, listing: Listing) -> StoredBuild:
        old = build.listing
        if listing == old:
            return build
        dates = {
            name: now() for name in _DATED_FIELDS if getattr(listing, name) != getattr(old, name)
        }
        build = replace(build, listing=replace(listing, changed=listing.changed | dates))
        self._builds[build.name][build.file] = build
        self._changed.setdefault(build.name, {})[build.file] = build.listing
        return build

    def _slots(self, project: str) -> dict[Slot, list[StoredBuild]]:
        if project not in self._rivals:
            self._rivals[project] = {}
            for build in self.builds(project).values():
                self._rivals[project].setdefault(build.slot, []).append(build)
        return self._rivals[project]

    def has_work(self) -> bool:
        """Tell whether `commit` would write anything."""
        return bool(self._changed or self._pages())

    def _pages(self) -> derived.Changes:
        builds = {project: [*each.values()] for project, each in self._builds.items()}
        return derived.changes_for(self.house, builds) if builds else {}

    def commit(self) -> None:
        """Write the journals, the listings and then the pages. The caller holds the lock."""
        house, pages = self.house, self._pages()
        if not (self._changed or pages):
            return
        for project in self._builds:
            journal = Journal(listings=self._changed.get(project, {}))
            house.write(house.journal_path(project), encode_record(journal))
        for listings in self._changed.values():
            _write_listings(house, listings)
        derived.apply(house, pages)
        for project in self._builds:
            house.journal_path(project).unlink(missing_ok=True)


@contextmanager
def editing(
    house: WheelhouseFolder, projects: Iterable[str], *, dry_run: bool = False
) -> Iterator[Ledger]:
    """Lock the wheelhouse, yield a ledger, and commit that unless this is a dry run."""
    if dry_run:
        yield Ledger(house)
        return
    with locked_and_finished(house, projects):
        ledger = Ledger(house)
        yield ledger
        ledger.commit()


def publish_with(
    house: WheelhouseFolder, projects: Sequence[str], decide: Callable[[Ledger], None]
) -> Ledger:
    """Commit what `decide` changes, reading catalogs in place of other files' records.

    With nothing to change there is no lock, so a read-only wheelhouse serves.
    """
    is_unfinished = any(house.unfinished(project) is not None for project in projects)
    if not (is_unfinished and house.is_writable):
        ledger = Ledger(house, trusts_catalogs=True)
        decide(ledger)
        if not ledger.has_work():
            return ledger
    with locked_and_finished(house, projects) as is_alone:
        # With no lock, another publisher may have overwritten the catalog with an older one.
        ledger = Ledger(house, trusts_catalogs=is_alone)
        decide(ledger)
        ledger.commit()
    return ledger


@contextmanager
def locked_and_finished(house: WheelhouseFolder, projects: Iterable[str]) -> Iterator[bool]:
    """Take the lock and complete the journals of killed writers. Yield whether there are locks."""
    with house.locked() as is_alone:
        unfinished = set(house.unfinished_projects())
        # With no lock, another project's writer may still be at work.
        finish_journals(house, unfinished if is_alone else unfinished.intersection(projects))
        yield is_alone


def finish_journals(house: WheelhouseFolder, projects: Iterable[str]) -> None:
    """Do what writers that were killed left undone. The caller holds the lock."""
    builds = {}
    for project in projects:
        _write_listings(house, house.unfinished(project) or {})
        with suppress(HipbuildError):  # A damaged record stops only its own project.
            builds[project] = house.builds(project)
    if builds:
        with suppress(HipbuildError):  # Someone's file lies where a page belongs.
            derived.apply(house, derived.changes_for(house, builds))
            for project in builds:
                house.journal_path(project).unlink(missing_ok=True)


def _write_listings(house: WheelhouseFolder, listings: dict[str, Listing]) -> None:
    for file, listing in listings.items():
        house.write(house.listing_path(file), encode_record(listing))


def _leaders(rivals: Sequence[StoredBuild]) -> list[StoredBuild]:
    """Return all that a later ranking needs: each index's current build, and its highest rank."""
    leaders: dict[str, StoredBuild] = {}
    for index, listed in by_index(rivals).items():
        highest = max(listed, key=lambda build: build.listing.indexes[index])
        leaders |= {build.file: build for build in (highest, *current_in(index, listed).values())}
    return list(leaders.values())
