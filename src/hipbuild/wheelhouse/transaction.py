"""Change a project's records, and the pages that follow from them, completely or not at all.

A change first goes into its project's journal. Readers apply the journal, and the next writer
completes it. So a process that is killed leaves no release half listed.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from hipbuild.base import files
from hipbuild.base.errors import HipbuildError
from hipbuild.base.ownership import foreign_error
from hipbuild.base.records import encode_record
from hipbuild.wheelhouse import derived, rules
from hipbuild.wheelhouse.migrate import migrated
from hipbuild.wheelhouse.project import Project
from hipbuild.wheelhouse.status import State, states_of
from hipbuild.wheelhouse.store import OTHER_WHEELHOUSE, Journal, Recalls, WheelhouseFolder


@dataclass(frozen=True, kw_only=True)
class Change:
    """A file whose state in an index has changed."""

    file: str
    index: str
    before: State | None
    after: State


@dataclass(frozen=True)
class Update:
    """A project before and after a transaction."""

    before: Project
    after: Project

    @property
    def changes(self) -> list[Change]:
        """The states that differ."""
        old, new = (states_of([*each.builds.values()]) for each in (self.before, self.after))
        return [
            Change(file=file, index=index, before=old.get((file, index)), after=state)
            for (file, index), state in sorted(new.items())
            if old.get((file, index)) != state
        ]


def read_project(
    house: WheelhouseFolder, name: str, only: Collection[str] | None = None
) -> Project:
    """Read a project as it is stored. With `only`, files other than those come from the catalog."""
    stored = [] if only is None else house.catalogued(name)
    known = [b for b in stored if b.listing.schema > 1 and b.file not in (only or ())]
    builds = house.builds(name, known)
    return Project({build.file: build for build in builds}, house.recalls(name))


def transact(
    house: WheelhouseFolder,
    name: str,
    change: Callable[[Project], Project],
    *,
    only: Collection[str] | None = None,
    dry_run: bool = False,
) -> Update:
    """Apply `change` to a project, and write the result. `only` is as for `read_project`.

    `change` is called first without the lock, which is taken only if there is something to write.
    """

    def decide(only: Collection[str] | None) -> Update:
        before = read_project(house, name, only)
        return Update(before, rules.settle(change(migrated(before))))

    update = decide(only)
    if dry_run or not _has_work(house, name, update):
        return update
    house.create()
    with house.locked() as has_lock:
        # Without locks, another writer may still be at work, or have written an older catalog.
        unfinished = house.unfinished_projects()
        finish_journals(house, [each for each in unfinished if has_lock or each == name])
        update = decide(only if has_lock else None)
        _commit(house, name, update)
    return update


def _has_work(house: WheelhouseFolder, name: str, update: Update) -> bool:
    if update.after == Project():
        return False
    if house.exists and not files.is_writable(house.root):
        # A build that is already live can be used from a read-only wheelhouse.
        return bool(update.changes)
    if update.after != update.before or house.unfinished_projects():
        return True
    return bool(_pages_for(house, name, update.after))


def _pages_for(house: WheelhouseFolder, name: str, project: Project) -> derived.Changes:
    wanted = derived.changes_for(house, {name: [*project.builds.values()]})
    pages, in_the_way = derived.permitted(house, wanted)
    if in_the_way:
        raise foreign_error(in_the_way[0], OTHER_WHEELHOUSE)
    return pages


def _commit(house: WheelhouseFolder, name: str, update: Update) -> None:
    before, after = update.before, update.after
    pages = _pages_for(house, name, after)
    listings = {file: b.listing for file, b in after.builds.items() if b != before.builds.get(file)}
    recalls = after.recalls if after.recalls != before.recalls else ()
    journal = Journal(listings=listings, recalls=recalls)
    house.write(house.journal_path(name), encode_record(journal))
    _write_records(house, name, journal)
    derived.apply(house, pages)
    house.journal_path(name).unlink(missing_ok=True)


def finish_journals(house: WheelhouseFolder, names: Iterable[str]) -> None:
    """Complete the changes of writers that were killed. The caller has the lock."""
    for name in names:
        if journal := house.journal(name):
            _write_records(house, name, journal)
            with suppress(HipbuildError):  # A damaged record or a foreign page stops one project.
                derived.apply(house, _pages_for(house, name, read_project(house, name)))
                house.journal_path(name).unlink(missing_ok=True)


def _write_records(house: WheelhouseFolder, name: str, journal: Journal) -> None:
    if journal.recalls:
        house.write(house.recalls_path(name), encode_record(Recalls(recalls=journal.recalls)))
    for file, listing in journal.listings.items():
        house.write(house.path(file, ".listing"), encode_record(listing))
