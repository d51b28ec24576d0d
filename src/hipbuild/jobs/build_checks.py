"""The checks of a build: when it is new, and again where a known one has no results yet."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hipbuild import events, files
from hipbuild.builder import Plan
from hipbuild.checks import (
    Build,
    Check,
    Subject,
    Suite,
    check_contents,
    failures,
    find_consumer,
    gpu_check_names,
    open_subject,
    rocblas_gaps,
    unproven,
    uses_rocblas,
)
from hipbuild.config import Settings
from hipbuild.documents import digest_of
from hipbuild.errors import CheckError
from hipbuild.jobs.runtimes import complete_for_loading, runtimes_for
from hipbuild.jobs.verdicts import GpuPolicy, error_for, gpu_required_error, record
from hipbuild.toolchain import Runtime
from hipbuild.version import __version__
from hipbuild.wheelhouse import Manifest, Verification, Wheelhouse, filled_in

# The others judge this machine, or withdraw the artifact for one target.
_REFUSING = ("torch", "libraries", "load")
_GPU_DEVICES = ("/dev/kfd", "/dev/dxg")


@dataclass(frozen=True)
class BuildChecks:
    plan: Plan
    settings: Settings
    gpu: GpuPolicy | None
    """None for the probe's own build."""

    @cached_property
    def context(self) -> str:
        """Changes when a check could end otherwise than it did."""
        plan, torch = self.plan, self.plan.interpreter.torch
        modules = {module for script in plan.scripts for module in script.imports}
        return digest_of(
            {
                "hipbuild": __version__,
                "targets": plan.targets,
                "python": plan.interpreter.abi,
                "torch": torch and (torch.version, torch.hip),
                "scripts": plan.scripts,
                "modules": sorted(filter(plan.interpreter.seems_to_have, modules)),
                "max-glibc": self.settings.max_glibc,
                "gpu": any(os.access(device, os.W_OK) for device in _GPU_DEVICES),
            }
        )

    def warn_ahead(self) -> None:
        if uses_rocblas(self.plan.recipe.requires.components):
            for runtime in self._runtimes()[:1]:
                for gap in rocblas_gaps(runtime, self.plan.targets):
                    unless = "" if runtime.is_consumers else "if that ROCm is to run it: "
                    events.warn(f"{unless}{gap}")

    @contextmanager
    def opened(self, artifact: Path) -> Iterator[tuple[Subject, Path]]:
        plan = self.plan
        hip = plan.toolchain.candidate.hip if plan.toolchain and plan.rocm else None
        build = Build(
            targets=plan.targets,
            hip=(hip.major, hip.minor) if hip else None,
            values=plan.values,
            runtime_paths=plan.runtime_paths,
        )
        with files.scratch_in(self.settings.scratch_dir) as scratch:
            with events.task("reading the device code back"):
                subject = open_subject(artifact, scratch)
            yield (
                replace(subject, build=build, promises=plan.recipe.verify, scripts=plan.scripts),
                scratch,
            )

    def admit(self, artifact: Path, subject: Subject, scratch: Path) -> tuple[list[Check], Suite]:
        """The checks that a new artifact must pass to be stored at all."""
        self._refuse(artifact, checks := check_contents(subject, self.settings))
        toolchain = self.plan.toolchain
        suite = self._suite(subject, scratch)
        if toolchain and (runtime := suite.consumer.loads_under) and runtime.toolchain:
            complete_for_loading(toolchain.candidate, subject.needs)
        checks += suite.with_consumer()
        self._refuse(artifact, [check for check in checks if check.name in _REFUSING])
        return checks, suite

    def try_out(self, suite: Suite, earlier: Sequence[Check]) -> list[Check]:
        checks = suite.own_without_gpu(earlier)
        return checks + (suite.on_gpus(earlier, self.gpu.provide_probe) if self.gpu else [])

    def of_known(self, manifest: Manifest, house: Wheelhouse) -> list[Check]:
        """The recorded results if they still hold, else new ones."""
        runs: list[Manifest | Verification] = [manifest, *house.verifications(manifest)]
        known, targets = house.checks_of(manifest), self.plan.targets
        if same := [run.checks for run in runs if run.context == self.context]:
            checks = filled_in(same[-1], known, targets)
            if not (failures(checks) or self._wants_a_gpu(checks)):
                return checks
        with self.opened(house.path_of(manifest)) as (subject, scratch):
            suite = self._suite(subject, scratch)
            checks = check_contents(subject, self.settings) + suite.with_consumer()
            checks += self.try_out(suite, checks)
        record(house, manifest, checks, self.context)
        return filled_in(checks, known, targets)

    def errors(self, checks: Sequence[Check], file_name: str) -> list[CheckError]:
        errors = [error_for(checks, f"{file_name} is stored, but failed a check")]
        if self.gpu and self.gpu.is_required and not failures(checks):
            errors.append(gpu_required_error(checks, self._gpu_names, file_name, every_target=True))
        return list(filter(None, errors))

    @property
    def _gpu_names(self) -> list[str]:
        return gpu_check_names(self.plan.scripts, has_code=bool(self.plan.rocm))

    def _wants_a_gpu(self, checks: Sequence[Check]) -> bool:
        is_asked = self.gpu and (self.gpu.is_required or self.settings.runner)
        return bool(is_asked and unproven(checks, self._gpu_names, every_target=True))

    def _runtimes(self) -> list[Runtime]:
        built_with = self.plan.toolchain.candidate if self.plan.toolchain else None
        return runtimes_for(self.plan.interpreter, self.settings, built_with)

    def _suite(self, subject: Subject, scratch: Path) -> Suite:
        is_for_gpus = subject.targets or subject.is_compiled_when_run or subject.needs.of("rocm")
        runtimes = self._runtimes() if is_for_gpus else []
        consumer = find_consumer(self.plan.interpreter, subject.needs, runtimes, is_builder=True)
        return Suite(
            subject=subject,
            consumer=consumer,
            asked=self.plan.targets,
            settings=self.settings,
            scratch=scratch,
        )

    def _refuse(self, artifact: Path, checks: Sequence[Check]) -> None:
        lead = f"{self.plan.recipe.name} is refused, and nothing was published"
        if error := error_for(checks, lead, f"The refused file is {artifact}"):
            raise error
