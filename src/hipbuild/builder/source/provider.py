"""The interface of every kind of source, and the options for fetching one."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from hipbuild.base.errors import MissingError
from hipbuild.base.memo import Memo
from hipbuild.base.network.indexes import Indexes, find_indexes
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

    @contextmanager
    def read_only_tree(self) -> Iterator[Path]:
        """Yield a temporary copy of the source, which the caller must not change."""
        with tempfile.TemporaryDirectory() as temporary:
            self.copy_to(Path(temporary, "source"))
            yield Path(temporary, "source")

    def known_identity(self) -> str | None:
        """Return its identity, or None if finding out would need the network."""
        return self.identity()

    def hold_at(self, identity: str) -> bool:
        """Pin it to `identity`. Return False if it is bound to be something else."""
        return identity == self.identity()


@dataclass(frozen=True)
class FetchOptions:
    """How sources are to be fetched."""

    cache_dir: Path
    memo: Memo
    offline: bool
    indexes: Callable[[], Indexes]
    """A function, since most sources need no index settings."""
    own_dirs: tuple[Path, ...]
    """hipbuild's own directories, which may be inside a source."""
    update: bool = False
    """Resolve again what stays as it was first resolved: a branch, or an unpinned download."""
    dry_run: bool = False
    """Fetch nothing, and keep nothing."""
    pythons: tuple[tuple[int, int], ...] = ()
    """The versions of Python that an sdist must allow, if the index is to choose it."""

    @classmethod
    def of(
        cls, settings: Settings, *, update: bool = False, dry_run: bool = False
    ) -> "FetchOptions":
        """Return the options that follow from the settings."""
        places = (settings.wheelhouse, settings.cache_dir, settings.toolchain_dir)
        own = tuple(each.resolve() for each in places if isinstance(each, Path))
        memo, indexes = replace(settings.memo, read_only=dry_run), partial(find_indexes, settings)
        return cls(settings.cache_dir, memo, settings.offline, indexes, own, update, dry_run)

    def out_of_reach(self, what: str, detail: str, mirror: str) -> MissingError:
        """Return the error for a source that cannot be fetched."""
        message = f"cannot fetch {what}"
        if self.offline:
            message = f"{what} is not in the cache, and this is --offline"
        hint = f"build from a copy (./PATH, or a recipe's --source PATH), or set a mirror: {mirror}"
        return MissingError("source-unreachable", message, detail=detail, hint=hint)
