"""Build on Slurm: download on this machine, build on a node, and check on a node with the GPU."""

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
from hipbuild.builder.report import Artifact, BuildResult, FetchResult, PlannedBuild
from hipbuild.checks.result import gpu_status
from hipbuild.gpu.targets.compatibility import may_run
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target
from hipbuild.wheelhouse.pinned import Pinned
from hipbuild.wheelhouse.results import for_target
from hipbuild.wheelhouse.store import LocalWheelhouse

_DEFAULT_CPUS = 4


@dataclass
class SlurmExecutor(Executor):
    """Submits one job for the build, and one for the checks on each kind of GPU."""

    spec: BuildSpec
    local: LocalExecutor | ContainerExecutor
    """The executor on this machine, which downloads inputs and reuses an existing artifact."""
    asked_pins: Pins
    batch: Batch
    house: LocalWheelhouse
    settings: Settings
    require_gpu: bool

    _requirements: Pinned | None = None
    _build: SlurmJob | BuildResult = field(init=False)
    """The build job, or the result if the artifact was already published."""
    _checks: list[SlurmJob] = field(default_factory=list)
    _submission_errors: list[HipbuildError] = field(default_factory=list)
    """Errors from submitting GPU check jobs after the build job had finished."""

    @property
    def key(self) -> str:
        """A hash of the build's inputs, used to detect duplicate builds in a run."""
        return self.local.key

    @property
    def pins(self) -> Pins:
        """The source, image and build requirements that were fetched, which the node must use."""
        return msgspec.structs.replace(
            self.local.pins, requirements=self._requirements, is_frozen=self.asked_pins.is_frozen
        )

    def describe(self) -> PlannedBuild:
        """Describe what the build would do, for a dry run."""
        return self.local.describe()

    def fetch(self) -> FetchResult:
        """Download the build's inputs on this machine, since a compute node may have no network."""
        return self.local.fetch()

    def submit(self) -> BuildResult | None:
        """Download the build's inputs, then submit the build job and the GPU check jobs.

        If the artifact already exists, its result is returned, and jobs are submitted only for GPUs
        on which it has not passed yet.
        """
        # Report invalid settings before a job is submitted, and before a long download.
        gpus = self._options_by_gpu()
        if not self.spec.image and self.describe().download_size:
            check_would_accept(self._common_options())
        fetched = self.local.published() or self.fetch()
        self._requirements = fetched.requirements
        artifact = fetched.published
        unverified = list(self.spec.targets)
        if artifact:
            self._build = self.local.build()
            failed = bool(self._build.errors)
            unverified = [] if failed else self._unverified_targets(self._build.artifact)
        else:
            self.house.check_writable()
            cpus = self.settings.jobs or self.settings.slurm_cpus or _DEFAULT_CPUS
            job = self._job("build", self.spec)
            self._build = self._send("build", str(self.spec), job, [f"--cpus-per-task={cpus}"])
            artifact = self._build.directory.path / JobResult.FILE_NAME
        for target in unverified:
            if gpu_options := next((gpus[gpu] for gpu in gpus if may_run(target, gpu)), None):
                self._schedule_check(target, artifact, gpu_options)
        return self._build if isinstance(self._build, BuildResult) else None

    def build(self) -> BuildResult:
        """Combine the results of the build job and the GPU check jobs, after they have ended."""
        built = self._build.outcome() if isinstance(self._build, SlurmJob) else self._build
        artifact = built.artifact
        if built.errors or not artifact:
            return built
        errors = list(self._submission_errors)
        errors += (error for job in self._checks for error in job.errors)
        if self._checks:
            checks = self.house.checks_of(self.house.published(artifact.path.name))
            relevant = (c for target in self.spec.targets for c in for_target(checks, target))
            artifact = replace(artifact, checks=tuple(dict.fromkeys(relevant)))
        unverified = self._unverified_targets(artifact)
        if self.require_gpu and unverified and not errors:
            name, target = artifact.path.name, unverified[0]
            message = f"{name}: --require-gpu is set, but no check ran on {target}"
            example = f'slurm-gpus.{target.processor} = "--gres=gpu:1"'
            hint = f"set the sbatch options that request this GPU, for example {example}"
            errors.append(CheckError("gpu-required", message, hint=hint))
        return replace(built, artifact=artifact, errors=errors)

    def _schedule_check(self, target: Target, artifact: Path, gpu_options: Sequence[str]) -> None:
        """Schedule a check on a GPU, to run as soon as the artifact has been built."""
        build = self._build
        if not isinstance(build, SlurmJob):
            self._send_check(target, artifact, gpu_options)
        elif clusters_for([*self.settings.slurm_args, *gpu_options]) == build.status.id.cluster:
            after = [f"--dependency=afterok:{build.status.id.number}", "--kill-on-invalid-dep=yes"]
            self._send_check(target, artifact, [*gpu_options, *after])
        else:  # On another cluster, the build's job number would refer to a different job.
            build.on_success.append(partial(self._send_check_late, target, artifact, gpu_options))

    def _send_check(self, target: Target, artifact: Path, gpu_options: Sequence[str]) -> None:
        spec = msgspec.structs.replace(self.spec, targets=(target,))
        title = f"the check of {spec.file.recipe.name} on {target}"
        job = self._job("verify", spec, artifact)
        self._checks.append(self._send(str(target), title, job, gpu_options))

    def _send_check_late(self, target: Target, artifact: Path, gpu_options: Sequence[str]) -> None:
        try:
            self._send_check(target, artifact, gpu_options)
        except (HipbuildError, OSError) as error:  # The other jobs must still be monitored.
            self._submission_errors.append(as_hipbuild_error(error))

    def _unverified_targets(self, artifact: Artifact | None) -> list[Target]:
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

    def _send(self, purpose: str, title: str, job: JobFile, specific: Sequence[str]) -> SlurmJob:
        spec = self.spec
        # The same request always gets the same name, so a later run can find the job again.
        pins = self._requirements.identity if self._requirements else None
        parts = [self.key, spec.targets, spec.python, pins, purpose, os.getuid()]
        digest = digest_of([*parts, ascii(self.house.root), ascii(self.batch.directory)])
        common = self._common_options()
        # If two options conflict, sbatch uses the later one.
        options = [*specific, *common] if job.action == "build" else [*common, *specific]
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
