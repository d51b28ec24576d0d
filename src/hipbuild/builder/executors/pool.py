"""Choose the executor of each build, and keep the state that the builds of a run share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from hipbuild.base import events
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.interface import Executor
from hipbuild.builder.executors.local import LocalExecutor
from hipbuild.builder.job import Job, RunOptions
from hipbuild.builder.plan.examine import plan_build
from hipbuild.builder.plan.spec import BuildSpec, Pins
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.builder.steps.budget import Budget, job_budget
from hipbuild.rocm.interpreter import Interpreter, find_interpreter
from hipbuild.rocm.toolchain.record import toolchain_in_use
from hipbuild.wheelhouse.store import LocalWheelhouse

if TYPE_CHECKING:
    from hipbuild.builder.executors.container.engines import Image
    from hipbuild.builder.executors.container.executor import ContainerExecutor
    from hipbuild.builder.executors.slurm.batch import Batch


@dataclass(frozen=True, kw_only=True)
class ExecutorPool:
    """Creates an executor for each build of a command, and holds the state that they share."""

    settings: Settings
    options: RunOptions
    house: LocalWheelhouse
    budget: Budget
    batch: Batch | None
    """The run's Slurm jobs, or None without --slurm."""
    exit_stack: ExitStack
    """Locks and other resources that are released when the run ends."""
    _images: dict[str, Image] = field(default_factory=dict)
    _pythons: dict[str | None, Interpreter] = field(default_factory=dict)

    def executor_for(self, spec: BuildSpec, source: ChosenSource, pins: Pins) -> Executor:
        """Plan a build, and return the executor that will run it."""
        source.apply_refusals_before_download(spec.targets, spec.options)
        make_executor = self.in_container if spec.image else self._on_this_machine
        executor = make_executor(spec, source, pins)
        if not self.batch:
            return executor
        from hipbuild.builder.executors.slurm.executor import SlurmExecutor

        return SlurmExecutor(
            spec, executor, pins, self.batch, self.house, self.settings, self.options.require_gpu
        )

    def _on_this_machine(self, spec: BuildSpec, source: ChosenSource, pins: Pins) -> LocalExecutor:
        settings = spec.applied_to(self.settings)
        if spec.python not in self._pythons:
            self._pythons[spec.python] = find_interpreter(spec.python, settings.project_dir)
        python = self._pythons[spec.python]
        plan, toolchain = plan_build(spec, source, python, settings)
        if toolchain:
            events.info(f"using {toolchain}")
            if toolchain.candidate.origin == "managed" and not self.options.dry_run:
                self.exit_stack.enter_context(toolchain_in_use(toolchain.candidate.home))
        job = Job(
            plan=plan,
            source=source,
            toolchain=toolchain,
            wheelhouse=self.house,
            settings=settings,
            budget=self.budget,
            options=self._local_options,
            pins=pins,
        )
        return LocalExecutor(job)

    def in_container(self, spec: BuildSpec, source: ChosenSource, pins: Pins) -> ContainerExecutor:
        """Return an executor that builds in the spec's container image.

        Each image is looked up, or pulled, only once per run.
        """
        from hipbuild.builder.executors.container.engines import open_image
        from hipbuild.builder.executors.container.executor import ContainerExecutor

        assert spec.image
        settings, options = spec.applied_to(self.settings), self._local_options
        if settings.runner:
            raise InputError(
                "bad-usage",
                "a runner cannot be used together with an image",
                hint="run this on the GPU's node, or use --slurm with the slurm-gpus setting",
            )
        if spec.image not in self._images:
            self._images[spec.image] = open_image(
                spec.image, settings, update=options.update, may_pull=not options.dry_run
            )
        image = self._images[spec.image]
        if pins.image and pins.image not in (image.pin, *image.other_pins):
            raise MissingError(
                "image-mismatch",
                f"the image {spec.image} is {image.pin}, but the lock pins {pins.image}",
                hint="pull the pinned image and specify it by its digest, "
                "or use --update to pin the current image",
            )
        events.info(f"using the image {spec.image} ({image.identity[:19]})")
        return ContainerExecutor(
            spec, source, pins, image, self.house, settings, options, self.budget
        )

    @property
    def _local_options(self) -> RunOptions:
        """The run's options for work on this machine. With --slurm, that work requires no GPU."""
        if self.options.slurm:
            return replace(self.options, slurm=False, require_gpu=False)
        return self.options


@contextmanager
def executor_pool(
    specs: Sequence[BuildSpec], settings: Settings, options: RunOptions
) -> Iterator[ExecutorPool]:
    """Yield an `ExecutorPool` for building `specs`, and release its resources afterwards."""
    house = LocalWheelhouse.open(settings.wheelhouse)
    batch = None
    if options.slurm:
        from hipbuild.builder.executors.slurm.batch import Batch

        batch = Batch(settings.cache_dir / "slurm", settings.slurm_poll)
    with ExitStack() as exit_stack:
        if not options.dry_run:
            exit_stack.enter_context(settings.cache_in_use())
        recipes = [spec.file.recipe for spec in specs]
        budget = exit_stack.enter_context(job_budget(recipes, settings.jobs))
        yield ExecutorPool(
            settings=settings,
            options=options,
            house=house,
            budget=budget,
            batch=batch,
            exit_stack=exit_stack,
        )
