"""Check a job's artifact: when it is new, and again when its recorded results no longer hold."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.records import digest_of, now
from hipbuild.builder.job import Job
from hipbuild.builder.loading import load_in_first_that_accepts
from hipbuild.builder.probe import check_on_gpus
from hipbuild.checks.artifact import BuildFacts, OpenArtifact, open_artifact
from hipbuild.checks.errors import error_for, gpu_required_error
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import Check
from hipbuild.checks.run import CheckRun
from hipbuild.checks.runner import check_by_reading, check_by_scripts
from hipbuild.gpu.targets.detection.choice import find_devices
from hipbuild.rocm.runtime.choice import environments_for_build, runtimes_for
from hipbuild.rocm.runtime.find import machine_runtime
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.rocblas import rocblas_gaps, uses_rocblas
from hipbuild.rocm.toolchain.host import glibc_version
from hipbuild.version import __version__
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.results import Verification, filled_in, merged_results
from hipbuild.wheelhouse.store import WheelhouseFolder

_GPU_DEVICES = ("/dev/kfd", "/dev/dxg")


def warn_of_gaps_in_rocblas(job: Job) -> None:
    """Say before the compile that rocBLAS has no kernels for a target."""
    if uses_rocblas(job.plan.recipe.requires.components):
        for runtime in runtimes_for(job.plan.machine.python, job.settings, job.rocm)[:1]:
            for gap in rocblas_gaps(runtime, job.plan.targets):
                events.warn(gap if runtime.is_users else f"if that ROCm is to run it: {gap}")


@contextmanager
def accepted(job: Job, path: Path, *, may_download: bool = False) -> Iterator[CheckRun]:
    """Read and load the job's artifact, and yield that run of checks. Raise if it is refused."""
    plan, python = job.plan, job.plan.machine.python
    hip = plan.machine.rocm.hip if plan.machine.rocm and plan.rocm else None
    build = BuildFacts(
        targets=plan.targets,
        hip=(hip.major, hip.minor) if hip else None,
        values=plan.values,
        runtime_paths=plan.machine.runtime_paths,
    )
    with job.settings.scratch() as scratch:
        with events.task("reading the device code back"):
            artifact = open_artifact(path, scratch)
        artifact = replace(artifact, build=build, promises=plan.recipe.verify, scripts=plan.scripts)
        options = CheckOptions.of(job.settings)
        run = CheckRun(artifact=artifact, options=options, scratch=scratch, asked=plan.targets)
        check_by_reading(run)
        if not run.refusals:
            runtimes = _runtimes_for(job, artifact)
            to_complete = job.rocm if may_download else None
            environments = environments_for_build(python, artifact.needs, runtimes, to_complete)
            run = load_in_first_that_accepts(run, environments)
        lead = f"{plan.recipe.name} is refused, and nothing was published"
        if error := error_for(run.refusals, lead, f"The refused file is {path}"):
            raise error
        yield run


def _runtimes_for(job: Job, artifact: OpenArtifact) -> list[Runtime]:
    if not (artifact.targets or artifact.is_compiled_when_run or artifact.needs.of("rocm")):
        return []
    python = job.plan.machine.python
    return runtimes_for(python, job.settings, job.rocm, after_torch=artifact.follows_torch)


def check_by_running(job: Job, run: CheckRun) -> None:
    """Run the recipe's own checks and those that need a GPU. None of them refuses a build."""
    check_by_scripts(run)
    check_on_gpus(run, job.settings, job.budget)


def recheck(job: Job, manifest: Manifest) -> list[Check]:
    """Return the recorded results of a stored artifact if they still hold, and else new ones."""
    plan, path, context = job.plan, job.house.path_of(manifest), context_of(job)
    if job.settings.memo.sha256_of(path) != manifest.sha256:
        job.house.check_intact(manifest)
    runs, torch = job.house.runs_of(manifest), plan.machine.python.torch
    torch_version = torch.version if torch else None
    alike = [run for run in runs if run.checked_torch == torch_version or not plan.scripts]
    elsewhere = merged_results(alike, plan.scripts) if alike else []
    here = [run.checks for run in runs if run.context == context]
    if here and runs[-1].check_scripts == plan.scripts:
        results = filled_in(here[-1], elsewhere, plan.targets)
        if not _is_worth_repeating(job, results):
            return results
    with accepted(job, path) as run:
        check_by_running(job, run)
    record_results(job.house, manifest, run, context)
    return filled_in(run.results, elsewhere, plan.targets)


def _is_worth_repeating(job: Job, results: Sequence[Check]) -> bool:
    if any(check.status == "failed" or check.transient for check in results):
        return True
    missing = [check.missing_module for check in results if check.missing_module]
    if any(map(job.plan.machine.python.seems_to_have, missing)):
        return True
    wants_a_gpu = job.options.require_gpu or job.settings.runner
    return bool(wants_a_gpu and gpu_required_error(results, job.plan.scripts, "it"))


def context_of(job: Job) -> str:
    """Return a hash that changes whenever a check could end otherwise than it did."""
    plan, python = job.plan, job.plan.machine.python
    modules = {module for script in plan.scripts for module in script.imports}
    rocm = machine_runtime(job.settings.runtime_paths)
    library = rocm.hip_library if rocm else None
    has_gpus = any(os.access(device, os.W_OK) for device in _GPU_DEVICES)
    return digest_of(
        {
            "hipbuild": __version__,
            "targets": plan.targets,
            "python": python.abi,
            "torch": (python.torch.version, python.torch.hip) if python.torch else None,
            "scripts": plan.scripts,
            "modules": sorted(filter(python.seems_to_have, modules)),
            "max-glibc": job.settings.max_glibc,
            "virtual-gpu": job.settings.virtual_gpu,
            "libc": glibc_version(),
            "rocm": ascii(library.resolve()) if library else None,
            "gpus": sorted({gpu.effective for gpu in find_devices()}) if has_gpus else False,
        }
    )


def record_results(
    house: WheelhouseFolder, manifest: Manifest, run: CheckRun, context: str | None = None
) -> bool:
    """Add a run's results to the artifact's records, and return whether that was allowed."""
    torch = run.environment.python.torch
    verification = Verification(
        sha256=manifest.sha256,
        checks=tuple(run.results),
        check_scripts=run.artifact.scripts,
        checked_torch=torch.version if torch else None,
        context=context,
        created=now(),
        hipbuild=__version__,
    )
    try:
        house.add_verification(manifest, verification)
    except OSError as error:  # Those who only read a shared wheelhouse may still verify.
        events.warn(f"the results are not recorded in {house.root}: {error.strerror}")
        return False
    return True
