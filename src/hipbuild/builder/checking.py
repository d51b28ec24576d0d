"""Check a job's artifact and store it, or check a stored one again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from hipbuild.base import events, files
from hipbuild.base.errors import CheckError
from hipbuild.base.records import now
from hipbuild.builder.job import Job
from hipbuild.builder.loading import load_in_first_that_accepts
from hipbuild.builder.package.manifest import manifest_for
from hipbuild.builder.probe import check_on_gpus
from hipbuild.builder.reuse import context_of, current_results, with_recorded_results
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.checks.artifact import BuildFacts, OpenArtifact, open_artifact
from hipbuild.checks.errors import error_for, gpu_required_error
from hipbuild.checks.options import CheckOptions
from hipbuild.checks.result import Check
from hipbuild.checks.runner import CheckRun, check_by_reading, check_by_scripts
from hipbuild.rocm.runtime.choice import environments_for_build, runtimes_for
from hipbuild.rocm.runtime.model import Runtime
from hipbuild.rocm.runtime.rocblas import rocblas_gaps, uses_rocblas
from hipbuild.version import __version__
from hipbuild.wheelhouse.manifest import Manifest, Packaged
from hipbuild.wheelhouse.results import Verification
from hipbuild.wheelhouse.store import WheelhouseFolder


def check_and_store(
    job: Job, made: Packaged, environment: BuildEnvironment
) -> tuple[Manifest, list[Check]]:
    """Store the artifact unless a check refuses it. Return its manifest and the checks' results."""
    with _accepted(job, made.path, may_download=True) as run:
        manifest = manifest_for(made, environment, run.artifact.needs)
        stored = job.house.add_file(made.path)
        if files.sha256_of(stored) == manifest.sha256:
            return _finish_checks(job, manifest, run), run.results

    events.warn(
        f"another build has stored other bytes as {stored.name}, under the same build "
        f"key. That file stays, and this one (sha256 {manifest.sha256[:12]}) is "
        "dropped. The project's build does not repeat, or reads something that is "
        "not in the key"
    )
    with _accepted(job, stored, may_download=True) as run:
        manifest = manifest_for(replace(made, path=stored), environment, run.artifact.needs)
        return _finish_checks(job, manifest, run), run.results


def _finish_checks(job: Job, manifest: Manifest, run: CheckRun) -> Manifest:
    """Run the remaining checks, and write the manifest even if they are interrupted."""
    context = None
    try:
        _check_by_running(job, run)
        context = context_of(job)
    finally:  # Ctrl-C in a runner's queue must not cost the build.
        results = tuple(run.results)
        ours = msgspec.structs.replace(manifest, checks=results, context=context)
        stored = job.house.add_manifest(ours)
    if (stored.checks, stored.context) != (results, context):  # Another builder's came first.
        record_results(job.house, stored, run, context)
    return stored


def warn_of_gaps_in_rocblas(job: Job) -> None:
    """Say before the compile that rocBLAS has no kernels for a target."""
    if uses_rocblas(job.plan.recipe.requires.components):
        for runtime in runtimes_for(job.plan.machine.python, job.settings, job.rocm)[:1]:
            for gap in rocblas_gaps(runtime, job.plan.targets):
                events.warn(gap if runtime.is_users else f"if that ROCm is to run it: {gap}")


@contextmanager
def _accepted(job: Job, path: Path, *, may_download: bool = False) -> Iterator[CheckRun]:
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
        if plan.recipe.verify.patterns and not artifact.binaries:
            raise _nothing_compiled_error(plan.recipe.name, path)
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


def _nothing_compiled_error(name: str, path: Path) -> CheckError:
    return CheckError(
        "check-failed",
        f"the build of {name} compiled nothing: {path} contains no compiled file",
        hint="if this version has nothing to compile, install it with pip or uv. "
        "If it should have compiled something, the log may show why that was skipped",
    )


def _runtimes_for(job: Job, artifact: OpenArtifact) -> list[Runtime]:
    if not (artifact.targets or artifact.is_compiled_when_run or artifact.needs.of("rocm")):
        return []
    python = job.plan.machine.python
    return runtimes_for(python, job.settings, job.rocm, after_torch=artifact.follows_torch)


def _check_by_running(job: Job, run: CheckRun) -> None:
    """Run the recipe's own checks and those that need a GPU. None of them refuses a build."""
    check_by_scripts(run)
    check_on_gpus(run, job.settings, job.budget)


def recheck(job: Job, manifest: Manifest) -> list[Check]:
    """Return the check results of a stored artifact. The checks run only if those are outdated."""
    results = current_results(job, manifest)
    needs_gpu = job.wants_gpu and gpu_required_error(results or (), job.plan.scripts, manifest.file)
    if results is not None and not needs_gpu:
        return results
    earlier_runs = job.house.runs_of(manifest)
    with _accepted(job, job.house.path_of(manifest)) as run:
        _check_by_running(job, run)
    record_results(job.house, manifest, run, context_of(job))
    return with_recorded_results(run.results, earlier_runs, job.plan)


def error_of_checks(job: Job, manifest: Manifest, results: Sequence[Check]) -> CheckError | None:
    """Return the error for a stored artifact that failed a check, or missed a required one."""
    error = error_for(results, f"{manifest.file} is stored, but failed a check")
    if job.options.require_gpu and not error:
        return gpu_required_error(results, job.plan.scripts, manifest.file)
    return error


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
