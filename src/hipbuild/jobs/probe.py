"""Build the probe, once for each toolchain and set of targets; and `hipbuild probe`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from hipbuild import events
from hipbuild.binaries import Needs
from hipbuild.builder import Budget, job_budget, probe_plan
from hipbuild.checks import Check
from hipbuild.config import Settings
from hipbuild.errors import CheckError, MissingError
from hipbuild.gfx import Target, names_of
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.jobs.build import BuildJob, jobs_for
from hipbuild.jobs.verdicts import error_for, gpu_required_error
from hipbuild.toolchain import Runtime
from hipbuild.wheelhouse import Wheelhouse

if TYPE_CHECKING:
    from hipbuild.checks import BuiltProbe, Gpu


@dataclass(frozen=True)
class ProbeBuilder:
    python: Interpreter
    settings: Settings
    budget: Budget | None = None

    def __call__(self, targets: Sequence[Target], runtime: Runtime, scratch: Path) -> "BuiltProbe":
        """It is built as any recipe is, into a wheelhouse of its own in the cache."""
        from hipbuild.binaries import needs_of, scan_folder, unpack_archive
        from hipbuild.checks import BuiltProbe

        rocm = str(runtime.toolchain.root) if runtime.toolchain else self.settings.rocm
        settings = replace(self.settings, rocm=rocm, max_glibc=None)
        plan = probe_plan(targets, self.python, settings)
        house = Wheelhouse.open(settings.cache_dir / "probes")
        with ExitStack() as stack, events.task(f"preparing the probe for {names_of(targets)}"):
            jobs = jobs_for([plan.source.recipe], settings)
            budget = self.budget or stack.enter_context(job_budget(jobs))
            artifact, _ = BuildJob(plan, house, settings, False, None, budget).run()
        unpack_archive(artifact.path, scratch)
        needed = needs_of(list(scan_folder(scratch))).of("rocm")
        if not runtime.library_elsewhere and (lacking := runtime.lacks(needed)):
            raise MissingError(
                "no-fitting-toolchain",
                f"the compiler at hand builds for {lacking[0]}, which {runtime} lacks",
                hint="name a ROCm of that major version, with its compiler, with --rocm",
            )
        return BuiltProbe(scratch, tuple(needed))


@dataclass(frozen=True)
class Probed:
    gpus: list["Gpu"]
    checks: list[Check]
    errors: list[CheckError]


def probe_gpus(settings: Settings, *, require_gpu: bool) -> Probed:
    from hipbuild.checks import GpuChecks, find_consumer, run_gpu_checks
    from hipbuild.toolchain import runtimes_for

    python = find_interpreter(settings.python, settings.project_dir)
    consumer = find_consumer(python, Needs(), runtimes_for(python, settings), is_builder=False)
    gpus = GpuChecks(None, consumer, ())
    with settings.scratch() as scratch:
        checks = run_gpu_checks(gpus, ProbeBuilder(python, settings), settings, scratch)
    error = error_for(checks, "the probe failed")
    if require_gpu and not error:
        error = gpu_required_error(checks, gpus.names, "the probe", every_target=True)
    return Probed(gpus.gpus, checks, [error] if error else [])
