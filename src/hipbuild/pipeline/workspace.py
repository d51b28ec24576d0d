"""The folder that a job builds in."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from hipbuild import steps
from hipbuild.base import files
from hipbuild.pipeline.job import Job
from hipbuild.steps.workspace import Workspace


def workspace_name(job: Job) -> str:
    """Return the name that the builds of one request key share, whatever their Python."""
    return job.plan.slug if job.provide_probe else f"{job.plan.slug}-probe"


@contextmanager
def fresh_workspace(job: Job, *, is_alone: bool) -> Iterator[Workspace]:
    """Yield an empty folder to build in. It is kept only if the build fails."""
    job.house.check_writable()
    name = workspace_name(job)
    if job.plan.recipe.kind == "wheel":  # One Python's failed tree must outlast the next build.
        name += f"-{job.plan.machine.python.abi}"
    workspace = Workspace.of(job.settings, name)
    if not (is_alone and workspace.is_free):
        workspace = Workspace.of(job.settings, f"{name}-{secrets.token_hex(4)}")
    with files.locked(workspace.lock_file, None):
        with steps.kept_on_failure(workspace, job.plan, job.source):
            workspace.reset()
            yield workspace
        workspace.remove()
