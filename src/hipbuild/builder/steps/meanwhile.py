"""Overlap the waits of a first build: the toolchain, its trial, the source and the requirements."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hipbuild.base import interruption
from hipbuild.base.memo import Memo
from hipbuild.base.together import run_together
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.plan.requirements import Resolver
from hipbuild.builder.steps.backend import download_requirements
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.trial import try_kernel

_POLL_SECONDS = 0.1


def prepare_while_installing(
    prepare_source: Callable[[], Path], plan: Plan, rocm: Candidate | None, resolver: Resolver
) -> Path:
    """Return the project's folder. If the toolchain lacks a part, install that meanwhile."""
    components = plan.recipe.requires.components
    if not (rocm and rocm.download_size(components)):
        return prepare_source()
    projects = []

    def get_source_and_requirements() -> None:
        projects.append(prepare_source())
        download_requirements(plan, projects[0], resolver)

    install = partial(rocm.provide, components, lean=True)
    # A compiler that does not work stops the rest of the install.
    try_compiler = partial(_try_on_arrival, rocm, plan, resolver.settings.memo)
    run_together([install, try_compiler, get_source_and_requirements], at_once=3)
    return projects[0]


def _try_on_arrival(rocm: Candidate, plan: Plan, memo: Memo) -> None:
    while rocm.state != "ready":
        interruption.check()
        time.sleep(_POLL_SECONDS)
    if plan.machine.host:
        try_kernel(rocm.provide(()), plan.machine.host, plan.targets, plan.machine.variables, memo)
