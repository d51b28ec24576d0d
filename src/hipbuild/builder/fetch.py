"""Download everything that a build and its checks need, so that they can run offline."""

import secrets
from dataclasses import replace

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError
from hipbuild.builder.job import Job
from hipbuild.builder.lookup import Lookup, look_up
from hipbuild.builder.prepare import set_up_steps
from hipbuild.builder.probe import probe_job
from hipbuild.builder.report import FetchResult
from hipbuild.builder.steps.table import fetch_requirements
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.toolchain.cached_copy import copy_into_cache
from hipbuild.wheelhouse.pinned import Pinned


def fetch_one(job: Job) -> FetchResult:
    """Download the toolchain, source and build requirements that a job needs.

    This is done even if the build is already published, because the offline machine may use a
    different wheelhouse.
    """
    plan = job.plan
    if job.rocm:
        # Include the runtime libraries that a build skips: a GPU node cannot download them later.
        job.rocm.provide(plan.recipe.requires.components, runtime=True)
        if not job.options.is_on_login_node:
            copy_into_cache(job.rocm, job.settings)
    requirements = _fetch_requirements(job, look_up(job))
    if job.rocm and plan.recipe.verify.device_code != "none":
        _fetch_probe(job)
    manifest = look_up(job, requirements).manifest
    return FetchResult(requirements, job.wheelhouse.path_of(manifest) if manifest else None)


def _fetch_requirements(job: Job, lookup: Lookup) -> Pinned:
    pinned, is_complete = _install_requirements(job, lookup.requirements, compiles=False)
    if is_complete or lookup.manifest:  # A published build has recorded all its requirements.
        return pinned
    note = "the build backend reports some requirements only after CMake or make has run"
    if job.options.is_on_login_node:
        events.note(f"{note}; if the job is missing a requirement, run `hipbuild fetch` first")
        return pinned
    events.note(f"{note}, so compiling now; the build will reuse the cached results")
    return _install_requirements(job, lookup.requirements, compiles=True)[0]


def _install_requirements(
    job: Job, earlier: Pinned | None, *, compiles: bool
) -> tuple[Pinned, bool]:
    """Install the build requirements in a temporary workspace, to fill the cache.

    Returns the pinned requirements, and whether the build backend has reported all of them. The
    source is checked out too, because submodules are known only from a checkout, and some
    requirements only from the backend.
    """
    plan = job.plan
    workspace = Workspace.of(job.settings, f"fetch-{plan.slug}-{secrets.token_hex(4)}")
    try:
        with files.locked(workspace.lock_file, None):
            workspace.reset()
            project = job.source.prepare(workspace / "source", plan.recipe, plan.patches)
            environment = set_up_steps(job, workspace, project, earlier, compiles=compiles)
            fetching = replace(
                environment, resolver=replace(environment.resolver, is_fetching=True)
            )
            is_complete = fetch_requirements(fetching, compiles=compiles)
            return fetching.output.requirements, is_complete
    finally:
        workspace.remove()
        files.remove(workspace.lock_file)


def _fetch_probe(job: Job) -> None:
    """Download the build requirements of the probe, the wheel that tests whether a GPU works.

    This is done once per run for each Python ABI.
    """
    python = job.plan.machine.python
    marker = job.budget.pool / f"probe-fetched-{python.abi}"
    if marker.exists():
        return
    marker.touch()
    try:
        _fetch_requirements(
            probe_job(job.plan.targets, python, job.settings, job.budget), Lookup(None, None)
        )
    except HipbuildError as error:
        events.warn(f"the GPU checks will not run offline: {error.message}")
