"""What every kind of source offers."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Protocol

from hipbuild.base.errors import MissingError
from hipbuild.base.memo import Memo
from hipbuild.settings.model import Settings


class Provider(Protocol):
    """Its `str` says what it is, for messages."""

    is_on_disk: ClassVar[bool]
    """It can be read without fetching anything into the cache."""

    def known_identity(self) -> str | None:
        """Its commit or content hash, if that can be told without the network."""

    def identity(self) -> str: ...

    def hold_at(self, identity: str) -> bool:
        """Be that, whatever it would be now. False if it is bound to be something else."""

    def copy_to(self, folder: Path) -> None:
        """Make `folder`, holding a tree that the caller may change."""


@dataclass(frozen=True)
class Fetching:
    settings: Settings
    update: bool = False
    """Resolve again what stays as it was first resolved: a branch, or an unpinned download."""
    dry_run: bool = False
    """Fetch nothing, and keep nothing."""

    @property
    def memo(self) -> Memo:
        return replace(self.settings.memo, read_only=self.dry_run)

    def out_of_reach(self, what: str, detail: str, *, mirror: str) -> MissingError:
        offline = self.settings.offline
        return MissingError(
            "source-unreachable",
            f"{what} is not in the cache, and this is --offline"
            if offline
            else f"cannot fetch {what}",
            detail=detail,
            hint=f"build from a copy with --source PATH, or set a mirror: {mirror}",
        )
