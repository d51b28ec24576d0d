"""`hipbuild index prune`: delete old artifacts from a wheelhouse.

A deleted artifact's records are kept, so that its file name is never reused for different bytes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hipbuild.base.records import now
from hipbuild.wheelhouse.project import Project
from hipbuild.wheelhouse.status import StoredBuild, current_in, precedence, unpruned
from hipbuild.wheelhouse.store import LocalWheelhouse
from hipbuild.wheelhouse.transaction import transact


@dataclass(frozen=True, kw_only=True)
class PrunePolicy:
    """The builds that pruning must keep. A build is kept if any one of these fields protects it."""

    keep: int = 1
    """How many builds to keep per package, index and tag.

    The build that installers select counts first, then the newest of the others.
    """
    days: int = 0
    """Keep builds that are newer than this many days."""
    is_pinned: Callable[[StoredBuild], bool] = lambda _build: False


def unwanted(builds: Sequence[StoredBuild], policy: PrunePolicy) -> list[StoredBuild]:
    """Return a project's builds that no installer selects and `policy` does not keep."""
    groups: dict[tuple[str, str], list[StoredBuild]] = {}
    for build in unpruned(builds):
        for index in build.listing.places:
            groups.setdefault((index, build.tag), []).append(build)
    kept = {
        b.file
        for (index, _), group in groups.items()
        for b in _builds_to_keep(index, group, policy.keep)
    }
    # A file that no index lists yet is still being published, so leave it alone.
    others = (b for b in unpruned(builds) if b.listing.places and b.file not in kept)
    limit = datetime.now(timezone.utc) - timedelta(days=policy.days)
    old = (b for b in others if not policy.days or b.created < limit.isoformat("T", "milliseconds"))
    return [build for build in old if not policy.is_pinned(build)]


def _builds_to_keep(index: str, builds: Sequence[StoredBuild], count: int) -> Iterator[StoredBuild]:
    """Yield the builds that pruning must keep, out of one index's `builds` with the same tag.

    Beyond the best `count`, these are newer builds that await release, and older builds that
    support additional Python versions.
    """
    offered = sorted(current_in(index, builds).values(), key=precedence, reverse=True)
    current = next(iter(offered), None)

    def priority(build: StoredBuild) -> tuple[object, ...]:
        return build is current, index in build.listing.indexes, build.arrival

    yield from sorted(builds, key=priority, reverse=True)[:count]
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
    wheelhouse: LocalWheelhouse, projects: Sequence[str], policy: PrunePolicy
) -> list[StoredBuild]:
    """Return the builds to delete, including files that an interrupted prune left behind."""
    to_delete = []
    for name in projects:
        builds = wheelhouse.builds(name)
        present = wheelhouse.files_of(name)
        to_delete += [build for build in builds if build.listing.pruned and build.file in present]
        to_delete += unwanted(builds, policy)
    return to_delete


def prune(
    wheelhouse: LocalWheelhouse, confirmed: Sequence[StoredBuild], policy: PrunePolicy
) -> list[StoredBuild]:
    """Delete the builds that the user `confirmed`, unless `policy` now keeps them.

    Return the deleted builds.
    """
    files = {build.file for build in confirmed}
    time = now()

    def change(project: Project) -> Project:
        # A build may have been promoted since the list was shown.
        for build in unwanted([*project.builds.values()], policy):
            if build.file in files:
                project = project.with_listing(build.file, pruned=time)
        return project

    for name in sorted({build.name for build in confirmed}):
        transact(wheelhouse, name, change)
    with wheelhouse.locked():
        to_delete = [build for build in confirmed if wheelhouse.listing_of(build.file).pruned]
        for build in to_delete:
            wheelhouse.path_of(build).unlink(missing_ok=True)
    return to_delete
