"""Carry yanks and rollbacks to another wheelhouse. Of two that disagree, the later holds."""

from collections.abc import Mapping

from hipbuild.wheelhouse.ledger import Ledger
from hipbuild.wheelhouse.recall import is_yanked_alone
from hipbuild.wheelhouse.status import Listing, StoredBuild

_Builds = Mapping[str, StoredBuild]
"""One project's builds, by file."""


def take_decisions(ledger: Ledger, project: str, ours: _Builds) -> None:
    """Make the decisions of `ours` in another wheelhouse's ledger, where they are the later ones.

    A decision for a whole release also holds for other hosts' builds that were there by then.
    """
    yanks, rollbacks = _latest_yanks(ours), _latest_rollbacks(ours)
    for build in [*ledger.builds(project).values()]:
        own = ours.get(build.file)
        if own and own.sha256 == build.sha256:
            _take_yank(ledger, build, own.listing)
            _take_rollback(ledger, build, own.listing, own.listing.rolled_back)
            continue
        yank = yanks.get(build.release)
        if yank and _date(yank, "yanked") > build.created and not is_yanked_alone(build.listing):
            _take_yank(ledger, build, yank)
        for index in build.listing.indexes:
            rollback = rollbacks.get((build.release, index))
            if rollback and _date(rollback, "rolled_back") > build.created:
                marks = {
                    i: to for i, to in rollback.rolled_back.items() if i in build.listing.indexes
                }
                _take_rollback(ledger, build, rollback, marks)


def recalled_there(ours: _Builds, theirs: _Builds) -> set[str]:
    """Return the releases that are yanked or rolled back there, by a decision not known here."""
    known = {
        (build.release, name, time)
        for build in ours.values()
        for name, time in build.listing.changed.items()
    }
    recalled = set()
    for build in theirs.values():
        listing = build.listing
        recalls = {
            "yanked": listing.yanked_with_release and listing.yanked,
            "rolled_back": listing.rolled_back,
        }
        for name, is_recalled in recalls.items():
            if is_recalled and (build.release, name, _date(listing, name)) not in known:
                recalled.add(build.release)
    return recalled


def _latest_yanks(builds: _Builds) -> dict[str, Listing]:
    """Return, by release, the listing with the last yank of all of it, or the undoing of that."""
    whole = [build for build in builds.values() if build.listing.yanked_with_release]
    whole.sort(key=lambda build: _date(build.listing, "yanked"))
    return {build.release: build.listing for build in whole}


def _latest_rollbacks(builds: _Builds) -> dict[tuple[str, str], Listing]:
    """Return, by release and index, the listing that was last rolled back or brought back."""
    ordered = sorted(builds.values(), key=lambda build: _date(build.listing, "rolled_back"))
    return {(b.release, index): b.listing for b in ordered for index in b.listing.indexes}


def _take_yank(ledger: Ledger, build: StoredBuild, ours: Listing) -> None:
    theirs = ledger.latest(build).listing
    # 0.1.0 gave its yanks no date.
    if (_date(ours, "yanked"), bool(ours.yanked)) > (_date(theirs, "yanked"), bool(theirs.yanked)):
        ledger.change(build, yanked=ours.yanked, yanked_with_release=ours.yanked_with_release)
        ledger.date(build, "yanked", _date(ours, "yanked"))


def _take_rollback(
    ledger: Ledger, build: StoredBuild, ours: Listing, marks: dict[str, str]
) -> None:
    if _date(ours, "rolled_back") > _date(ledger.latest(build).listing, "rolled_back"):
        ledger.change(build, rolled_back=marks)
        ledger.date(build, "rolled_back", _date(ours, "rolled_back"))


def _date(listing: Listing, name: str) -> str:
    return listing.changed.get(name, "")
