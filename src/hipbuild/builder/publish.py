"""Add a stored artifact to the wheelhouse's package indexes."""

from __future__ import annotations

from collections.abc import Sequence

from hipbuild.base import events
from hipbuild.base.errors import CheckError
from hipbuild.builder.job import Job
from hipbuild.builder.report import Artifact, BuildResult
from hipbuild.checks.result import Check
from hipbuild.wheelhouse.index import hold, withdrawn_error
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.status import indexes_for


def publish(
    job: Job,
    manifest: Manifest,
    results: Sequence[Check],
    error: CheckError | None = None,
    *,
    cached: bool,
) -> BuildResult:
    """Add a stored artifact to the package index of each of its GPU targets.

    pip and uv install it only with an exact pin until `matrix/release.py` releases it, once the
    related builds have passed. `error` is the error from the artifact's check results, if any.
    """
    for warning in manifest.warnings:
        events.warn(warning)
    targets = job.plan.targets
    names = indexes_for(manifest, targets)
    withdrawn = {
        name: reason
        for name, reason in hold(job.wheelhouse, manifest, names).items()
        if name in names
    }
    listing = [name for name in names if name not in withdrawn and manifest.kind == "wheel"]
    artifact = Artifact(
        recipe=job.plan.recipe.name,
        name=manifest.name,
        version=manifest.version,
        path=job.wheelhouse.path_of(manifest),
        sha256=manifest.sha256,
        size=manifest.size,
        targets=tuple(map(str, targets)),
        cached=cached,
        checks=tuple(results),
        indexes=tuple(job.wheelhouse.root / name / "simple" for name in listing),
    )
    if withdrawn:
        error = withdrawn_error(job.wheelhouse, manifest, withdrawn)
    return BuildResult(artifact, [error] if error else [])
