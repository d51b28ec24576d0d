"""The results of one build, fetch or dry run, and the report of a whole run."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hipbuild.base.errors import HipbuildError
from hipbuild.checks.result import Check
from hipbuild.wheelhouse.pinned import Pinned


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """A file in the wheelhouse."""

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
    """Why its release has not gone live, if it has not."""


@dataclass(frozen=True, kw_only=True)
class Planned:
    """A build that a dry run would do."""

    recipe: str
    targets: tuple[str, ...]
    source: str
    patches: tuple[str, ...]
    toolchain: str | None
    download_size: int
    """Of the toolchain, in bytes."""
    python: Path
    published: Path | None
    """The file that makes the build needless, if there is one."""


@dataclass(frozen=True)
class BuildResult:
    """How a build has ended."""

    artifact: Artifact | None
    errors: list[HipbuildError]
    """Beside an artifact, they are of the checks that it failed after it was stored."""
    ending: str | None = None
    """Set if the build was ended from outside, as in "cancelled" or "timed out"."""
    seconds: dict[str, float] = field(default_factory=dict)
    """How long each stage took, and `in all`. Stages may overlap."""


class Fetched(msgspec.Struct, frozen=True):
    """What fetching for a build has found out."""

    requirements: Pinned | None
    published: Path | None
    """The file that makes the build needless."""


@dataclass(frozen=True, kw_only=True)
class Row:
    """One thing that was asked for, and what became of it."""

    recipe: str
    targets: tuple[str, ...]
    ref: str | None
    options: dict[str, bool | int | str]
    """Those that differ from the recipe's defaults."""
    rocm: str | None
    python: str | None
    torch: str | None
    image: str | None
    state: str
    held: str | None
    path: Path | None


@dataclass(frozen=True)
class Report:
    """The results of a run. It is filled as the run goes, so an interrupted one has some too."""

    rows: list[Row] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    seconds: dict[Path, dict[str, float]] = field(default_factory=dict)
    """For each artifact, how long the stages of its build took."""
    planned: list[Planned] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)
