"""Store a job's artifact in the wheelhouse, and list it in its indexes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import msgspec

from hipbuild import checks, steps, wheelhouse
from hipbuild.base import events, files
from hipbuild.base.errors import CheckError
from hipbuild.checks.result import Check, failures
from hipbuild.package.packaged import Packaged
from hipbuild.pipeline.checking import context_of
from hipbuild.pipeline.job import Job
from hipbuild.pipeline.report import Artifact, BuildResult
from hipbuild.wheelhouse.index import hold, withdrawn_error
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.status import indexes_for


def manifest_for(
    made: Packaged, environment: steps.BuildEnvironment, run: checks.CheckRun
) -> Manifest:
    """Return the manifest of a new artifact, as yet without results."""
    requirements, needs = environment.output.requirements, run.artifact.needs
    manifest = wheelhouse.manifest_for(made, environment.plan, requirements, needs)
    return msgspec.structs.replace(manifest, had_network=environment.reaches_network)


def store_file(job: Job, made: Packaged, manifest: Manifest) -> Path | None:
    """Copy the artifact into the wheelhouse. If other bytes have its name, return that file."""
    stored = job.house.add_file(made.path, made.name)
    if files.sha256_of(stored) == manifest.sha256:
        return None
    events.warn(
        f"another build has stored other bytes as {stored.name}, under the same build "
        f"key. That file stays, and this one (sha256 {manifest.sha256[:12]}) is "
        "dropped. The project's build does not repeat, or reads something that is "
        "not in the key"
    )
    return stored


def store_manifest(job: Job, manifest: Manifest, run: checks.CheckRun) -> Manifest:
    """Write the manifest with the results so far. If the file has one already, return that."""
    context = context_of(job) if "gpu" in run.finished else None
    whole = msgspec.structs.replace(manifest, checks=tuple(run.results), context=context)
    return job.house.add_manifest(whole)


def publish(job: Job, manifest: Manifest, results: Sequence[Check], *, cached: bool) -> BuildResult:
    """List a stored artifact in the index of each target. It is held until its run releases it."""
    targets = job.plan.targets
    names = indexes_for(manifest, targets)
    withdrawn = {
        name: why for name, why in hold(job.house, manifest, names).items() if name in names
    }
    listing = [name for name in names if name not in withdrawn and manifest.kind == "wheel"]
    artifact = Artifact(
        recipe=job.plan.recipe.name,
        name=manifest.name,
        version=manifest.version,
        path=job.house.path_of(manifest),
        sha256=manifest.sha256,
        size=manifest.size,
        targets=tuple(map(str, targets)),
        cached=cached,
        checks=tuple(results),
        indexes=tuple(job.house.root / name / "simple" for name in listing),
    )
    error = _error_after_storing(job, manifest, results, withdrawn)
    return BuildResult(artifact, [error] if error else [])


def _error_after_storing(
    job: Job, manifest: Manifest, results: Sequence[Check], withdrawn: dict[str, str]
) -> CheckError | None:
    if withdrawn:
        return withdrawn_error(job.house, manifest, withdrawn)
    if failures(results):
        return checks.error_for(results, f"{manifest.file} is stored, but failed a check")
    if job.options.require_gpu:
        return checks.gpu_required_error(results, job.plan.scripts, manifest.file)
    return None
