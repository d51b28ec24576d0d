"""Search the wheelhouse for an existing artifact that makes a build unnecessary."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError, MissingError
from hipbuild.builder.job import Job
from hipbuild.builder.plan.model import Plan
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.pinned import Pinned, is_installable
from hipbuild.wheelhouse.status import StoredBuild
from hipbuild.wheelhouse.store import LocalWheelhouse

_MAX_BUILDS_TO_COMPARE = 50


@dataclass(frozen=True)
class Lookup:
    """The result of searching the lock file and the wheelhouse for an earlier, identical build."""

    requirements: Pinned | None
    """The build requirements to use. None if only a build can determine them."""
    manifest: Manifest | None
    """The manifest of an existing artifact with the same build key, or None on a cache miss."""
    is_claimed: bool = False
    """Whether this process has the build's lock, so no other process will start the same build."""


def look_up(job: Job, requirements: Pinned | None = None, *, may_resolve: bool = True) -> Lookup:
    """Find a job's pinned build requirements and, if it was built before, its manifest.

    The build key includes the pinned build requirements, which are not known until the backend has
    run. So earlier builds are found by request key (the hash of all other inputs), and the pins are
    taken from the lock file or from the newest such build. If `may_resolve` is false, the network
    is not used.
    """
    earlier = _builds_of_request(job.plan, job.wheelhouse)
    recorded = job.pins.requirements or (earlier[0].build_requirements if earlier else None)
    if recorded and not requirements:
        requirements = _current_requirements(job, recorded, may_resolve=may_resolve)
    matches = (
        build for build in earlier if requirements and _is_match(build, requirements, job.plan)
    )
    return Lookup(requirements, next(matches, None))


def look_up_offline(job: Job) -> Manifest | None:
    """Return the manifest of the job's artifact, if that can be found without the network."""
    return None if job.options.update else look_up(job, may_resolve=False).manifest


@contextmanager
def look_up_or_claim(job: Job) -> Iterator[Lookup]:
    """Yield the result of `look_up`, holding a file lock for the build on a cache miss.

    Other processes that request the same build wait for the lock, and then reuse the artifact.
    """
    found = look_up(job)
    if not found.manifest:
        lock_file = job.settings.cache_dir / "builds" / f"{job.plan.slug}.key.lock"
        with files.locked(lock_file, f"the build {job.plan.slug}") as is_claimed:
            # The process that had the lock may have just finished this build.
            found = look_up(job, found.requirements)
            if not found.manifest:
                _note_what_changed(job.plan, job.wheelhouse)
                yield replace(found, is_claimed=is_claimed)
                return
    yield found


def _current_requirements(job: Job, recorded: Pinned, *, may_resolve: bool) -> Pinned | None:
    """Return the `recorded` build requirement pins, or resolve them again if they are outdated.

    Returns None if new pins are needed but cannot be resolved here.
    """
    is_locked = bool(job.pins.requirements)
    update = job.options.update
    resolver = job.resolver()
    earlier = resolver.restored(recorded, job.plan.recipe.wheel.requires)
    is_outdated = resolver.has_changed_on_disk(earlier) or (update and not is_locked)
    if not is_outdated and (is_locked or not resolver.came_from_other_indexes(earlier)):
        return earlier
    if not may_resolve or not all(map(is_installable, earlier.asked)):
        return None if update else resolver.cached_pins(earlier.asked)
    try:
        return resolver.pin(earlier.asked)
    except MissingError:
        if is_outdated:
            raise
        return earlier  # The new index is unreachable, and an existing build must work offline.


def _is_match(manifest: Manifest, requirements: Pinned, plan: Plan) -> bool:
    wanted, used = requirements.redacted(), manifest.build_requirements
    # A lock file from 0.1.0 has versions but no hashes.
    has_same_pins = used.pins == wanted.pins and (not wanted.hashes or used.hashes == wanted.hashes)
    return has_same_pins and (
        manifest.kind == "binary" or plan.machine.python.can_install(manifest.tag)
    )


def _builds_of_request(plan: Plan, house: LocalWheelhouse) -> list[Manifest]:
    """Return the stored builds that have the plan's inputs, newest first.

    Their Python versions and pinned build requirements may differ from the plan's.
    """
    for builds in _builds_by_project(plan.recipe.name, house):
        if found := [build for build in builds if build.request_key == plan.request_key]:
            return [house.manifest(build.file) for build in found]
    return []


def _builds_by_project(recipe: str, house: LocalWheelhouse) -> Iterator[list[StoredBuild]]:
    yield _newest_first(house, recipe)
    # A wheel's name can differ from its recipe's name.
    summaries = house.stored_summaries()
    for project in house.projects():
        if project not in summaries or recipe in summaries[project].recipes:
            with suppress(HipbuildError):  # Ignore another project's corrupt records.
                yield _newest_first(house, project)


def _newest_first(house: LocalWheelhouse, name: str) -> list[StoredBuild]:
    builds = house.builds_of(canonicalize_name(name))
    return sorted(builds, key=lambda build: build.arrival, reverse=True)


def _note_what_changed(plan: Plan, house: LocalWheelhouse) -> None:
    """Report how the plan differs from the most similar published build of its recipe."""
    built = [build for build in _newest_first(house, plan.recipe.name) if build.recipe]
    earlier = (house.manifest(build.file) for build in built[:_MAX_BUILDS_TO_COMPARE])
    changes = [plan.inputs.differences_from(manifest.inputs) for manifest in earlier]
    if not changes:
        return
    nearest = min(changes, key=len)
    # Placeholders mostly repeat the targets and the options.
    named = [name for name in nearest if name != "placeholders"] or nearest
    change = ", ".join(named) or "Python or build requirements"
    events.info(f"changed since the nearest published build: {change}")
