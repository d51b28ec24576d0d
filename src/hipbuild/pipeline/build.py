"""The whole way of one build. Start reading here."""

from __future__ import annotations

from dataclasses import replace

from hipbuild import checks, package, steps
from hipbuild.base import events
from hipbuild.package.packaged import Packaged
from hipbuild.pipeline.checking import (
    check_run_for,
    recheck,
    refuse_unless_sound,
    warn_of_gaps_in_rocblas,
)
from hipbuild.pipeline.job import Job
from hipbuild.pipeline.lookup import look_up_or_claim
from hipbuild.pipeline.publish import manifest_for, publish, store_file, store_manifest
from hipbuild.pipeline.report import BuildResult
from hipbuild.wheelhouse.manifest import Manifest


def build_one(job: Job) -> BuildResult:
    """Take one build from its plan to the index, unless the wheelhouse has it already."""
    with events.timing() as seconds, look_up_or_claim(job) as known:
        if known.manifest:
            return publish(job, known.manifest, recheck(job, known.manifest), cached=True)

        with job.fresh_workspace(is_alone=known.is_claimed) as workspace:
            project = job.prepare_source(workspace, known.requirements)

            environment = job.set_up_steps(workspace, project, known.requirements)
            warn_of_gaps_in_rocblas(job)
            output = steps.run_steps(environment)

            made = package.package_output(environment, output, job.source.version_in)
            manifest = _check_and_store(job, made, environment)

    # A manifest without a context is that of another builder, who did not finish the checks.
    results = manifest.checks if manifest.context else recheck(job, manifest)
    return replace(publish(job, manifest, results, cached=False), seconds=seconds)


def _check_and_store(job: Job, made: Packaged, environment: steps.BuildEnvironment) -> Manifest:
    with check_run_for(job, made.path, may_download=True) as run:
        checks.run_checks(run, checks.BEFORE_STORING)
        refuse_unless_sound(job, run, made.path)

        manifest = manifest_for(made, environment, run)
        if earlier := store_file(job, made, manifest):  # Another builder's file stays.
            return _check_and_store(job, replace(made, path=earlier), environment)

        try:
            checks.run_checks(run, checks.AFTER_STORING)
        finally:  # Ctrl-C in a runner's queue must not cost the build.
            manifest = store_manifest(job, manifest, run)
    return manifest
