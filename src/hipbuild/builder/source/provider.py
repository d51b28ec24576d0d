"""The interface that every kind of source implements, and the options for fetching."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from hipbuild.base.errors import MissingError
from hipbuild.base.network.indexes import Indexes, find_indexes
from hipbuild.base.settings.model import Settings
from hipbuild.base.value_cache import ValueCache


class Provider(ABC):
    """A git repository, an archive or a directory. `str()` describes it for messages."""

    is_on_disk: ClassVar[bool] = False
    """Whether the source can be read without fetching anything."""

    @abstractmethod
    def identity(self) -> str:
        """Return the source's commit or content hash. This may fetch the source."""

    @abstractmethod
    def copy_to(self, destination: Path) -> None:
        """Copy the source tree to `destination`. The caller may modify the copy."""

    @contextmanager
    def read_only_tree(self) -> Iterator[Path]:
        """Yield a temporary copy of the source tree. The caller must not modify the copy."""
        with tempfile.TemporaryDirectory() as temporary:
            self.copy_to(Path(temporary, "source"))
            yield Path(temporary, "source")

    def known_identity(self) -> str | None:
        """Return the source's commit or content hash, or None if that would need the network."""
        return self.identity()

    def pin_to(self, identity: str) -> bool:
        """Pin the source to a commit or content hash. Return False if it has a different one."""
        return identity == self.identity()


@dataclass(frozen=True)
class FetchOptions:
    """The settings that control how sources are fetched."""

    cache_dir: Path
    value_cache: ValueCache
    offline: bool
    indexes: Callable[[], Indexes]
    """A function that reads the package index settings, which only sdist sources need."""
    own_dirs: tuple[Path, ...]
    """The wheelhouse, cache and toolchain directories, to skip if they are inside a source."""
    update: bool = False
    """Resolve branches and unpinned downloads again, instead of using the cached result."""
    dry_run: bool = False
    """Do not download anything or write to the cache."""
    pythons: tuple[tuple[int, int], ...] = ()
    """The Python versions that an unpinned sdist must support."""

    @classmethod
    def of(
        cls, settings: Settings, *, update: bool = False, dry_run: bool = False
    ) -> "FetchOptions":
        """Create the options from the settings."""
        places = (settings.wheelhouse, settings.cache_dir, settings.toolchain_dir)
        own = tuple(each.resolve() for each in places if isinstance(each, Path))
        value_cache = replace(settings.value_cache, read_only=dry_run)
        indexes = partial(find_indexes, settings)
        return cls(settings.cache_dir, value_cache, settings.offline, indexes, own, update, dry_run)

    def unreachable_error(self, what: str, detail: str, mirror: str) -> MissingError:
        """Return the error for a source that cannot be fetched."""
        message = f"failed to fetch {what}"
        if self.offline:
            message = f"{what} is not in the cache, and --offline was given"
        hint = f"build from a copy (./PATH, or a recipe's --source PATH), or set a mirror: {mirror}"
        return MissingError("source-unreachable", message, detail=detail, hint=hint)
