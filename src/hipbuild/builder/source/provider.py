"""What every kind of source offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from hipbuild.base.errors import MissingError
from hipbuild.base.memo import Memo
from hipbuild.base.settings.model import Settings


class Provider(ABC):
    """Where a source's files come from. Its `str` says what it is, for messages."""

    is_on_disk: ClassVar[bool] = False
    """It can be read without fetching anything into the cache."""

    @abstractmethod
    def identity(self) -> str:
        """Return its commit or content hash, which may have to be fetched."""

    @abstractmethod
    def copy_to(self, folder: Path) -> None:
        """Make `folder`, holding a tree that the caller may change."""

    def known_identity(self) -> str | None:
        """Return its identity, or None if finding out would need the network."""
        return self.identity()

    def hold_at(self, identity: str) -> bool:
        """Pin it to `identity`. Return False if it is bound to be something else."""
        return identity == self.identity()


@dataclass(frozen=True)
class FetchOptions:
    """How sources are to be fetched."""

    settings: Settings
    update: bool = False
    """Resolve again what stays as it was first resolved: a branch, or an unpinned download."""
    dry_run: bool = False
    """Fetch nothing, and keep nothing."""
    pythons: tuple[tuple[int, int], ...] = ()
    """The versions of Python that an sdist must allow, if the index is to choose it."""

    @property
    def memo(self) -> Memo:
        """The cache of answers, which a dry run only reads."""
        return replace(self.settings.memo, read_only=self.dry_run)

    def out_of_reach(self, what: str, detail: str, mirror: str) -> MissingError:
        """Return the error for a source that cannot be fetched."""
        message = f"cannot fetch {what}"
        if self.settings.offline:
            message = f"{what} is not in the cache, and this is --offline"
        hint = f"build from a copy (./PATH, or a recipe's --source PATH), or set a mirror: {mirror}"
        return MissingError("source-unreachable", message, detail=detail, hint=hint)
