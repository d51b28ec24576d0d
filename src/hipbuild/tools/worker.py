"""The hipbuild process that runs a build or verification inside a container or a Slurm job."""

import os
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, as_hipbuild_error
from hipbuild.base.settings.load import settings_from_table
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.job_file import JobFile, JobResult
from hipbuild.builder.executors.local import LocalExecutor
from hipbuild.builder.executors.pool import executor_pool
from hipbuild.builder.plan.variables import passed_variables
from hipbuild.builder.source.chosen import ChosenSource, staged_source
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source
from hipbuild.recipe.options import choose_options
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.tools.verify import verify_one


def work(directory: Path) -> int:
    """Run the job file in `directory`, write its result there, and return the exit code."""
    job, result = JobFile.read(directory), JobResult()
    os.environ.update(job.variables)
    if job.umask is not None:
        os.umask(job.umask)
    try:
        _run_job(job, result)
    except (HipbuildError, OSError) as error:
        result.add_errors([as_hipbuild_error(error)])
    if not job.staged:  # Show the errors in the Slurm job's log.
        for failure in result.errors:
            events.note(f"error: {failure.message}")
    result.write(directory)
    return max((failure.exit_code for failure in result.errors), default=0)


def _run_job(job: JobFile, result: JobResult) -> None:
    spec, settings = job.spec, settings_from_table(job.settings)
    # Another process validated these. Repeat that here, so that secrets are redacted here too.
    choose_options(spec.file.recipe, spec.options)
    passed_variables(settings)
    if job.action == "verify":
        result.add_errors(_verify(job, settings))
        return
    source = _source_of(job, settings)
    with executor_pool([spec], settings, job.options) as pool:
        executor = pool.executor_for(spec, source, job.pins)
        if job.action in ("look", "reuse"):
            assert isinstance(executor, LocalExecutor)
            result.hip = str(executor.job.rocm.hip) if executor.job.rocm else None
            result.fetched = executor.published()
        if job.action == "fetch":
            result.fetched = executor.fetch()
        if job.action == "build" or (job.action == "reuse" and result.fetched):
            built = executor.build()
            result.artifact, result.seconds = built.artifact, built.seconds
            result.add_errors(built.errors)


def _verify(job: JobFile, settings: Settings) -> list[HipbuildError]:
    assert job.artifact
    spec, artifact = job.spec, _artifact_at(job.artifact)
    if spec.image:
        source = _source_of(job, settings)
        with executor_pool([spec], settings, job.options) as pool:
            return pool.in_container(spec, source, job.pins).verify(artifact)
    settings = spec.applied_to(settings)
    python = find_interpreter(settings.python, settings.project_dir)
    require_gpu = job.options.require_gpu
    error = verify_one(artifact, spec.targets, python, settings, require_gpu=require_gpu).error
    return [error] if error else []


def _source_of(job: JobFile, settings: Settings) -> ChosenSource:
    spec, fetch_options = job.spec, FetchOptions.of(settings, update=job.options.update)
    if job.staged:
        return staged_source(spec.file.recipe, job.staged, fetch_options)
    source = choose_source(spec.file, fetch_options, ref=spec.ref, local=spec.source)
    if job.pins.source:
        source.provider.pin_to(job.pins.source)
    return source


def _artifact_at(path: Path) -> Path:
    if path.name != JobResult.FILE_NAME:
        return path
    built = JobResult.read(path.parent).artifact
    assert built  # Slurm starts this job only after the build job has succeeded.
    return built.path
