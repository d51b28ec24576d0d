"""Make the jobs that run on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hipbuild import events
from hipbuild.builder import Budget, job_budget, make_plan
from hipbuild.config import Settings
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.jobs.build import BuildJob, jobs_for
from hipbuild.jobs.job import Pins
from hipbuild.jobs.order import Order
from hipbuild.jobs.probe import ProbeBuilder
from hipbuild.jobs.verdicts import GpuPolicy
from hipbuild.source import ChosenSource
from hipbuild.toolchain import toolchain_in_use
from hipbuild.wheelhouse import Wheelhouse

if TYPE_CHECKING:
    from hipbuild.jobs.container.engines import Image


@dataclass(frozen=True, kw_only=True)
class LocalJobs:
    house: Wheelhouse
    settings: Settings
    budget: Budget
    held: ExitStack
    """Until the run ends."""
    update: bool
    require_gpu: bool
    is_dry: bool
    images: "dict[str, Image]" = field(default_factory=dict)
    """Each is looked up, or pulled, once in a run."""
    _pythons: dict[str | None, Interpreter] = field(default_factory=dict)

    def job(self, order: Order, source: ChosenSource, pins: Pins) -> BuildJob:
        settings = order.applied_to(self.settings)
        if order.python not in self._pythons:
            self._pythons[order.python] = find_interpreter(order.python, settings.project_dir)
        python = self._pythons[order.python]
        plan = make_plan(
            order.file,
            source.with_settings(settings),
            targets=order.targets,
            options=order.options,
            interpreter=python,
        )
        if plan.toolchain:
            events.note(f"using {plan.toolchain}")
            if plan.toolchain.candidate.origin == "managed" and not self.is_dry:
                self.held.enter_context(toolchain_in_use(plan.toolchain.candidate.home))
        gpu = GpuPolicy(
            provide_probe=ProbeBuilder(python, settings, self.budget), is_required=self.require_gpu
        )
        return BuildJob(plan, self.house, settings, self.update, gpu, self.budget, pins)


@contextmanager
def local_jobs(
    orders: Sequence[Order],
    settings: Settings,
    *,
    update: bool,
    require_gpu: bool,
    is_dry: bool = False,
) -> Iterator[LocalJobs]:
    house, jobs = (
        Wheelhouse.open(settings.wheelhouse),
        jobs_for((o.file.recipe for o in orders), settings),
    )
    with ExitStack() as held:
        if not is_dry:
            held.enter_context(settings.cache_in_use())
        yield LocalJobs(
            house=house,
            settings=settings,
            budget=held.enter_context(job_budget(jobs)),
            held=held,
            update=update,
            require_gpu=require_gpu,
            is_dry=is_dry,
        )
