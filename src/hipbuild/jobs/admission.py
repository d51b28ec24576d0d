"""Run the checks of a build: when it is new, and again where a known one has no results yet."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild import events
from hipbuild.builder import Plan
from hipbuild.checks import (
    Build,
    Check,
    Subject,
    Suite,
    check_contents,
    failures,
    find_consumer,
    open_subject,
    rocblas_gaps,
    uses_rocblas,
)
from hipbuild.config import Settings
from hipbuild.jobs.verdicts import GpuPolicy, error_for, record
from hipbuild.toolchain import Runtime, complete_for_loading, runtimes_for
from hipbuild.wheelhouse import Manifest, Wheelhouse

_OF_THE_MACHINE = ("host", "rocm", "rocblas")


@dataclass(frozen=True)
class Admission:
    plan: Plan
    settings: Settings
    gpu: GpuPolicy | None
    """None for the probe's own build."""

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
        with self.settings.scratch() as scratch:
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

    def again(self, manifest: Manifest, house: Wheelhouse, context: str) -> list[Check]:
        """A published artifact may be refused as if it were new."""
        with self.opened(path := house.path_of(manifest)) as (subject, scratch):
            self._refuse(path, checks := check_contents(subject, self.settings))
            more, suite = self._with_consumer(subject, scratch, may_download=False)
            self._refuse(path, more)
            checks += more + self.try_out(suite, checks + more)
        record(house, manifest, suite, checks, context)
        return checks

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
