"""Tar and zip archives as sources. Downloads are cached by their sha256."""

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.urls import Download, UnreachableError, local_path
from hipbuild.base.records import digest_of
from hipbuild.base.redaction import for_display
from hipbuild.base.settings.cache_directories import private_cache
from hipbuild.builder.source.provider import FetchOptions, Provider
from hipbuild.builder.source.times import normalize_times
from hipbuild.gpu.binaries.byte_range import MalformedError

# By sha256, the archives that this process has unpacked only to read them, for a draft or a
# version. The next build of such an archive takes over its tree instead of unpacking it again.
_spare_trees: dict[str, Path] = {}


@dataclass(frozen=True)
class ArchiveSource(Provider):
    """An archive on this machine."""

    path: Path
    sha256: str
    shown_as: str | None = None
    is_on_disk = True

    def __str__(self) -> str:
        return self.shown_as or str(self.path)

    def identity(self) -> str:
        """Return the archive's hash."""
        return f"sha256:{self.sha256}"

    def copy_to(self, destination: Path) -> None:
        """Unpack the archive as `destination`, without its single top directory if it has one."""
        spare = _spare_trees.pop(self.sha256, None)
        if spare and spare.is_dir():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(spare, destination)
        else:
            self._unpack(destination)

    @contextmanager
    def read_only_tree(self) -> Iterator[Path]:
        """Yield the unpacked archive's directory, which the next `copy_to` then reuses."""
        temporary = Path(tempfile.mkdtemp(prefix="hipbuild-source-"))
        atexit.register(files.remove, temporary)
        self.copy_to(temporary / "source")
        yield temporary / "source"
        _spare_trees[self.sha256] = temporary / "source"

    def _unpack(self, destination: Path) -> None:
        from hipbuild.gpu.binaries.unpack import (
            reject_escaping_links,
            top_directory,
            unpack_archive,
        )

        with files.temporary_path_for(destination) as temporary, events.task(f"unpacking {self}"):
            try:
                # make needs the times to see that a shipped `configure` is up to date.
                unpack_archive(self.path, temporary, keep_times=True)
                top = top_directory(temporary)
                reject_escaping_links(top)
            except MalformedError as error:
                raise InputError(
                    "bad-archive",
                    f"failed to unpack {self}: {error}",
                    hint="specify a directory, or a complete .tar.gz, .tar.xz, .tar.bz2, .tar.zst "
                    "or .zip file with no paths that lead outside it",
                ) from error
            normalize_times(top)
            top.rename(destination)


@dataclass
class RemoteArchive(Provider):
    """An archive from a URL or a Python package index."""

    name: str
    """The sdist's requirement, or the full URL including any credentials and query."""
    sha256: str | None
    fetching: FetchOptions
    locate: Callable[[str | None], Download]
    """A function that returns where to download the archive, given its sha256 if known."""
    mirror_hint: str
    chosen_for: tuple[object, ...] = ()
    """Extra parts of the cache key, such as the Python versions that an sdist must support."""
    warns_if_unpinned: bool = True

    def __str__(self) -> str:
        return for_display(self.name)

    def known_identity(self) -> str | None:
        """Return the archive's hash if it is pinned or cached, and otherwise None."""
        digest = self.sha256
        if not (digest or self.fetching.update):
            digest = self.fetching.value_cache.get("archive", self.name, *self.chosen_for)
        return f"sha256:{digest.lower()}" if digest else None

    def identity(self) -> str:
        """Return the archive's hash, downloading the archive if the hash is not known."""
        return self.known_identity() or f"sha256:{self.file().name}"

    def pin_to(self, identity: str) -> bool:
        """Pin the archive to the hash `identity`. Return False if it is pinned to another hash."""
        self.sha256 = self.sha256 or identity.removeprefix("sha256:")
        return self.known_identity() == identity

    def copy_to(self, destination: Path) -> None:
        """Download the archive if necessary, and unpack it as `destination`."""
        self._downloaded().copy_to(destination)

    @contextmanager
    def read_only_tree(self) -> Iterator[Path]:
        """Download the archive if necessary, and unpack it for reading."""
        with self._downloaded().read_only_tree() as tree:
            yield tree

    def _downloaded(self) -> ArchiveSource:
        file = self.file()
        return ArchiveSource(file, file.name, str(self))

    def file(self) -> Path:
        """Return the archive's path in the cache, downloading it if necessary."""
        store = private_cache(self.fetching.cache_dir) / "downloads"
        expected = (self.known_identity() or "").removeprefix("sha256:") or None
        name = expected or digest_of(self.name)
        with files.locked(store / f"{name}.lock", str(self)):
            if expected and (store / name).exists() and files.sha256_of(store / name) == expected:
                return store / name
            partial = store / f"{name}.partial"
            if not expected:  # Without a hash, a resumed download could mix two files.
                partial.unlink(missing_ok=True)
            actual = self._download(partial, expected)
            partial.replace(store / actual)
        if not expected:
            if self.warns_if_unpinned:
                events.warn(f'{self} is not pinned; add sha256 = "{actual}" to its recipe')
            self.fetching.value_cache.put("archive", self.name, *self.chosen_for, value=actual)
            self.sha256 = actual
        return store / actual

    def _download(self, partial: Path, expected: str | None) -> str:
        """Download the archive to the path `partial`, verify it, and return its sha256.

        It must match the sha256 `expected`, or without that, the hashes that its index lists.
        """
        from hipbuild.base.network.download import download_to, open_session

        is_resumed = partial.exists()
        try:
            found = self.locate(expected)
            if self.fetching.offline and not local_path(found.url):
                raise UnreachableError
            file_name = for_display(found.url).rpartition("/")[2]
            with (
                open_session(self.fetching.indexes().certificates) as session,
                events.task(f"downloading {file_name}", "bytes") as advance,
            ):
                session.headers.update(found.headers)
                download_to(found.url, partial, session, advance)
        except UnreachableError as error:
            raise self.fetching.unreachable_error(
                str(self), str(error), self.mirror_hint
            ) from error
        stated = {"sha256": expected} if expected else found.digests
        for algorithm in stated.keys() & hashlib.algorithms_guaranteed:
            actual = files.hash_of(partial, algorithm).hex()
            if actual == stated[algorithm].lower():
                continue
            partial.unlink()
            if is_resumed:
                return self._download(partial, expected)
            message = (
                f"{self} has the {algorithm} {actual}, but its index lists {stated[algorithm]}"
            )
            hint = "try again; if the error persists, the index or its mirror is corrupt"
            if expected:
                fix = "change the recipe's sha256" if self.sha256 else "accept it with --update"
                message = f"{self} has the sha256 {actual}, not {expected}"
                hint = f"if you trust the new file, {fix}"
            raise MissingError("source-mismatch", message, hint=hint)
        return expected or files.sha256_of(partial)
