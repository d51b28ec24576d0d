"""Look a build up in the wheelhouse."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError, MissingError
from hipbuild.builder.job import Job
from hipbuild.builder.plan.model import Plan
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.pinned import Pinned, is_whole
from hipbuild.wheelhouse.status import StoredBuild
from hipbuild.wheelhouse.store import WheelhouseFolder

_MOST_COMPARED = 50


@dataclass(frozen=True)
class Lookup:
    """The result of looking a build up in the lock and the wheelhouse."""

    requirements: Pinned | None
    """The build requirements to use. None if only a build can determine them."""
    manifest: Manifest | None
    """The manifest of an existing artifact with the same build key, or None on a cache miss."""
    is_claimed: bool = False
    """No other hipbuild that shares the cache will start this build."""


def look_up(job: Job, requirements: Pinned | None = None, *, may_resolve: bool = True) -> Lookup:
    """Return what is known of a build. Without `may_resolve`, this needs no network."""
    earlier = _builds_of_request(job.plan, job.house)
    recorded = job.pins.requirements or (earlier[0].build_requirements if earlier else None)
    if recorded and not requirements:
        requirements = _requirements_now(job, recorded, may_resolve=may_resolve)
    fitting = (each for each in earlier if requirements and _fits(each, requirements, job.plan))
    return Lookup(requirements, next(fitting, None))


def look_up_offline(job: Job) -> Manifest | None:
    """Return the manifest of the job's artifact, if that can be found without the network."""
    return None if job.options.update else look_up(job, may_resolve=False).manifest


@contextmanager
def look_up_or_claim(job: Job) -> Iterator[Lookup]:
    """Yield what is known of a build. If it is still to be built, others wait meanwhile."""
    found = look_up(job)
    if not found.manifest:
        lock_file = job.settings.cache_dir / "builds" / f"{job.plan.slug}.key.lock"
        with files.locked(lock_file, f"the build {job.plan.slug}") as is_claimed:
            found = look_up(job, found.requirements)  # Whoever held the lock may have built it.
            if not found.manifest:
                _note_what_changed(job.plan, job.house)
                yield replace(found, is_claimed=is_claimed)
                return
    yield found


def _requirements_now(job: Job, recorded: Pinned, *, may_resolve: bool) -> Pinned | None:
    is_locked, update, resolver = bool(job.pins.requirements), job.options.update, job.resolver()
    earlier = resolver.restored(recorded, job.plan.recipe.wheel.requires)
    is_outdated = resolver.has_changed_on_disk(earlier) or (update and not is_locked)
    if not is_outdated and (is_locked or not resolver.came_from_other_indexes(earlier)):
        return earlier
    if not may_resolve or not all(map(is_whole, earlier.asked)):
        return None if update else resolver.remembered(earlier.asked)
    try:
        return resolver.pin(earlier.asked)
    except MissingError:
        if is_outdated:
            raise
        return earlier  # The new index is out of reach, and a known build needs no network.


def _fits(manifest: Manifest, requirements: Pinned, plan: Plan) -> bool:
    wanted, used = requirements.redacted(), manifest.build_requirements
    # A lock of 0.1.0 pins only the versions.
    is_alike = used.pins == wanted.pins and (not wanted.hashes or used.hashes == wanted.hashes)
    return is_alike and (manifest.kind == "binary" or plan.machine.python.can_install(manifest.tag))


def _builds_of_request(plan: Plan, house: WheelhouseFolder) -> list[Manifest]:
    """Return the builds with the plan's request key, for whichever Python, the newest first."""
    for builds in _builds_by_project(plan.recipe.name, house):
        if found := [build for build in builds if build.request_key == plan.request_key]:
            return [house.manifest(build.file) for build in found]
    return []


def _builds_by_project(recipe: str, house: WheelhouseFolder) -> Iterator[list[StoredBuild]]:
    yield _newest_first(house, recipe)
    # A wheel need not be named as its recipe is.
    summaries = house.stored_summaries()
    for project in house.projects():
        if project not in summaries or recipe in summaries[project].recipes:
            with suppress(HipbuildError):  # Another project's record must not stop this one.
                yield _newest_first(house, project)


def _newest_first(house: WheelhouseFolder, name: str) -> list[StoredBuild]:
    builds = house.builds_of(canonicalize_name(name))
    return sorted(builds, key=lambda build: build.arrival, reverse=True)


def _note_what_changed(plan: Plan, house: WheelhouseFolder) -> None:
    """Say how the plan differs from the nearest published build of its recipe, if there is one."""
    built = [build for build in _newest_first(house, plan.recipe.name) if build.recipe]
    earlier = (house.manifest(build.file) for build in built[:_MOST_COMPARED])
    changes = [plan.inputs.differences_from(manifest.inputs) for manifest in earlier]
    if not changes:
        return
    nearest = min(changes, key=len)
    # Placeholders mostly repeat the targets and the options.
    named = [name for name in nearest if name != "placeholders"] or nearest
    change = ", ".join(named) or "Python or build requirements"
    events.info(f"changed since the nearest published build: {change}")
