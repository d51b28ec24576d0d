"""Rule 6, and `index prune`. A deleted file's records stay, so its name never gets other bytes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hipbuild.base.records import now
from hipbuild.wheelhouse.project import Project
from hipbuild.wheelhouse.status import StoredBuild, current_in, precedence, unpruned
from hipbuild.wheelhouse.store import WheelhouseFolder
from hipbuild.wheelhouse.transaction import transact


@dataclass(frozen=True, kw_only=True)
class PrunePolicy:
    """What to keep. A build is deleted only if nothing here keeps it."""

    keep: int = 1
    """The number of builds for each package, index and tag: the current one, and the newest."""
    days: int = 0
    """Builds that are younger than this."""
    is_pinned: Callable[[StoredBuild], bool] = lambda _build: False


def unwanted(builds: Sequence[StoredBuild], policy: PrunePolicy) -> list[StoredBuild]:
    """Rule 6. Return those of a project's builds that no installer selects and nothing keeps."""
    groups: dict[tuple[str, str], list[StoredBuild]] = {}
    for build in unpruned(builds):
        for index in build.listing.places:
            groups.setdefault((index, build.tag), []).append(build)
    kept = {b.file for (index, _), each in groups.items() for b in _kept(index, each, policy.keep)}
    # A file that no index lists yet is being published.
    others = (b for b in unpruned(builds) if b.listing.places and b.file not in kept)
    limit = datetime.now(timezone.utc) - timedelta(days=policy.days)
    old = (b for b in others if not policy.days or b.created < limit.isoformat("T", "milliseconds"))
    return [build for build in old if not policy.is_pinned(build)]


def _kept(index: str, builds: Sequence[StoredBuild], count: int) -> Iterator[StoredBuild]:
    """Yield what stays of the builds with one tag in one index."""
    offered = sorted(current_in(index, builds).values(), key=precedence, reverse=True)
    current = next(iter(offered), None)

    def worth(build: StoredBuild) -> tuple[object, ...]:
        return build is current, index in build.listing.indexes, build.arrival

    yield from sorted(builds, key=worth, reverse=True)[:count]
    for held in (build for build in builds if index in build.listing.held):
        if not current or held.arrival > current.arrival or precedence(held) > precedence(current):
            yield held
    # The newest build may not support every Python that an older one does.
    covered: set[str] = set()
    for build in offered:
        if not covered >= _pythons_in(build.requires_python):
            covered |= _pythons_in(build.requires_python)
            yield build


@cache
def _pythons_in(requires_python: str | None) -> frozenset[str]:
    """Return the versions of Python 3 that a wheel supports."""
    pythons = (f"3.{minor}.{micro}" for minor in range(40) for micro in range(30))
    with suppress(InvalidSpecifier):  # pip ignores it too.
        return frozenset(SpecifierSet(requires_python or "").filter(pythons))
    return frozenset(pythons)


def prunable(
    house: WheelhouseFolder, projects: Sequence[str], policy: PrunePolicy
) -> list[StoredBuild]:
    """Return the builds of these projects to delete, with any that a killed prune left behind."""
    going = []
    for name in projects:
        builds, present = house.builds(name), house.files_of(name)
        going += [build for build in builds if build.listing.pruned and build.file in present]
        going += unwanted(builds, policy)
    return going


def prune(
    house: WheelhouseFolder, agreed: Sequence[StoredBuild], policy: PrunePolicy
) -> list[StoredBuild]:
    """Delete those of the `agreed` builds that are still unwanted, and return them."""
    files, time = {build.file for build in agreed}, now()

    def change(project: Project) -> Project:
        # Someone may have promoted one of them since the list was shown.
        for build in unwanted([*project.builds.values()], policy):
            if build.file in files:
                project = project.with_listing(build.file, pruned=time)
        return project

    for name in sorted({build.name for build in agreed}):
        transact(house, name, change)
    with house.locked():
        going = [build for build in agreed if house.listing_of(build.file).pruned]
        for build in going:
            house.path_of(build).unlink(missing_ok=True)
    return going
