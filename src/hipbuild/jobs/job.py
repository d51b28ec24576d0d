"""What every job can do, be it run here or in a container."""

from pathlib import Path
from typing import Protocol

import msgspec

from hipbuild.builder import Pinned
from hipbuild.errors import HipbuildError
from hipbuild.jobs.report import Artifact, Planned


class Pins(msgspec.Struct, frozen=True, kw_only=True):
    """What a job's moving parts must be, or turned out to be."""

    source: str | None = None
    requirements: Pinned | None = None
    image: str | None = None
    is_frozen: bool = False
    """Nothing may be resolved beyond these."""


class Fetched(msgspec.Struct, frozen=True):
    requirements: Pinned | None
    published: Path | None
    """The file that makes the build needless."""


class Job(Protocol):
    @property
    def key(self) -> str:
        """Jobs with the same one make the same file, or files that share their requirements."""

    @property
    def pins(self) -> Pins:
        """Its source and its image."""

    def describe(self) -> Planned: ...

    def fetch(self) -> Fetched: ...

    def published(self) -> Fetched | None:
        """If that can be told at little cost."""

    def run(self) -> tuple[Artifact, list[HipbuildError]]:
        """The errors are of checks that a stored artifact failed."""
