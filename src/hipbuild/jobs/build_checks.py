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
from hipbuild.gfx import detect_targets
from hipbuild.jobs.runtimes import complete_for_loading, runtimes_for
from hipbuild.jobs.verdicts import GpuPolicy, error_for, gpu_required_error, record
from hipbuild.toolchain import Runtime, machine_runtime
from hipbuild.version import __version__
from hipbuild.wheelhouse import Manifest, Wheelhouse, filled_in, standing_results

_OF_THE_MACHINE = ("host", "rocm", "rocblas")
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
        rocm = machine_runtime(self.settings.runtime_paths)
        library = rocm.hip_library if rocm else None
        return digest_of(
            {
                "hipbuild": __version__,
                "targets": plan.targets,
                "python": plan.interpreter.abi,
                "torch": torch and (torch.version, torch.hip),
                "scripts": plan.scripts,
                "modules": sorted(filter(plan.interpreter.seems_to_have, modules)),
                "max-glibc": self.settings.max_glibc,
                "libc": os.confstr("CS_GNU_LIBC_VERSION"),
                "rocm": ascii(library.resolve()) if library else None,
                "gpus": any(os.access(device, os.W_OK) for device in _GPU_DEVICES)
                and detect_targets(),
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
        more, suite = self._with_consumer(subject, scratch, may_download=True)
        self._refuse(artifact, more)
        return checks + more, suite

    def try_out(self, suite: Suite, earlier: Sequence[Check]) -> list[Check]:
        checks = suite.own_without_gpu(earlier)
        return checks + (suite.on_gpus(earlier, self.gpu.provide_probe) if self.gpu else [])

    def of_known(self, manifest: Manifest, house: Wheelhouse) -> list[Check]:
        """The recorded results if they still hold, else new ones. It may be refused as if new."""
        plan, runs, path = self.plan, house.runs_of(manifest), house.path_of(manifest)
        torch = plan.interpreter.torch.version if plan.interpreter.torch else None
        alike = [run for run in runs if run.checked_torch == torch or not plan.scripts]
        known = standing_results(alike, plan.scripts) if alike else []
        same = [run.checks for run in runs if run.context == self.context]
        if same and runs[-1].check_scripts == plan.scripts:
            checks = filled_in(same[-1], known, plan.targets)
            if not (failures(checks) or self._wants_a_gpu(checks)):
                return checks
        with self.opened(path) as (subject, scratch):
            self._refuse(path, checks := check_contents(subject, self.settings))
            more, suite = self._with_consumer(subject, scratch, may_download=False)
            self._refuse(path, more)
            checks += more + self.try_out(suite, checks + more)
        record(house, manifest, suite, checks, self.context)
        return filled_in(checks, known, plan.targets)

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

    def _with_consumer(
        self, subject: Subject, scratch: Path, *, may_download: bool
    ) -> tuple[list[Check], Suite]:
        is_for_gpus = subject.targets or subject.is_compiled_when_run or subject.needs.of("rocm")
        runtimes = self._runtimes() if is_for_gpus else []
        while True:
            consumer = find_consumer(
                self.plan.interpreter, subject.needs, runtimes, is_builder=True
            )
            runtime = consumer.loads_under
            if may_download and self.plan.toolchain and runtime and runtime.toolchain:
                complete_for_loading(self.plan.toolchain.candidate, subject.needs)
            suite = Suite(
                subject=subject,
                consumer=consumer,
                asked=self.plan.targets,
                settings=self.settings,
                scratch=scratch,
            )
            checks = suite.with_consumer()
            if not (_refusals(checks) and runtime and runtime.is_found_unaided and runtimes[1:]):
                return checks, suite
            # This machine's ROCm may be older than the toolchain. Then the build is for others.
            runtimes.remove(runtime)

    def _refuse(self, artifact: Path, checks: Sequence[Check]) -> None:
        lead = f"{self.plan.recipe.name} is refused, and nothing was published"
        if error := error_for(_refusals(checks), lead, f"The refused file is {artifact}"):
            raise error


def _refusals(checks: Sequence[Check]) -> list[Check]:
    return [check for check in failures(checks) if check.name not in _OF_THE_MACHINE]
