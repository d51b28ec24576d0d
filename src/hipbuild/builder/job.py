"""A planned build, with everything needed to run it on this machine."""

from dataclasses import dataclass, field

from hipbuild.base.settings.model import Settings
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.plan.requirements import Resolver
from hipbuild.builder.plan.spec import Pins
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.builder.steps.budget import Budget
from hipbuild.rocm.toolchain.candidate import Candidate
from hipbuild.rocm.toolchain.choose import ToolchainChoice
from hipbuild.wheelhouse.pinned import Pinned
from hipbuild.wheelhouse.store import LocalWheelhouse


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Options that apply to all builds in one run."""

    update: bool = False
    require_gpu: bool = False
    slurm: bool = False
    dry_run: bool = False
    only_fetch: bool = False
    is_on_login_node: bool = False
    """Whether this process only downloads, for Slurm jobs that share its file system."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A plan, with the source, toolchain and wheelhouse that are needed to run it."""

    plan: Plan
    source: ChosenSource
    toolchain: ToolchainChoice | None
    wheelhouse: LocalWheelhouse
    settings: Settings
    budget: Budget
    options: RunOptions = field(default_factory=RunOptions)
    pins: Pins = field(default_factory=Pins)

    @property
    def rocm(self) -> Candidate | None:
        """The ROCm toolchain to build with, which may not be installed yet."""
        return self.toolchain.candidate if self.toolchain else None

    @property
    def wants_gpu(self) -> bool:
        """Whether the user requested GPU checks."""
        return self.options.require_gpu or bool(self.settings.runner)

    def resolver(self, earlier: Pinned | None = None) -> Resolver:
        """Return a resolver for the build requirements that prefers the pins in `earlier`."""
        return Resolver(
            settings=self.settings,
            interpreter=self.plan.machine.python,
            recipe=self.plan.recipe.name,
            update=self.options.update,
            earlier=earlier,
            first_index=self.plan.machine.index,
            is_frozen=self.pins.is_frozen,
        )
