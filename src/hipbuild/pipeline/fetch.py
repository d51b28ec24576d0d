"""Download all that a build and its checks need, so that they can run with no network."""

import secrets

from hipbuild import steps
from hipbuild.base import events, files
from hipbuild.base.errors import HipbuildError
from hipbuild.pipeline.job import Job
from hipbuild.pipeline.lookup import look_up
from hipbuild.pipeline.probe import probe_job
from hipbuild.pipeline.report import Fetched
from hipbuild.plan.pinned import Pinned
from hipbuild.steps.workspace import Workspace


def fetch_one(job: Job) -> Fetched:
    """Fetch for a build, also if it is published: another machine may have another wheelhouse."""
    plan = job.plan
    if job.rocm:
        # Also what a build leaves out, since a run on a GPU could not fetch it later.
        job.rocm.provide(plan.recipe.requires.components, runtime=True)
    requirements = _fetch_requirements(job, look_up(job).requirements)
    if job.rocm and plan.recipe.verify.device_code != "none":
        _fetch_probe(job)
    manifest = look_up(job, requirements).manifest
    return Fetched(requirements, job.house.path_of(manifest) if manifest else None)


def _fetch_requirements(job: Job, earlier: Pinned | None) -> Pinned:
    # Only a checkout tells its submodules, and only its backend tells all that it requires.
    plan = job.plan
    workspace = Workspace.of(job.settings, f"fetch-{plan.slug}-{secrets.token_hex(4)}")
    try:
        with files.locked(workspace.lock_file, None):
            workspace.reset()
            project = job.source.prepare(workspace / "source", plan.recipe, plan.patches)
            environment = job.set_up_steps(workspace, project, earlier, compiles=False)
            return steps.fetch_requirements(environment)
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
        _fetch_requirements(probe_job(job.plan.targets, python, job.settings, job.budget), None)
    except HipbuildError as error:
        events.warn(f"with no network, the checks on a GPU will not run: {error.message}")
