"""Rule 6, and `index prune`. A deleted file's records stay, so its name never gets other bytes."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hipbuild.base.records import now
from hipbuild.wheelhouse.project import Project
from hipbuild.wheelhouse.status import StoredBuild, newest_in, precedence, unpruned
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
    return [b for b in others if _is_older(b, policy.days) and not policy.is_pinned(b)]


def _is_older(build: StoredBuild, days: int) -> bool:
    limit = datetime.now(timezone.utc) - timedelta(days=days)
    return not days or build.created < limit.isoformat(timespec="milliseconds")


def _kept(index: str, builds: Sequence[StoredBuild], count: int) -> Iterator[StoredBuild]:
    """Yield what stays of the builds with one tag in one index."""
    current = next(iter(newest_in(index, builds).values()), None)

    def worth(build: StoredBuild) -> tuple[object, ...]:
        return build is current, index in build.listing.indexes, build.arrival

    yield from sorted(builds, key=worth, reverse=True)[:count]
    for build in builds:
        is_ahead = (
            not current
            or build.arrival > current.arrival
            or precedence(build) > precedence(current)
        )
        if index in build.listing.held and is_ahead:
            yield build
    # The newest build may not support every Python that an older one does.
    ranges = {build.requires_python for build in builds}
    for python in _pythons_around(ranges) if len(ranges) > 1 else ():
        supported = [b for b in builds if _supports(b.requires_python, python)]
        yield from newest_in(index, supported).values()


def _pythons_around(ranges: set[str | None]) -> set[str]:
    """Return the versions of Python at and next to each bound, where the choice can change."""
    pythons = set()
    for bound in re.findall(r"\d+(?:\.\d+)*", " ".join(filter(None, ranges))):
        major, minor, micro, *_ = (*map(int, bound.split(".")), 0, 0)
        pythons |= {f"{major}.{minor}.{micro}", f"{major}.{minor}.{micro + 1}"}
        pythons |= {f"{major}.{minor + 1}", f"{major + 1}", f"{major}.{max(minor - 1, 0)}.99"}
        pythons.add(f"{major}.{minor}.{max(micro - 1, 0)}")
    return pythons


def _supports(requires_python: str | None, python: str) -> bool:
    try:
        return python in SpecifierSet(requires_python or "")
    except InvalidSpecifier:
        return True  # pip ignores it too.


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
            (house.root / "files" / build.name / build.file).unlink(missing_ok=True)
    return going
