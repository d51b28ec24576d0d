"""`index prune`: delete old files. Their records stay, so that a name never gets other bytes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from hipbuild.base.records import now
from hipbuild.wheelhouse.ledger import Ledger, locked_and_finished
from hipbuild.wheelhouse.status import StoredBuild, newest_in
from hipbuild.wheelhouse.store import WheelhouseFolder


@dataclass(frozen=True, kw_only=True)
class PrunePolicy:
    """What is to stay. A build goes only if nothing here keeps it."""

    keep: int = 1
    """So many builds for each package, index and Python: the current one, and the newest."""
    days: int = 0
    """Builds that are younger than this."""
    is_pinned: Callable[[StoredBuild], bool] = lambda _build: False


def prunable(
    house: WheelhouseFolder, projects: Sequence[str], policy: PrunePolicy
) -> list[StoredBuild]:
    """Return the builds of these projects that the policy does not keep."""
    return [build for name in projects for build in _unwanted(house.builds(name), policy)]


def prune(
    house: WheelhouseFolder, agreed: Sequence[StoredBuild], policy: PrunePolicy
) -> list[StoredBuild]:
    """Delete those of the `agreed` builds that are still unwanted, and return them."""
    files, projects = {build.file for build in agreed}, sorted({build.name for build in agreed})
    with locked_and_finished(house, projects):
        # Someone may have promoted one of them since the list was shown.
        ledger = Ledger(house)
        unwanted = (_unwanted([*ledger.builds(name).values()], policy) for name in projects)
        going = [build for each in unwanted for build in each if build.file in files]
        for build in going:
            ledger.change(build, indexes={}, held={}, pruned=build.listing.pruned or now())
        ledger.commit()
        for build in going:
            (house.root / "files" / build.name / build.file).unlink(missing_ok=True)
    return going


def _unwanted(builds: Sequence[StoredBuild], policy: PrunePolicy) -> Iterator[StoredBuild]:
    groups: dict[tuple[str, str], list[StoredBuild]] = {}
    for build in builds:
        for index in () if build.listing.pruned else build.listing.places:
            groups.setdefault((index, build.tag), []).append(build)
    kept = {b.file for (index, _), each in groups.items() for b in _kept(index, each, policy.keep)}
    oldest = datetime.now(timezone.utc) - timedelta(days=policy.days)
    for build in builds:
        if build.listing.pruned:  # A prune was killed before it got to this file.
            yield build
        elif build.listing.places and build.file not in kept:  # With none, it is being published.
            is_old = build.created < oldest.isoformat(timespec="milliseconds")
            if is_old and not policy.is_pinned(build):
                yield build


def _kept(index: str, builds: Sequence[StoredBuild], count: int) -> list[StoredBuild]:
    """Return what stays of the builds for one Python in one index."""
    current = next(iter(newest_in(index, builds).values()), None)

    def worth(build: StoredBuild) -> tuple[bool, bool, str]:
        return build is current, index in build.listing.indexes, build.created

    since = current.created if current else ""
    waiting = [build for build in builds if index in build.listing.held and build.created > since]
    return sorted(builds, key=worth, reverse=True)[:count] + waiting
