"""Run the GPU checks, and build the probe: a known-good wheel that tests the GPU itself."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import CheckError, HipbuildError
from hipbuild.base.settings.model import Settings
from hipbuild.builder.job import Job
from hipbuild.builder.package.artifact import package_output
from hipbuild.builder.plan.examine import plan_build
from hipbuild.builder.plan.spec import BuildSpec
from hipbuild.builder.prepare import fresh_workspace, prepare_source, set_up_steps
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source
from hipbuild.builder.steps.budget import Budget, job_budget
from hipbuild.builder.steps.table import run_steps
from hipbuild.checks.artifact import OpenArtifact, open_artifact
from hipbuild.checks.errors import error_for, gpu_required_error
from hipbuild.checks.gpu.discovery import Gpu
from hipbuild.checks.gpu.node import GpuNode, GpuUnavailableError, connect_to_gpus, not_run_on_gpus
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import Check, has_failed
from hipbuild.checks.runner import CheckRun
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.recipe.lookup import load_recipe
from hipbuild.rocm.interpreter import Interpreter, find_interpreter
from hipbuild.rocm.runtime.choice import choose_environment, runtimes_for
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.stubs import components_for, install_full_runtime
from hipbuild.wheelhouse.store import LocalWheelhouse

_RECIPE = "hip-probe"


def check_on_gpus(run: CheckRun, settings: Settings, budget: Budget | None = None) -> None:
    """Check the artifact on each compatible GPU, and add the results to `run`."""
    if reason := _reason_to_skip_gpus(run):
        run.results += not_run_on_gpus(run.artifact, reason)
    else:
        run.results += _run_on_gpus(run, settings, budget)[0]


def _reason_to_skip_gpus(run: CheckRun) -> str | None:
    artifact = run.artifact
    if not (artifact.targets or artifact.is_compiled_when_run):
        return "there is no device code to run"
    if artifact.targets and not run.targets:
        return "there is no device code for the requested GPUs"
    return "it is not compatible with this torch" if has_failed("torch", run.results) else None


def probe_gpus(
    settings: Settings, *, require_gpu: bool
) -> tuple[list[Gpu], list[Check], CheckError | None]:
    """Test this machine's GPUs with the probe wheel. Return the GPUs, results and any error."""
    python = find_interpreter(settings.python, settings.project_dir)
    runtimes = runtimes_for(python, settings)
    with settings.temporary_directory() as temp_dir:
        empty = OpenArtifact(root=temp_dir, binaries=())
        run = CheckRun(artifact=empty, options=CheckOptions.of(settings), temp_dir=temp_dir)
        run.environment = choose_environment(python, empty.needs, runtimes, is_builder=False)
        results, gpus = _run_on_gpus(run, settings, None)
    error = error_for(results, "the probe failed")
    if require_gpu and not error:
        error = gpu_required_error(results, (), "the probe")
    return gpus, results, error


def _run_on_gpus(
    run: CheckRun, settings: Settings, budget: Budget | None
) -> tuple[list[Check], list[Gpu]]:
    # The probe is built after connecting, because its targets and runtime depend on that machine.
    try:
        with connect_to_gpus(run) as node:
            runtime = _complete_runtime(node)
            probe = _unpacked_probe(node, runtime, settings, budget)
            return node.run_checks(runtime, probe)
    except GpuUnavailableError as error:
        return error.results_for(run.artifact), []


def _complete_runtime(node: GpuNode) -> Runtime:
    """Return a GPU machine's ROCm runtime, after installing any libraries that were left out."""
    needs = node.loading.artifact.needs
    runtime = install_full_runtime(node.loading.environment, needs).loads_under
    assert runtime
    if runtime.provider and not runtime.provider.can_run(components_for(needs, runtime.provider)):
        reason = f"{runtime} is missing libraries needed on a GPU; run `hipbuild fetch`"
        raise GpuUnavailableError(reason)
    return runtime


def _unpacked_probe(
    node: GpuNode, runtime: Runtime, settings: Settings, budget: Budget | None
) -> OpenArtifact:
    rocm = str(runtime.toolchain.root) if runtime.toolchain else settings.rocm
    settings = replace(settings, rocm=rocm, max_glibc=None)
    targets = sorted({Target(seat.gpu.processor) for seat in node.assignments})
    python = node.loading.environment.python
    try:
        with (
            ExitStack() as stack,
            events.task(f"preparing the probe for {format_targets(targets)}"),
        ):
            recipes = [load_recipe(_RECIPE).recipe]
            budget = budget or stack.enter_context(job_budget(recipes, settings.jobs))
            wheel = _cached_wheel(probe_job(targets, python, settings, budget))
        probe = open_artifact(wheel, node.loading.machine.new_directory())
    except HipbuildError as error:
        reason = f"failed to build the probe: {error.message}; {error.hint}"
        raise GpuUnavailableError(reason) from error
    missing = [] if runtime.library_elsewhere else runtime.missing(probe.needs.of("rocm"))
    if missing:
        raise GpuUnavailableError(
            f"failed to build the probe: the compiler links {missing[0]}, which {runtime} does "
            "not have; use --rocm to specify a ROCm with a compiler of the same major version"
        )
    return probe


def probe_job(
    targets: Sequence[Target], python: Interpreter, settings: Settings, budget: Budget
) -> Job:
    """Return a job that builds the probe, a known-good wheel that tests whether a GPU works."""
    spec = BuildSpec(file=load_recipe(_RECIPE), targets=tuple(targets), options={})
    source = choose_source(spec.file, FetchOptions.of(settings), ref=None, local=None)
    plan, toolchain = plan_build(spec, source, python, settings)
    house = LocalWheelhouse.open(settings.cache_dir / "probes")
    return Job(
        plan=plan,
        source=source,
        toolchain=toolchain,
        wheelhouse=house,
        settings=settings,
        budget=budget,
    )


def _cached_wheel(job: Job) -> Path:
    """Return the path of the probe wheel in the cache, building the wheel if necessary.

    The wheel is not checked or published, since its self-test runs on the GPU anyway.
    """
    name = f"hip_probe-{job.plan.request_key[:16]}-{job.plan.machine.python.abi}.whl"
    wheel = job.wheelhouse.root / "files" / _RECIPE / name
    if wheel.exists():
        return wheel
    with files.locked(job.wheelhouse.root / ".lock", "the probe"):
        if not wheel.exists():
            with fresh_workspace(job, is_alone=False) as workspace:
                project = prepare_source(job, workspace, None)
                environment = set_up_steps(job, workspace, project, None)
                run_steps(environment)
                packaged = package_output(environment, job.source.version_in)
                files.write_atomically(wheel, packaged.path.read_bytes())
    return wheel
