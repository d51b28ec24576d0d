"""All checks of one artifact, in their order."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from hipbuild import events
from hipbuild.binaries import SPIRV
from hipbuild.checks.consumer import Consumer
from hipbuild.checks.device_code import check_promised_code, check_runs_on, check_targets
from hipbuild.checks.floors import check_host, check_max_glibc, check_rocm
from hipbuild.checks.gpu import GpuChecks
from hipbuild.checks.importing import Importing, check_init_functions, import_check_name
from hipbuild.checks.kernels import check_kernels
from hipbuild.checks.loading import Loading
from hipbuild.checks.machine import LostMachineError, Machine, connect
from hipbuild.checks.modules import find_modules
from hipbuild.checks.own import OwnChecks
from hipbuild.checks.probe import ProvideProbe
from hipbuild.checks.result import Check, failures, guarded
from hipbuild.checks.rocblas import check_rocblas, uses_rocblas
from hipbuild.checks.runpath import check_runpath
from hipbuild.checks.subject import Subject
from hipbuild.checks.torch_fit import check_torch
from hipbuild.checks.wheel_format import check_wheel
from hipbuild.config import Settings
from hipbuild.gfx import Target, may_run, parse_targets, sibling_of
from hipbuild.recipe import expand

Checkers = dict[str, Callable[[], Check | None]]


def check_contents(subject: Subject, settings: Settings) -> list[Check]:
    """What can be told by reading the artifact alone."""
    binaries, build, promises, wheel = (
        subject.in_use,
        subject.build,
        subject.promises,
        subject.wheel,
    )
    if build and promises:
        patterns = [expand(template, build.values) for template in promises.patterns]
    else:
        patterns = [] if promises and not promises.patterns else ["*"]
    extra = parse_targets(promises.extra_targets if promises else ())
    paths = build.runtime_paths if build else settings.runtime_paths
    checkers: Checkers = {
        "device-code": lambda: check_promised_code(binaries, patterns),
        "targets": lambda: check_targets(binaries, build.targets if build else (), extra),
        "kernels": lambda: check_kernels(subject),
        "runpath": lambda: check_runpath(binaries, paths, allow_usual=not build),
        "wheel": lambda: check_wheel(wheel, binaries) if wheel else None,
        import_check_name(subject): lambda: check_init_functions(subject, find_modules(subject)),
        "max-glibc": lambda: check_max_glibc(subject.needs, settings.max_glibc),
    }
    return _run(checkers)


@dataclass(frozen=True, kw_only=True)
class Suite:
    """The checks that need more than the artifact."""

    subject: Subject
    consumer: Consumer
    asked: Sequence[Target]
    """The GPUs that it is to run on. Empty for all that it has code for."""
    settings: Settings
    scratch: Path

    def with_consumer(self) -> list[Check]:
        """Hold the artifact against the consumer, load it, and import its modules."""
        subject, consumer = self.subject, self.consumer
        with events.task("loading the artifact"), self._connect() as machine:
            loading = Loading(subject, consumer, machine)
            checks = _run(
                {
                    "runs-on": self._check_runs_on,
                    "torch": lambda: None if subject.is_program else check_torch(subject, consumer),
                    "host": lambda: check_host(subject, machine),
                    "rocm": lambda: check_rocm(subject.needs, consumer),
                    "rocblas": self._check_rocblas,
                    "libraries": loading.check_libraries,
                }
            )
            libraries = checks[-1]
            if libraries.status == "passed":
                checks += guarded("load", loading.check_load)
            else:
                reason = "it must first pass `libraries`" if subject.linked else libraries.detail
                checks.append(Check("load", "not-run", reason))
            name = import_check_name(subject)
            return checks + guarded(name, lambda: _check_import(loading, checks))

    def own_without_gpu(self, earlier: Sequence[Check]) -> list[Check]:
        """Run those of the recipe's checks that need no GPU."""
        checks, obstacle = [], _misfit(earlier) or _not_loadable(self.subject, earlier)
        for script in (script for script in self.subject.scripts if script.runs != "per-gpu"):
            targets = [None] if script.runs == "once" else self._targets()
            if reason := obstacle or (None if targets else "name a target with --arch"):
                checks.append(Check(script.name, "not-run", reason))
                continue
            with events.task(f"checking {script.name}"), self._connect() as machine:
                own = OwnChecks(self.subject, self.consumer, machine)
                checks += [own.run(script, target, {}) for target in targets]
        return checks

    def gpu_checks(self) -> GpuChecks:
        return GpuChecks(self.subject, self.consumer, self._targets())

    def on_gpus(self, earlier: Sequence[Check], provide_probe: ProvideProbe) -> list[Check]:
        gpus = self.gpu_checks()
        if not (self.subject.targets or self.subject.is_compiled_when_run):
            return gpus.not_run("there is no device code to run")
        if self.subject.targets and not gpus.targets:
            return gpus.not_run("there is no code for the GPUs that were asked for")
        if reason := _misfit(earlier):
            return gpus.not_run(reason)
        return run_gpu_checks(gpus, provide_probe, self.settings, self.scratch)

    def _connect(self) -> AbstractContextManager[Machine]:
        python = self.consumer.python.executable
        return connect(python, self.scratch, seconds=self.settings.check_timeout)

    def _targets(self) -> list[Target]:
        """The artifact's own that the GPUs which were asked for would use."""
        if not (held := sorted(self.subject.targets)):
            return list(self.asked)
        siblings = [sibling.target for sibling in map(sibling_of, self.asked) if sibling]
        for gpus in (self.asked, siblings):
            if fitting := [code for code in held if any(may_run(code, gpu) for gpu in gpus)]:
                return fitting
        return held if not self.asked or SPIRV in held else []

    def _check_runs_on(self) -> Check | None:
        applies = (
            self.asked and not self.consumer.is_builder and not self.subject.is_compiled_when_run
        )
        return check_runs_on(self.subject.in_use, self.asked) if applies else None

    def _check_rocblas(self) -> Check | None:
        if not uses_rocblas(self.subject.needs.libraries):
            return None
        runtime = self.consumer.rocm or self.consumer.loads_under
        return check_rocblas(runtime, self.asked or self.subject.targets)


def run_gpu_checks(
    gpus: GpuChecks, provide_probe: ProvideProbe, settings: Settings, scratch: Path
) -> list[Check]:
    python, seconds = gpus.consumer.python.executable, settings.check_timeout
    try:
        with connect(python, scratch, seconds=seconds, runner=settings.runner) as machine:
            if settings.runner:
                gpus.prefer_rocm_of(machine, settings.runtime_paths)
            return gpus.run(machine, provide_probe)
    except LostMachineError as error:
        return gpus.broken_off(f"{error.message}; {error.hint}")


def _check_import(loading: Loading, earlier: Sequence[Check]) -> Check | None:
    subject = loading.subject
    modules = find_modules(subject)
    if not modules or any(module.fault for module in modules):
        return None  # `check_contents` has reported the fault.
    obstacle = _misfit(earlier) or _not_loadable(subject, earlier)
    return Importing(loading).check(modules, obstacle)


def _not_loadable(subject: Subject, earlier: Sequence[Check]) -> str | None:
    libraries = next(check for check in earlier if check.name == "libraries")
    load = next(check for check in earlier if check.name == "load")
    if subject.linked and (
        libraries.status != "passed" or load.status == "failed" or load.transient
    ):
        return "the artifact does not load here"
    return None


def _misfit(earlier: Sequence[Check]) -> str | None:
    """With the wrong torch, anything could fail, and it would be no fault of the artifact."""
    unfit = any(check.name == "torch" for check in failures(earlier))
    return "it does not fit this torch" if unfit else None


def _run(checkers: Checkers) -> list[Check]:
    return [check for name, checker in checkers.items() for check in guarded(name, checker)]
