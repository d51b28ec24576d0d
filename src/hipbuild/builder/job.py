"""A build with all that it takes to carry it out on this machine."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hipbuild.base import files
from hipbuild.base.errors import HipbuildError
from hipbuild.base.settings.model import Settings
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.plan.requirements import Resolver
from hipbuild.builder.plan.spec import Pins
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.builder.steps.budget import Budget
from hipbuild.builder.steps.ccache import CompilerCache
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.builder.steps.failed import kept_on_failure
from hipbuild.builder.steps.meanwhile import prepare_while_installing
from hipbuild.builder.steps.preparation import set_up
from hipbuild.builder.steps.workspace import Workspace
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.choose import ToolchainChoice
from hipbuild.wheelhouse.pinned import Pinned
from hipbuild.wheelhouse.store import WheelhouseFolder


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How the builds of one run are carried out."""

    update: bool = False
    require_gpu: bool = False
    slurm: bool = False
    dry_run: bool = False
    only_fetch: bool = False
    is_on_login_node: bool = False
    """What is fetched is for Slurm jobs, which see the same folders and do the compiling."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A plan, and beside it what is no plain value: the source, the toolchain, the wheelhouse."""

    plan: Plan
    source: ChosenSource
    toolchain: ToolchainChoice | None
    house: WheelhouseFolder
    settings: Settings
    budget: Budget
    options: RunOptions = field(default_factory=RunOptions)
    pins: Pins = field(default_factory=Pins)

    @property
    def rocm(self) -> Candidate | None:
        """The ROCm to build with, which may still have to be installed."""
        return self.toolchain.candidate if self.toolchain else None

    @property
    def name(self) -> str:
        """The name that the builds of one request key share, whatever their Python."""
        return self.plan.slug

    @contextmanager
    def fresh_workspace(self, *, is_alone: bool) -> Iterator[Workspace]:
        """Yield an empty folder to build in. It is kept only if the build fails."""
        name = self.name
        if self.plan.recipe.kind == "wheel":  # A failed tree must outlast another Python's build.
            name += f"-{self.plan.machine.python.abi}"
        workspace = Workspace.of(self.settings, name)
        if not (is_alone and workspace.is_free):
            workspace = Workspace.of(self.settings, f"{name}-{secrets.token_hex(4)}")
        with files.locked(workspace.lock_file, None):
            try:
                with kept_on_failure(workspace, self.plan, self.source):
                    workspace.reset()
                    yield workspace
            except HipbuildError as error:
                error.log = workspace.log_file if workspace.steps else None
                raise
            workspace.remove()

    def resolver(self, earlier: Pinned | None = None) -> Resolver:
        """Return what pins the build requirements, keeping to `earlier` where it can."""
        return Resolver(
            settings=self.settings,
            interpreter=self.plan.machine.python,
            recipe=self.plan.recipe.name,
            update=self.options.update,
            earlier=earlier,
            first_index=self.plan.machine.index,
            is_frozen=self.pins.is_frozen,
        )

    def prepare_source(self, workspace: Workspace, earlier: Pinned | None) -> Path:
        """Fetch and patch the source, while the toolchain is installed. Return the project."""
        plan = self.plan
        prepare = partial(self.source.prepare, workspace / "source", plan.recipe, plan.patches)
        return prepare_while_installing(prepare, plan, self.rocm, self.resolver(earlier))

    def set_up_steps(
        self, workspace: Workspace, project: Path, earlier: Pinned | None, *, compiles: bool = True
    ) -> BuildEnvironment:
        """Return the environment for the steps. `earlier` are the requirements to keep to."""
        return set_up(
            self.plan,
            workspace,
            project,
            rocm=self.rocm,
            resolver=self.resolver(earlier),
            cache=CompilerCache.of(self.settings),
            budget=self.budget if compiles else None,
        )
