"""The functions behind the public API."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipbuild.checks import Check
from hipbuild.config import load_settings
from hipbuild.jobs import Artifact, Report, Request, build_wheels

__all__ = ["Artifact", "Check", "build"]


def build(
    recipe: str | Path,
    *,
    arch: str | Sequence[str] | None = None,
    fat: bool = False,
    ref: str | None = None,
    source: str | Path | None = None,
    options: Mapping[str, bool | int | str] | None = None,
    rocm: str | Path | None = None,
    python: str | Path | None = None,
    wheelhouse: str | Path | None = None,
    jobs: int | None = None,
    offline: bool | None = None,
    update: bool = False,
) -> list[Artifact]:
    """Build, verify and publish a recipe, as `hipbuild wheel` does. It prints nothing.

    Each argument means what the flag of its name means; None leaves it to the settings.
    Every target is tried, and then the `HipbuildError` with the highest exit code is raised.
    """
    paths = {"rocm": rocm, "python": python, "wheelhouse": wheelhouse}
    settings = load_settings(
        arch=arch,
        jobs=jobs,
        offline=offline,
        **{name: path and os.fspath(path) for name, path in paths.items()},
    )
    request = Request(
        recipes=[os.fspath(recipe)],
        fat=fat,
        ref=ref,
        source=source,
        options=options or {},
        update=update,
    )
    report = Report()
    build_wheels(request, settings, report)
    if report.errors:
        raise max(report.errors, key=lambda error: error.exit_code)
    return report.artifacts
