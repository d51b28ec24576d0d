"""Update a project's records and its generated index pages atomically.

A change is first written to a journal file. Readers apply the journal in memory, and the next
writer completes it, so a killed process never leaves a version partially published.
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
from hipbuild.wheelhouse.store import OTHER_WHEELHOUSE, Journal, LocalWheelhouse, Recalls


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
        """The files whose state in an index was changed by the transaction."""
        old = states_of([*self.before.builds.values()])
        new = states_of([*self.after.builds.values()])
        return [
            Change(file=file, index=index, before=old.get((file, index)), after=state)
            for (file, index), state in sorted(new.items())
            if old.get((file, index)) != state
        ]


def read_project(
    wheelhouse: LocalWheelhouse, name: str, only: Collection[str] | None = None
) -> Project:
    """Read a project's builds, yanks and rollbacks from the wheelhouse.

    If `only` is given, just those files' records are read, and the rest come from the project's
    catalog, which is faster.
    """
    stored = [] if only is None else wheelhouse.catalogued(name)
    known = [b for b in stored if b.listing.schema > 1 and b.file not in (only or ())]
    builds = wheelhouse.builds(name, known)
    return Project({build.file: build for build in builds}, wheelhouse.recalls(name))


def transact(
    wheelhouse: LocalWheelhouse,
    name: str,
    change: Callable[[Project], Project],
    *,
    only: Collection[str] | None = None,
    dry_run: bool = False,
) -> Update:
    """Read the project `name`, apply the function `change` to it, and save the result atomically.

    `only` names the files whose records must be read, instead of taken from the project's catalog.
    `change` is called first without the wheelhouse's lock, and again with the lock if there is
    something to write.
    """

    def decide(only: Collection[str] | None) -> Update:
        before = read_project(wheelhouse, name, only)
        return Update(before, rules.settle(change(migrated(before))))

    update = decide(only)
    if dry_run or not _has_work(wheelhouse, name, update):
        return update
    wheelhouse.create()
    with wheelhouse.locked() as has_lock:
        # Without a lock, another writer may still be running, or have written a stale catalog.
        unfinished = wheelhouse.unfinished_projects()
        finish_journals(
            wheelhouse, [project for project in unfinished if has_lock or project == name]
        )
        update = decide(only if has_lock else None)
        _commit(wheelhouse, name, update)
    return update


def _has_work(wheelhouse: LocalWheelhouse, name: str, update: Update) -> bool:
    if update.after == Project():
        return False
    if wheelhouse.exists and not files.is_writable(wheelhouse.root):
        # A build that is already live can be used from a read-only wheelhouse.
        return bool(update.changes)
    if update.after != update.before or wheelhouse.unfinished_projects():
        return True
    return bool(_pages_for(wheelhouse, name, update.after))


def _pages_for(wheelhouse: LocalWheelhouse, name: str, project: Project) -> derived.Changes:
    wanted = derived.changes_for(wheelhouse, {name: [*project.builds.values()]})
    pages, conflicts = derived.permitted(wheelhouse, wanted)
    if conflicts:
        raise foreign_error(conflicts[0], OTHER_WHEELHOUSE)
    return pages


def _commit(wheelhouse: LocalWheelhouse, name: str, update: Update) -> None:
    before = update.before
    after = update.after
    pages = _pages_for(wheelhouse, name, after)
    listings = {file: b.listing for file, b in after.builds.items() if b != before.builds.get(file)}
    recalls = after.recalls if after.recalls != before.recalls else ()
    journal = Journal(listings=listings, recalls=recalls)
    wheelhouse.write(wheelhouse.journal_path(name), encode_record(journal))
    _write_records(wheelhouse, name, journal)
    derived.apply(wheelhouse, pages)
    wheelhouse.journal_path(name).unlink(missing_ok=True)


def finish_journals(wheelhouse: LocalWheelhouse, names: Iterable[str]) -> None:
    """Complete these projects' interrupted transactions. The caller must lock the wheelhouse."""
    for name in names:
        if journal := wheelhouse.journal(name):
            _write_records(wheelhouse, name, journal)
            with suppress(HipbuildError):  # Skip a project with a damaged record or a foreign page.
                derived.apply(
                    wheelhouse, _pages_for(wheelhouse, name, read_project(wheelhouse, name))
                )
                wheelhouse.journal_path(name).unlink(missing_ok=True)


def _write_records(wheelhouse: LocalWheelhouse, name: str, journal: Journal) -> None:
    if journal.recalls:
        wheelhouse.write(
            wheelhouse.recalls_path(name), encode_record(Recalls(recalls=journal.recalls))
        )
    for file, listing in journal.listings.items():
        wheelhouse.write(wheelhouse.path(file, ".listing"), encode_record(listing))
