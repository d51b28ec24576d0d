"""What a run of builds came to."""

from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base.errors import HipbuildError
from hipbuild.builder.report import Artifact, Planned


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
