"""Build one artifact, from its plan to its entry in the package index. Start reading here."""

from dataclasses import replace

from hipbuild.base import events
from hipbuild.builder.checking import (
    check_and_store,
    error_from_checks,
    recheck,
    warn_if_rocblas_unsupported,
)
from hipbuild.builder.job import Job
from hipbuild.builder.lookup import look_up_or_claim
from hipbuild.builder.package.artifact import package_output
from hipbuild.builder.prepare import fresh_workspace, prepare_source, set_up_steps
from hipbuild.builder.publish import publish
from hipbuild.builder.report import BuildResult
from hipbuild.builder.steps.table import run_steps
from hipbuild.checks.result import Check
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.pinned import Pinned


def build_one(job: Job) -> BuildResult:
    """Build, check and publish one artifact. Skip the build if the wheelhouse already has it."""
    with events.timing() as seconds, look_up_or_claim(job) as found:
        if found.manifest:
            manifest, results = found.manifest, recheck(job, found.manifest)
        else:
            manifest, results = _build(job, found.requirements, is_alone=found.is_claimed)

    error = error_from_checks(job, manifest, results)
    result = publish(job, manifest, results, error, cached=bool(found.manifest))
    return result if found.manifest else replace(result, seconds=seconds)


def _build(
    job: Job, requirements: Pinned | None, *, is_alone: bool
) -> tuple[Manifest, list[Check]]:
    job.wheelhouse.check_writable()
    with fresh_workspace(job, is_alone=is_alone) as workspace:
        project = prepare_source(job, workspace, requirements)

        environment = set_up_steps(job, workspace, project, requirements)
        warn_if_rocblas_unsupported(job)
        run_steps(environment)

        packaged = package_output(environment, job.source.version_in)
        return check_and_store(job, packaged, environment)
