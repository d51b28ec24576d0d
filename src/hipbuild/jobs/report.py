"""What a run of builds came to."""

from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.checks import Check
from hipbuild.errors import HipbuildError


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
    image: str | None
    state: str
    path: Path | None


@dataclass(frozen=True)
class Report:
    rows: list[Row] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    planned: list[Planned] = field(default_factory=list)
    errors: list[HipbuildError] = field(default_factory=list)
