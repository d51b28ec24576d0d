"""The results of a build, fetch or dry run, and the report that collects them for a command."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hipbuild.base.errors import HipbuildError
from hipbuild.checks.result import Check
from hipbuild.wheelhouse.pinned import Pinned


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """A built wheel or archive in the wheelhouse."""

    recipe: str
    name: str
    version: str
    path: Path
    sha256: str
    size: int
    targets: tuple[str, ...]
    cached: bool
    checks: tuple[Check, ...]
    indexes: tuple[Path, ...]
    held: str | None = None
    """Why the artifact can be installed only with an exact pin, or None if it is released."""


@dataclass(frozen=True, kw_only=True)
class PlannedBuild:
    """A dry run's description of one build."""

    recipe: str
    targets: tuple[str, ...]
    source: str
    patches: tuple[str, ...]
    toolchain: str | None
    download_size: int
    """How many bytes of the toolchain would be downloaded."""
    python: Path
    published: Path | None
    """The existing artifact with the same build key, or None if a build is needed."""


@dataclass(frozen=True)
class BuildResult:
    """The artifact and the errors of a finished build."""

    artifact: Artifact | None
    errors: list[HipbuildError]
    """The build's errors. If there is an artifact, they arose after it was stored."""
    ending: str | None = None
    """Why the build was stopped externally, such as "cancelled" or "timed out"."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The duration of each stage, and the `total`. Stages may overlap."""


class FetchResult(msgspec.Struct, frozen=True):
    """The result of downloading a build's inputs."""

    requirements: Pinned | None
    published: Path | None
    """The existing artifact with the same build key, or None if a build is needed."""


@dataclass(frozen=True, kw_only=True)
class BuildRow:
    """One requested build and its final state: a row of the summary table."""

    recipe: str
    targets: tuple[str, ...]
    ref: str | None
    options: dict[str, bool | int | str]
    """The options that differ from the recipe's defaults."""
    rocm: str | None
    python: str | None
    torch: str | None
    image: str | None
    state: str
    held: str | None
    path: Path | None


@dataclass(frozen=True)
class Report:
    """The results of all the builds of a command. An interrupted command has partial results."""

    rows: list[BuildRow] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    seconds: dict[Path, dict[str, float]] = field(default_factory=dict)
    """The durations of the build stages, by the artifact's path."""
    planned: list[PlannedBuild] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)
