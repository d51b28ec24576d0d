"""Carry out orders: each shared thing is done once, and one failure stops no other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from hipbuild import events
from hipbuild.builder import Budget, Pinned
from hipbuild.config import Settings
from hipbuild.errors import HipbuildError, InputError, as_hipbuild_error
from hipbuild.jobs.job import Job, Pins
from hipbuild.jobs.local import LocalJobs, local_jobs
from hipbuild.jobs.order import Order
from hipbuild.jobs.report import Report, Row
from hipbuild.jobs.together import run_together
from hipbuild.redaction import for_display, with_strings
from hipbuild.source import ChosenSource, Fetching, choose_source
from hipbuild.wheelhouse import Wheelhouse

if TYPE_CHECKING:
    from hipbuild.jobs.lockfile import Lock

# Enough to keep the slots filled while some configure, link or are checked.
_MOST_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class Manner:
    action: Literal["build", "fetch", "describe"] = "build"
    update: bool = False
    require_gpu: bool = False
    on_slurm: bool = False
    lock: "Lock | None" = None


@dataclass
class Task:
    """An order on its way."""

    order: Order
    source: ChosenSource
    pins: Pins
    job: Job | None = None
    report: Report = field(default_factory=Report)
    state: str = "not started"
    requirements: Pinned | None = None
    """Those that it came to use."""

    @contextmanager
    def attempt(self, *, labelled: bool = False) -> Iterator[None]:
        try:
            with events.labelled(str(self.order)) if labelled else nullcontext():
                yield
        except (HipbuildError, OSError) as error:
            self.state = "failed"
            self.report.errors.append(as_hipbuild_error(error))

    def build(self) -> None:
        assert self.job
        artifact, errors = self.job.run()
        self.report.artifacts.append(artifact)
        self.report.errors.extend(errors)
        self.state = "failed" if errors else "already built" if artifact.cached else "built"

    def fetch(self, *, unless_published: bool = False) -> Path | None:
        """Return the file that makes its build needless."""
        assert self.job
        fetched = (self.job.published() if unless_published else None) or self.job.fetch()
        self.requirements, self.state = fetched.requirements, "fetched"
        return fetched.published

    def describe(self) -> None:
        assert self.job
        self.report.planned.append(planned := self.job.describe())
        self.state = "already built" if planned.published else "would build"


def carry_out(orders: Sequence[Order], manner: Manner, settings: Settings, report: Report) -> None:
    """Fill `report`, also if this is interrupted. Bad input is raised before any build starts."""
    tasks, is_dry = list(_tasks_for(orders, manner, settings)), manner.action == "describe"
    # On Slurm, it is the jobs for GPU nodes that must find one.
    require_gpu = manner.require_gpu and not manner.on_slurm
    with local_jobs(
        orders, settings, update=manner.update, require_gpu=require_gpu, is_dry=is_dry
    ) as local:
        try:
            for task in tasks:
                events.note(str(task.order))
                with task.attempt():
                    task.job = job_for(task.order, task.source, task.pins, local)
            _work([task for task in tasks if task.job], manner, settings, local.budget)
        finally:
            for task in tasks:
                _add_to(report, task)
            if manner.lock and not is_dry:
                manner.lock.save([(t.order, t.source, _used_by(t, local.house)) for t in tasks])


def job_for(order: Order, source: ChosenSource, pins: Pins, local: LocalJobs) -> Job:
    """Return the job for an order, here or in its image. A refused one pulls no image."""
    source.apply_refusals_before_download(order.targets, order.options)
    if not order.image:
        return local.job(order, source, pins)
    from hipbuild.jobs.container.job import image_job

    return image_job(order, source, pins, local)


def _tasks_for(orders: Sequence[Order], manner: Manner, settings: Settings) -> Iterator[Task]:
    fetching = Fetching(settings, update=manner.update, dry_run=manner.action == "describe")
    sources: dict[object, ChosenSource] = {}
    for order in orders:
        if (key := (order.file.path, order.ref, order.source)) not in sources:
            sources[key] = choose_source(order.file, fetching, ref=order.ref, local=order.source)
        pins = manner.lock.pins_for(order, sources[key]) if manner.lock else Pins()
        if pins.source and not sources[key].provider.hold_at(pins.source):
            raise InputError(
                "outdated-lock",
                f"the recipe {order.file.recipe.name} pins another source than the lock does",
                hint="renew the lock with --update",
            )
        yield Task(order, sources[key], pins)


def _work(tasks: Sequence[Task], manner: Manner, settings: Settings, budget: Budget) -> None:
    def in_turn(queue: Sequence[Task], action: Callable[[Task], object]) -> None:
        for task in queue:
            with task.attempt(labelled=len(tasks) > 1):
                action(task)

    if manner.action != "build":
        in_turn(tasks, Task.fetch if manner.action == "fetch" else Task.describe)
    elif manner.on_slurm:
        from hipbuild.jobs.slurm.dispatch import build_on_slurm

        build_on_slurm(tasks, settings, require_gpu=manner.require_gpu)
    else:
        # With no launcher, nothing would hold builds side by side to the budget.
        at_once = min(budget.jobs, _MOST_AT_ONCE) if settings.launcher else 1
        run_together([partial(in_turn, queue, Task.build) for queue in _by_key(tasks)], at_once)


def _by_key(tasks: Sequence[Task]) -> list[list[Task]]:
    """Those with one key must go one after another, so that the first does the work."""
    queues: dict[str, list[Task]] = {}
    for task in tasks:
        assert task.job
        with task.attempt():
            queues.setdefault(task.job.key, []).append(task)
    return list(queues.values())


def _add_to(report: Report, task: Task) -> None:
    order, own = task.order, task.report
    report.artifacts.extend(own.artifacts)
    report.planned.extend(own.planned)
    # A source that is out of reach fails for every target, in the same words.
    seen = {(error.message, error.hint) for error in report.errors}
    report.errors.extend(e for e in own.errors if (e.message, e.hint) not in seen)
    usual = {name: option.default for name, option in order.file.recipe.options.items()}
    report.rows.append(
        Row(
            recipe=order.file.recipe.name,
            targets=tuple(map(str, order.targets)),
            ref=order.ref,
            options=with_strings(
                {n: v for n, v in order.options.items() if v != usual[n]}, for_display
            ),
            rocm=order.rocm,
            python=order.python,
            image=order.image and for_display(order.image),
            state=task.state,
            path=own.artifacts[0].path if own.artifacts else None,
        )
    )


def _used_by(task: Task, house: Wheelhouse) -> Pins:
    requirements = task.requirements
    for artifact in task.report.artifacts:
        requirements = house.published(artifact.path.name).build_requirements
    return msgspec.structs.replace(task.job.pins if task.job else Pins(), requirements=requirements)
