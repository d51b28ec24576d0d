"""What one `hipbuild use` is asked, and what it reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hipbuild.projects.uv.place import Place

Via = Literal["path", "index"]


@dataclass(frozen=True, kw_only=True)
class UseRequest:
    """The arguments and flags of one `hipbuild use`."""

    names: Sequence[str]
    path: Path
    """The project's folder, or the file that lists its requirements."""
    place: Place = field(default_factory=Place)
    via: Via | None = None
    """None keeps the way that each has, and takes new ones by path."""
    upgrade: bool = False
    remove: bool = False
    mixed_releases: bool = False
    torch_index: str | None = None
    site_torch: bool = False
    may_build: Callable[[str], bool] = lambda _question: False
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class UsedWheel:
    """A wheel that a project now takes."""

    name: str
    version: str
    targets: tuple[str, ...]
    group: str | None
    via: Via
    source: str
    """A path, or an index's URL."""


@dataclass(frozen=True, kw_only=True)
class Used:
    """What `use` changed in a project, or would change."""

    project: Path
    packages: tuple[UsedWheel, ...]
    groups: tuple[str, ...] = ()
    """The dependency groups for targets, the default first."""
    diff: str = ""
    new_files: tuple[Path, ...] = ()
    cuda: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    """The shell lines that install it."""
    export: str | None = None
    """The shell line that writes a requirements.txt for pip."""
    lines_to_add: str | None = None
    """For a file that hipbuild does not edit."""
