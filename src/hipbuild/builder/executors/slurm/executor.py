"""Build on Slurm: fetch here, build there, and check on a node that has the GPU."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from hipbuild.base.errors import CheckError, HipbuildError, as_hipbuild_error
from hipbuild.base.records import digest_of
from hipbuild.base.settings.load import settings_as_table
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.container.executor import ContainerExecutor
from hipbuild.builder.executors.interface import Executor
from hipbuild.builder.executors.job_file import Action, JobFile, JobResult
from hipbuild.builder.executors.local import LocalExecutor
from hipbuild.builder.executors.slurm.batch import Batch
from hipbuild.builder.executors.slurm.client import check_would_accept, clusters_for
from hipbuild.builder.executors.slurm.job import SlurmJob
from hipbuild.builder.job import RunOptions
from hipbuild.builder.plan.spec import BuildSpec, Pins
from hipbuild.builder.report import Artifact, BuildResult, Fetched, Planned
from hipbuild.checks.result import gpu_status
from hipbuild.gpu.targets.compatibility import may_run
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target
from hipbuild.wheelhouse.pinned import Pinned
from hipbuild.wheelhouse.results import for_target
from hipbuild.wheelhouse.store import WheelhouseFolder

_USUAL_CPUS = 4


@dataclass
class SlurmExecutor(Executor):
    """Submits one job for the build, and one for the checks on each kind of GPU."""

    spec: BuildSpec
    here: LocalExecutor | ContainerExecutor
    """Does the part that needs the network, or no compiler."""
    asked_pins: Pins
    batch: Batch
    house: WheelhouseFolder
    settings: Settings
    require_gpu: bool

    _requirements: Pinned | None = None
    _build: SlurmJob | BuildResult = field(init=False)
    """The job that builds it, or at once the result if it is published already."""
    _checks: list[SlurmJob] = field(default_factory=list)
    _refusals: list[HipbuildError] = field(default_factory=list)
    """Of the checks that could be sent only after the build."""

    @property
    def key(self) -> str:
        """The same as on this machine."""
        return self.here.key

    @property
    def pins(self) -> Pins:
        """What the fetch has found. The node keeps to it."""
        return msgspec.structs.replace(
            self.here.pins, requirements=self._requirements, is_frozen=self.asked_pins.is_frozen
        )

    def describe(self) -> Planned:
        """Say what the node would do."""
        return self.here.describe()

    def fetch(self) -> Fetched:
        """Download on this machine, since a node may have no network."""
        return self.here.fetch()

    def submit(self) -> BuildResult | None:
        """Fetch, and then submit the build and the checks that it still lacks."""
        gpus = self._options_by_gpu()  # A wrong name must be found before a job is sent.
        if not self.spec.image and self.describe().download_size:
            check_would_accept(self._common_options())  # And so must this, before a long download.
        fetched = self.here.published() or self.fetch()
        self._requirements, artifact = fetched.requirements, fetched.published
        unproven = list(self.spec.targets)
        if artifact:
            self._build = self.here.build()
            unproven = [] if self._build.errors else self._unproven(self._build.artifact)
        else:
            self.house.check_writable()
            cpus = self.settings.jobs or self.settings.slurm_cpus or _USUAL_CPUS
            job = self._job("build", self.spec)
            self._build = self._send("build", str(self.spec), job, [f"--cpus-per-task={cpus}"])
            artifact = self._build.folder.path / JobResult.FILE_NAME
        for target in unproven:
            if words := next((gpus[gpu] for gpu in gpus if may_run(target, gpu)), None):
                self._arrange_check(target, artifact, words)
        return self._build if isinstance(self._build, BuildResult) else None

    def build(self) -> BuildResult:
        """Collect the results of the jobs, which have ended."""
        built = self._build.outcome() if isinstance(self._build, SlurmJob) else self._build
        artifact = built.artifact
        if built.errors or not artifact:
            return built
        errors = [*self._refusals, *(error for job in self._checks for error in job.errors)]
        if self._checks:
            checks = self.house.checks_of(self.house.published(artifact.path.name))
            own = (check for target in self.spec.targets for check in for_target(checks, target))
            artifact = replace(artifact, checks=tuple(dict.fromkeys(own)))
        unproven = self._unproven(artifact)
        if self.require_gpu and unproven and not errors:
            name, target = artifact.path.name, unproven[0]
            message = f"{name}: --require-gpu is set, and no check ran on {target}"
            hint = f'say how to get one: slurm-gpus.{target.processor} = "--gres=gpu:1"'
            errors.append(CheckError("gpu-required", message, hint=hint))
        return replace(built, artifact=artifact, errors=errors)

    def _arrange_check(self, target: Target, artifact: Path, words: Sequence[str]) -> None:
        """Have a check run on a GPU, as soon as the artifact is there."""
        build = self._build
        if not isinstance(build, SlurmJob):
            self._send_check(target, artifact, words)
        elif clusters_for([*self.settings.slurm_args, *words]) == build.status.id.cluster:
            after = [f"--dependency=afterok:{build.status.id.number}", "--kill-on-invalid-dep=yes"]
            self._send_check(target, artifact, [*words, *after])
        else:  # On another cluster, the build's number would mean another job.
            build.followers.append(partial(self._send_check_late, target, artifact, words))

    def _send_check(self, target: Target, artifact: Path, words: Sequence[str]) -> None:
        spec = msgspec.structs.replace(self.spec, targets=(target,))
        title = f"the check of {spec.file.recipe.name} on {target}"
        job = self._job("verify", spec, artifact)
        self._checks.append(self._send(str(target), title, job, words))

    def _send_check_late(self, target: Target, artifact: Path, words: Sequence[str]) -> None:
        try:
            self._send_check(target, artifact, words)
        except (HipbuildError, OSError) as error:  # The other jobs must still be followed.
            self._refusals.append(as_hipbuild_error(error))

    def _unproven(self, artifact: Artifact | None) -> list[Target]:
        checks = artifact.checks if artifact else ()
        return [t for t in self.spec.targets if gpu_status(for_target(checks, t)) != "passed"]

    def _options_by_gpu(self) -> dict[Target, Sequence[str]]:
        by_name = self.settings.slurm_gpus
        return {gpu: by_name[name] for name in by_name for gpu in parse_targets(name)}

    def _job(self, action: Action, spec: BuildSpec, artifact: Path | None = None) -> JobFile:
        on_node = replace(self.settings, offline=True, jobs=None, runner=())
        return JobFile(
            action=action,
            spec=spec,
            settings=settings_as_table(on_node),
            options=RunOptions(require_gpu=action == "verify"),
            pins=self.pins,
            artifact=artifact,
        )

    def _send(self, purpose: str, title: str, job: JobFile, own: Sequence[str]) -> SlurmJob:
        spec = self.spec
        # The name is the same in each run that asks for the same, which finds the job again.
        pins = self._requirements.identity if self._requirements else None
        parts = [self.key, spec.targets, spec.python, pins, purpose, os.getuid()]
        digest = digest_of([*parts, ascii(self.house.root), ascii(self.batch.folder)])
        common = self._common_options()
        # Of two that clash, sbatch takes the later.
        options = [*own, *common] if job.action == "build" else [*common, *own]
        name = f"hipbuild-{spec.file.recipe.name}-{digest[:12]}"
        return self.batch.send(name, title, job, options)

    def _common_options(self) -> list[str]:
        settings = self.settings
        named = {
            "partition": settings.slurm_partition,
            "account": settings.slurm_account,
            "time": settings.slurm_time,
            "mem": settings.slurm_memory,
        }
        return [*(f"--{n}={value}" for n, value in named.items() if value), *settings.slurm_args]
