"""Download all that a build and its checks need, so that they can run with no network."""

import secrets
from dataclasses import replace

from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError
from hipbuild.builder.job import Job
from hipbuild.builder.lookup import Lookup, look_up
from hipbuild.builder.prepare import set_up_steps
from hipbuild.builder.probe import probe_job
from hipbuild.builder.report import Fetched
from hipbuild.builder.steps.table import fetch_requirements
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.toolchain.cached_copy import copy_into_cache
from hipbuild.wheelhouse.pinned import Pinned


def fetch_one(job: Job) -> Fetched:
    """Fetch for a build, also if it is published: another machine may have another wheelhouse."""
    plan = job.plan
    if job.rocm:
        # Also what a build leaves out, since a run on a GPU could not fetch it later.
        job.rocm.provide(plan.recipe.requires.components, runtime=True)
        if not job.options.is_on_login_node:
            copy_into_cache(job.rocm, job.settings)
    requirements = _fetch_requirements(job, look_up(job))
    if job.rocm and plan.recipe.verify.device_code != "none":
        _fetch_probe(job)
    manifest = look_up(job, requirements).manifest
    return Fetched(requirements, job.house.path_of(manifest) if manifest else None)


def _fetch_requirements(job: Job, known: Lookup) -> Pinned:
    pinned, is_complete = _install_requirements(job, known.requirements, compiles=False)
    if is_complete or known.manifest:  # A published build has recorded them all.
        return pinned
    fault = "its backend names further requirements only once CMake or make has run"
    if job.options.is_on_login_node:
        events.note(f"{fault}; if the job lacks one, run `hipbuild fetch` first")
        return pinned
    events.note(f"{fault}, so that is done now; the build will find the compiled code in the cache")
    return _install_requirements(job, known.requirements, compiles=True)[0]


def _install_requirements(
    job: Job, earlier: Pinned | None, *, compiles: bool
) -> tuple[Pinned, bool]:
    """Install them in a folder that is then removed. Return them, and whether they are all."""
    # Only a checkout tells its submodules, and only its backend tells all that it requires.
    plan = job.plan
    workspace = Workspace.of(job.settings, f"fetch-{plan.slug}-{secrets.token_hex(4)}")
    try:
        with files.locked(workspace.lock_file, None):
            workspace.reset()
            project = job.source.prepare(workspace / "source", plan.recipe, plan.patches)
            environment = set_up_steps(job, workspace, project, earlier, compiles=compiles)
            keeping = replace(environment, resolver=replace(environment.resolver, is_fetching=True))
            is_complete = fetch_requirements(keeping, compiles=compiles)
            return keeping.output.requirements, is_complete
    finally:
        workspace.remove()
        files.remove(workspace.lock_file)


def _fetch_probe(job: Job) -> None:
    """Fetch what a GPU node needs to build the probe, once in a run."""
    python = job.plan.machine.python
    mark = job.budget.pool / f"probe-fetched-{python.abi}"
    if mark.exists():
        return
    mark.touch()
    try:
        _fetch_requirements(
            probe_job(job.plan.targets, python, job.settings, job.budget), Lookup(None, None)
        )
    except HipbuildError as error:
        events.warn(f"with no network, the checks on a GPU will not run: {error.message}")
