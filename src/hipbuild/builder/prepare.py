"""Set up what a build needs: an empty workspace, the patched source, and the toolchain."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hipbuild.base import files, interruption
from hipbuild.base.concurrency import run_concurrently
from hipbuild.base.errors import HipbuildError
from hipbuild.base.value_cache import ValueCache
from hipbuild.builder.job import Job
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.steps.backend import download_requirements
from hipbuild.builder.steps.ccache import CompilerCache
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.builder.steps.failed import kept_on_failure
from hipbuild.builder.steps.preparation import set_up
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.self_test import run_self_test
from hipbuild.wheelhouse.pinned import Pinned

_POLL_SECONDS = 0.1


@contextmanager
def fresh_workspace(job: Job, *, is_alone: bool) -> Iterator[Workspace]:
    """Yield an empty directory to build in. It is kept only if the build fails."""
    name = job.plan.slug
    if job.plan.recipe.kind == "wheel":
        # A build for another Python must not overwrite the directory of a failed build.
        name += f"-{job.plan.machine.python.abi}"
    workspace = Workspace.of(job.settings, name)
    if not (is_alone and workspace.is_free):
        workspace = Workspace.of(job.settings, f"{name}-{secrets.token_hex(4)}")
    with files.locked(workspace.lock_file, None):
        try:
            with kept_on_failure(workspace, job.plan, job.source):
                workspace.reset()
                yield workspace
        except HipbuildError as error:
            error.log = workspace.log_file if workspace.steps else None
            raise
        workspace.remove()


def prepare_source(job: Job, workspace: Workspace, earlier: Pinned | None) -> Path:
    """Fetch and patch the source, and return the project's directory.

    A first build also has to install the toolchain, test its compiler and download the build
    requirements. These run concurrently.
    """
    plan, rocm = job.plan, job.rocm
    components = plan.recipe.requires.components
    check_out = partial(job.source.prepare, workspace / "source", plan.recipe, plan.patches)
    if not (rocm and rocm.download_size(components)):
        return check_out()

    def get_source_and_requirements() -> None:
        download_requirements(plan, check_out(), job.resolver(earlier))

    install = partial(rocm.provide, components, lean=True)
    # A compiler that does not work cancels the rest of the installation.
    test_compiler = partial(_test_compiler_when_ready, rocm, plan, job.settings.value_cache)
    run_concurrently([install, test_compiler, get_source_and_requirements], at_once=3)
    return job.source.project_in(workspace / "source")


def _test_compiler_when_ready(rocm: Candidate, plan: Plan, value_cache: ValueCache) -> None:
    while rocm.state != "ready":
        interruption.check()
        time.sleep(_POLL_SECONDS)
    if plan.machine.host:
        run_self_test(
            rocm.provide(()), plan.machine.host, plan.targets, plan.machine.variables, value_cache
        )


def set_up_steps(
    job: Job, workspace: Workspace, project: Path, earlier: Pinned | None, *, compiles: bool = True
) -> BuildEnvironment:
    """Create the `BuildEnvironment` that the build steps run in.

    `earlier` has the build requirement pins to prefer, from a lock file or a previous build.
    """
    return set_up(
        job.plan,
        workspace,
        project,
        rocm=job.rocm,
        resolver=job.resolver(earlier),
        cache=CompilerCache.of(job.settings),
        budget=job.budget if compiles else None,
    )
