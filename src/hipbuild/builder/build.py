"""The whole way of one build. Start reading here."""

from __future__ import annotations

from dataclasses import replace

from hipbuild.base import events
from hipbuild.builder.checking import recheck, warn_of_gaps_in_rocblas
from hipbuild.builder.job import Job
from hipbuild.builder.lookup import look_up_or_claim
from hipbuild.builder.package.artifact import package_output
from hipbuild.builder.publish import publish
from hipbuild.builder.report import BuildResult
from hipbuild.builder.steps.table import run_steps
from hipbuild.builder.storing import check_and_store


def build_one(job: Job) -> BuildResult:
    """Take one build from its plan to the index, unless the wheelhouse has it already."""
    with events.timing() as seconds, look_up_or_claim(job) as known:
        if known.manifest:
            return publish(job, known.manifest, recheck(job, known.manifest), cached=True)

        job.house.check_writable()
        with job.fresh_workspace(is_alone=known.is_claimed) as workspace:
            project = job.prepare_source(workspace, known.requirements)

            environment = job.set_up_steps(workspace, project, known.requirements)
            warn_of_gaps_in_rocblas(job)
            output = run_steps(environment)

            made = package_output(environment, output, job.source.version_in)
            manifest, results = check_and_store(job, made, environment)

    return replace(publish(job, manifest, results, cached=False), seconds=seconds)
