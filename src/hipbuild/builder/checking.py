"""Check a new artifact and store it, or recheck a stored artifact."""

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
from hipbuild.wheelhouse.store import LocalWheelhouse


def check_and_store(
    job: Job, packaged: Packaged, environment: BuildEnvironment
) -> tuple[Manifest, list[Check]]:
    """Check the artifact, store it, and return its manifest and check results.

    Raises if a blocking check fails. Stored files are never replaced: if another build has already
    stored a different file under the same name, that file is checked and used instead.
    """
    with _run_blocking_checks(job, packaged.path, may_download=True) as run:
        manifest = manifest_for(packaged, environment, run.artifact.needs)
        stored = job.wheelhouse.add_file(packaged.path)
        if files.sha256_of(stored) == manifest.sha256:
            return _finish_checks(job, manifest, run), run.results

    events.warn(
        f"another build already stored a different {stored.name} with the same build key; "
        f"keeping that file and discarding this one (sha256 {manifest.sha256[:12]}). "
        "The project's build is not reproducible, or has inputs that are not in the build key"
    )
    with _run_blocking_checks(job, stored, may_download=True) as run:
        manifest = manifest_for(replace(packaged, path=stored), environment, run.artifact.needs)
        return _finish_checks(job, manifest, run), run.results


def _finish_checks(job: Job, manifest: Manifest, run: CheckRun) -> Manifest:
    """Run the non-blocking checks, then store and return the manifest with all check results.

    The manifest is written even if the checks are interrupted.
    """
    context = None
    try:
        _run_nonblocking_checks(job, run)
        context = context_of(job)
    finally:  # Keep the build even if the user presses Ctrl-C while waiting for a runner.
        results = tuple(run.results)
        with_results = msgspec.structs.replace(manifest, checks=results, context=context)
        stored = job.wheelhouse.add_manifest(with_results)
    if (stored.checks, stored.context) != (results, context):
        # Another builder wrote the manifest first, so record these results separately.
        record_results(job.wheelhouse, stored, run, context)
    return stored


def warn_if_rocblas_unsupported(job: Job) -> None:
    """Warn, before compiling, if rocBLAS has no kernels for a target."""
    if uses_rocblas(job.plan.recipe.requires.components):
        for runtime in runtimes_for(job.plan.machine.python, job.settings, job.rocm)[:1]:
            for gap in rocblas_gaps(runtime, job.plan.targets):
                events.warn(
                    gap if runtime.is_users else f"if you run the build with this ROCm: {gap}"
                )


@contextmanager
def _run_blocking_checks(job: Job, path: Path, *, may_download: bool = False) -> Iterator[CheckRun]:
    """Run the checks that can reject an artifact, and yield the `CheckRun` with their results.

    These checks read and load the file at `path`, and need no GPU. Raises if one of them fails.
    """
    plan, python = job.plan, job.plan.machine.python
    hip = plan.machine.rocm.hip if plan.machine.rocm and plan.rocm else None
    build = BuildFacts(
        targets=plan.targets,
        hip=(hip.major, hip.minor) if hip else None,
        values=plan.values,
        runtime_paths=plan.machine.runtime_paths,
    )
    with job.settings.temporary_directory() as temp_dir:
        with events.task("reading the device code back"):
            artifact = open_artifact(path, temp_dir)
        artifact = replace(
            artifact, build=build, verify_table=plan.recipe.verify, scripts=plan.scripts
        )
        options = CheckOptions.of(job.settings)
        run = CheckRun(
            artifact=artifact, options=options, temp_dir=temp_dir, requested_gpus=plan.targets
        )
        if plan.recipe.verify.patterns and not artifact.binaries:
            raise _nothing_compiled_error(plan.recipe.name, path)
        check_by_reading(run)
        if not run.blocking_failures:
            runtimes = _runtimes_for(job, artifact)
            to_complete = job.rocm if may_download else None
            environments = environments_for_build(python, artifact.needs, runtimes, to_complete)
            run = load_in_first_that_accepts(run, environments)
        lead = f"{plan.recipe.name} failed verification, and nothing was published"
        if error := error_for(run.blocking_failures, lead, f"The rejected file is {path}"):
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


def _run_nonblocking_checks(job: Job, run: CheckRun) -> None:
    """Run the recipe's checks and the GPU checks. The artifact is stored even if they fail."""
    check_by_scripts(run)
    check_on_gpus(run, job.settings, job.budget)


def recheck(job: Job, manifest: Manifest) -> list[Check]:
    """Return a stored artifact's check results, and rerun the checks if they are outdated."""
    results = current_results(job, manifest)
    needs_gpu = job.wants_gpu and gpu_required_error(results or (), job.plan.scripts, manifest.file)
    if results is not None and not needs_gpu:
        return results
    earlier_runs = job.wheelhouse.runs_of(manifest)
    with _run_blocking_checks(job, job.wheelhouse.path_of(manifest)) as run:
        _run_nonblocking_checks(job, run)
    record_results(job.wheelhouse, manifest, run, context_of(job))
    return with_recorded_results(run.results, earlier_runs, job.plan)


def error_from_checks(job: Job, manifest: Manifest, results: Sequence[Check]) -> CheckError | None:
    """Return an error if a check failed or a required GPU check did not run, or else None."""
    error = error_for(results, f"{manifest.file} is stored, but failed a check")
    if job.options.require_gpu and not error:
        return gpu_required_error(results, job.plan.scripts, manifest.file)
    return error


def record_results(
    house: LocalWheelhouse, manifest: Manifest, run: CheckRun, context: str | None = None
) -> bool:
    """Store new check results for an artifact. Warn and return False if the write fails."""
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
    except OSError as error:  # Users with read-only access to a wheelhouse can still verify.
        events.warn(f"failed to record the results in {house.root}: {error.strerror}")
        return False
    return True
