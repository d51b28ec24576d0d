"""`--slurm`: fetch here, build there, and check on a node that has the GPU."""

import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild import events
from hipbuild.checks import gpu_status
from hipbuild.config import Settings
from hipbuild.documents import digest_of
from hipbuild.errors import CheckError, MissingError
from hipbuild.gfx import Target, may_run, parse_targets
from hipbuild.interruption import HangUp
from hipbuild.jobs import ticket as tickets
from hipbuild.jobs.run import Task
from hipbuild.jobs.slurm.batch import Batch, SlurmJob
from hipbuild.jobs.ticket import Ticket
from hipbuild.wheelhouse import Wheelhouse, for_target

_USUAL_CPUS = 4


def build_on_slurm(tasks: Sequence[Task], settings: Settings, *, require_gpu: bool) -> None:
    if not shutil.which("sbatch"):
        hint = "run this on a login node, or leave out --slurm"
        raise MissingError("missing-program", "--slurm needs sbatch, and PATH has none", hint=hint)
    house, batch = Wheelhouse.open(settings.wheelhouse), Batch(settings.cache_dir / "slurm")
    gpus = {
        gpu: words for name, words in settings.slurm_gpus.items() for gpu in parse_targets([name])
    }
    errands = [_Errand(task, batch, house, settings, gpus) for task in tasks]
    try:
        for errand in errands:
            with errand.task.attempt(labelled=len(tasks) > 1):
                errand.prepare()
        for errand in (errand for errand in errands if errand.task.state != "failed"):
            with errand.task.attempt():
                errand.submit()
        with events.task("waiting for Slurm") if batch.jobs else nullcontext():
            batch.follow()
    except HangUp:
        raise  # The connection dropped. The next run finds the jobs again.
    except KeyboardInterrupt:
        batch.cancel()
        raise
    for errand in errands:
        with errand.task.attempt():
            errand.collect(require_gpu=require_gpu)


@dataclass
class _Errand:
    task: Task
    batch: Batch
    house: Wheelhouse
    settings: Settings
    gpus: dict[Target, tuple[str, ...]]
    published: Path | None = None
    build: SlurmJob | None = None
    checks: tuple[SlurmJob, ...] = ()

    def prepare(self) -> None:
        self.published = self.task.fetch(unless_published=True)
        if self.published:
            self.task.build()
        else:
            self.house.check_writable()

    def submit(self) -> None:
        order, after = self.task.order, []
        artifact = self.published
        if not artifact:
            name, options = self._name("build"), self._build_options()
            self.build = self.batch.send(name, str(order), self._ticket("build"), options)
            after = [f"--dependency=afterok:{self.build.status.id}", "--kill-on-invalid-dep=yes"]
            artifact = self.build.folder / tickets.RESULT
        for target in self._unproven():
            if words := next((w for gpu, w in self.gpus.items() if may_run(target, gpu)), None):
                ticket = msgspec.structs.replace(
                    self._ticket("verify"),
                    order=msgspec.structs.replace(order, targets=(target,)),
                    artifact=artifact,
                    require_gpu=True,
                )
                title = f"the check of {order.file.recipe.name} on {target}"
                options = [*self._common_options(), *words, *after]
                self.checks += (self.batch.send(self._name(str(target)), title, ticket, options),)

    def collect(self, *, require_gpu: bool) -> None:
        task, report = self.task, self.task.report
        if self.build:
            report.errors.extend(errors := self.build.errors)
            ending = self.build.ending
            task.state = "built" if not errors else "failed" if ending == "completed" else ending
            if built := self.build.result and self.build.result.artifact:
                report.artifacts.append(built)
        if report.errors or not report.artifacts:
            return
        report.errors.extend(error for check in self.checks for error in check.errors)
        artifact = report.artifacts[0]
        if self.checks:
            checks = self.house.checks_of(self.house.published(artifact.path.name))
            own = (check for target in task.order.targets for check in for_target(checks, target))
            report.artifacts[0] = replace(artifact, checks=tuple(dict.fromkeys(own)))
        if require_gpu and not report.errors and (unproven := self._unproven()):
            raise CheckError(
                "gpu-required",
                f"{artifact.path.name}: --require-gpu is set, and no check ran on {unproven[0]}",
                hint=f'say how to get one: slurm-gpus.{unproven[0].processor} = "--gres=gpu:1"',
            )
        task.state = "failed" if report.errors else task.state

    def _unproven(self) -> list[Target]:
        targets = self.task.order.targets
        checks = self.task.report.artifacts[0].checks if self.task.report.artifacts else ()
        return [t for t in targets if gpu_status(for_target(checks, t)) != "passed"]

    def _name(self, purpose: str) -> str:
        """The same in each run that asks for the same, which is how its job is found again."""
        order, job = self.task.order, self.task.job
        assert job
        pins = self.task.requirements and self.task.requirements.identity
        parts = [job.key, order.targets, order.python, pins, purpose, os.getuid()]
        digest = digest_of([*parts, ascii(self.house.root), ascii(self.batch.folder)])
        return f"hipbuild-{order.file.recipe.name}-{digest[:12]}"

    def _ticket(self, action: Literal["build", "verify"]) -> Ticket:
        task, settings = self.task, self.settings
        assert task.job
        pins = msgspec.structs.replace(
            task.job.pins, requirements=task.requirements, is_frozen=task.pins.is_frozen
        )
        on_node = replace(settings, offline=True, jobs=None, runner=())
        return Ticket(action=action, order=task.order, settings=on_node.as_table(), pins=pins)

    def _common_options(self) -> list[str]:
        settings = self.settings
        named = {
            "partition": settings.slurm_partition,
            "account": settings.slurm_account,
            "time": settings.slurm_time,
            "mem": settings.slurm_memory,
        }
        return [
            *(f"--{name}={value}" for name, value in named.items() if value),
            *settings.slurm_args,
        ]

    def _build_options(self) -> list[str]:
        cpus = self.settings.jobs or self.settings.slurm_cpus or _USUAL_CPUS
        return [f"--cpus-per-task={cpus}", *self._common_options()]
