"""Build the probe, once for each toolchain and set of targets; and `hipbuild probe`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from hipbuild import checks
from hipbuild.base import events
from hipbuild.base.errors import CheckError, MissingError
from hipbuild.checks.result import Check
from hipbuild.gfx.target import Target, names_of
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.pipeline.build import build_one
from hipbuild.pipeline.job import Job
from hipbuild.plan.examine import plan_build
from hipbuild.plan.spec import BuildSpec
from hipbuild.recipe.lookup import load_recipe
from hipbuild.runtime.choice import choose_environment, runtimes_for
from hipbuild.runtime.model import Runtime
from hipbuild.settings.model import Settings
from hipbuild.source.provider import FetchOptions
from hipbuild.source.select import choose_source
from hipbuild.steps.budget import Budget, job_budget
from hipbuild.wheelhouse.store import WheelhouseFolder

_RECIPE = "hip-probe"


def probe_job(
    targets: Sequence[Target], python: Interpreter, settings: Settings, budget: Budget
) -> Job:
    """Return the job that builds the probe, as any recipe is built, into the cache."""
    spec = BuildSpec(file=load_recipe(_RECIPE), targets=tuple(targets), options={})
    source = choose_source(spec.file, FetchOptions(settings), ref=None, local=None)
    plan, toolchain = plan_build(spec, source, python, settings)
    house = WheelhouseFolder.open(settings.cache_dir / "probes")
    return Job(
        plan=plan, source=source, toolchain=toolchain, house=house, settings=settings, budget=budget
    )


@dataclass(frozen=True)
class ProbeBuilder:
    """Provides the probe to the checks on a GPU."""

    python: Interpreter
    settings: Settings
    budget: Budget | None = None

    def __call__(
        self, targets: Sequence[Target], runtime: Runtime, folder: Path
    ) -> checks.BuiltProbe:
        """Build the probe for these targets and this runtime, and unpack it into `folder`."""
        rocm = str(runtime.toolchain.root) if runtime.toolchain else self.settings.rocm
        settings = replace(self.settings, rocm=rocm, max_glibc=None)
        with ExitStack() as stack, events.task(f"preparing the probe for {names_of(targets)}"):
            recipes = [load_recipe(_RECIPE).recipe]
            budget = self.budget or stack.enter_context(job_budget(recipes, settings.jobs))
            artifact = build_one(probe_job(targets, self.python, settings, budget)).artifact
        assert artifact
        probe = checks.open_artifact(artifact.path, folder)
        needed = probe.needs.of("rocm")
        lacking = [] if runtime.library_elsewhere else runtime.lacks(needed)
        if lacking:
            raise MissingError(
                "no-fitting-toolchain",
                f"the compiler at hand builds for {lacking[0]}, which {runtime} lacks",
                hint="name a ROCm of that major version, with its compiler, with --rocm",
            )
        return checks.BuiltProbe(probe.root, tuple(needed))


def probe_gpus(
    settings: Settings, *, require_gpu: bool
) -> tuple[list[checks.Gpu], list[Check], CheckError | None]:
    """Run the probe on this machine's GPUs. Return them, the results, and the error if any."""
    python = find_interpreter(settings.python, settings.project_dir)
    runtimes = runtimes_for(python, settings)
    with settings.scratch() as scratch:
        nothing = checks.OpenArtifact(root=scratch, binaries=())
        run = checks.CheckRun(
            artifact=nothing, options=checks.CheckOptions.of(settings), scratch=scratch
        )
        run.environment = choose_environment(python, nothing.needs, runtimes, is_builder=False)
        on_gpus = checks.GpuRun(run, ProbeBuilder(python, settings))
        results = on_gpus.run_checks()
    error = checks.error_for(results, "the probe failed")
    if require_gpu and not error:
        error = checks.gpu_required_error(results, (), "the probe")
    return on_gpus.gpus, results, error
