"""Check a new artifact, and store it in the wheelhouse with its manifest."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from hipbuild.base import events, files
from hipbuild.builder.checking import accepted, check_by_running, context_of, record_results
from hipbuild.builder.job import Job
from hipbuild.builder.package.manifest import manifest_for
from hipbuild.builder.steps.environment import BuildEnvironment
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.result import Check
from hipbuild.checks.run import CheckRun
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.packaged import Packaged


def check_and_store(
    job: Job, made: Packaged, environment: BuildEnvironment
) -> tuple[Manifest, list[Check]]:
    """Store the artifact unless a check refuses it. Return its manifest and the checks' results."""
    with accepted(job, made.path, may_download=True) as run:
        manifest = _manifest_for(made, environment, run.artifact)
        stored = job.house.add_file(made.path, made.name)
        if files.sha256_of(stored) == manifest.sha256:
            return _finish_checks(job, manifest, run), run.results

    events.warn(
        f"another build has stored other bytes as {stored.name}, under the same build "
        f"key. That file stays, and this one (sha256 {manifest.sha256[:12]}) is "
        "dropped. The project's build does not repeat, or reads something that is "
        "not in the key"
    )
    with accepted(job, stored, may_download=True) as run:
        manifest = _manifest_for(replace(made, path=stored), environment, run.artifact)
        return _finish_checks(job, manifest, run), run.results


def _finish_checks(job: Job, manifest: Manifest, run: CheckRun) -> Manifest:
    """Run the remaining checks, and write the manifest even if they are interrupted."""
    context = None
    try:
        check_by_running(job, run)
        context = context_of(job)
    finally:  # Ctrl-C in a runner's queue must not cost the build.
        results = tuple(run.results)
        ours = msgspec.structs.replace(manifest, checks=results, context=context)
        stored = job.house.add_manifest(ours)
    if (stored.checks, stored.context) != (results, context):  # Another builder's came first.
        record_results(job.house, stored, run, context)
    return stored


def _manifest_for(
    made: Packaged, environment: BuildEnvironment, artifact: OpenArtifact
) -> Manifest:
    requirements = environment.output.requirements
    manifest = manifest_for(made, environment.plan, requirements, artifact.needs)
    return msgspec.structs.replace(manifest, had_network=environment.reaches_network)
