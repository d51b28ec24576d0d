"""File ownership: hipbuild only modifies or deletes files that it can prove it created.

hipbuild claims a configured directory only if it contains no other files, and then marks it
(`is_occupied`, `claim_directory`). Even inside such a directory, each file needs its own proof:

- a name that only hipbuild uses, such as a hash, or an entry in an inventory (`OwnedTree`);
- or, for a name that users might also choose, recognizable content (`is_replaceable`).
"""

import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import msgspec

from hipbuild.base import files
from hipbuild.base.errors import HipbuildError, InputError
from hipbuild.base.records import read_record, write_record

_INVENTORY = ".hipbuild-made.json"
_INVENTORY_LOCK = ".hipbuild-made.lock"
# Users typically edit only small files, so larger files are compared by size alone.
_MAX_CHECKSUM_BYTES = 1 << 20
# Files that file servers and desktop environments create in any directory.
_SYSTEM_FILES = re.compile(
    r"@eaDir|#recycle|#snapshot|lost\+found|\.(snapshots?|zfs|DS_Store|_.*|nfs.*)"
)


def is_occupied(path: Path) -> bool:
    """Return whether `path` is or contains a file, ignoring system and temporary files."""

    def is_ignored(entry: Path) -> bool:
        return bool(_SYSTEM_FILES.fullmatch(entry.name)) or files.is_temporary_file(entry)

    found = (entry for entry in files.files_below(path, is_ignored) if not is_ignored(entry))
    return os.path.isfile(path) or any(map(os.path.isfile, found))  # noqa: PTH113 (never raises)


def claim_directory(named: Path, inner_name: str, is_marked: Callable[[Path], bool]) -> Path:
    """Return the directory in which hipbuild may store files, given the configured path `named`.

    This is `named` if it has no files or `is_marked` recognizes it as hipbuild's, and otherwise its
    subdirectory `inner_name`. Raise an error if both contain the user's files.
    """
    inner = named / inner_name
    if is_marked(inner):
        return inner
    for directory in (named, inner):
        has_files = os.path.isdir(directory) and is_occupied(directory)  # noqa: PTH112
        # Check the marker last: another process may be marking and filling the directory.
        if not has_files or is_marked(directory):
            return directory
    raise foreign_error(inner, "or specify a different directory")


def is_replaceable(path: Path, is_own_content: Callable[[bytes], object]) -> bool:
    """Return whether `path` is absent, or is a regular file whose content hipbuild wrote."""
    if not os.path.lexists(path):
        return True
    return path.is_file() and not path.is_symlink() and bool(is_own_content(path.read_bytes()))


def is_truncated(content: bytes, expected: bytes) -> bool:
    """Return whether `content` is a truncated `expected`, as after a crash or a full disk."""
    return expected.startswith(content.rstrip(b"\0"))


def foreign_error(path: Path, alternative: str) -> InputError:
    """Return the error for a user's file at a path that hipbuild needs to write to."""
    return InputError(
        "foreign-file",
        f"refusing to overwrite {path}: it was not created by hipbuild, or has been modified",
        hint=f"move it elsewhere, {alternative}",
    )


class _Inventory(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    files: dict[str, str]
    """The fingerprint of each file, keyed by its URL-quoted relative path."""


@dataclass(frozen=True)
class OwnedTree:
    """A directory tree that hipbuild created, to which users may since have added files.

    An inventory file in the tree lists the files that hipbuild owns and may delete. If there is no
    inventory, hipbuild owns the files that match `layout`.
    """

    directory: Path
    layout: str = ".*"
    """A regular expression for the relative paths that hipbuild creates."""
    changing: str = ""
    """A regular expression for paths that hipbuild owns even if they are new or modified."""
    unwatched: tuple[str, ...] = ()
    """Globs for directories that `recording_changes` skips if they already exist, to save time."""

    def ensure_inventory(self) -> None:
        """Record the files that match `layout` as hipbuild's, unless an inventory file exists."""
        with suppress(OSError):
            if not (self.directory / _INVENTORY).exists():
                self._record(self._partition()[0])

    @contextmanager
    def recording_changes(self) -> Iterator[None]:
        """Record every file that is created or modified during the block as hipbuild's."""
        self.ensure_inventory()
        skipped = {path for pattern in self.unwatched for path in self.directory.glob(pattern)}
        before = self._snapshot(skipped)
        try:
            yield
        finally:
            with suppress(OSError):  # At worst, an unrecorded file is never removed.
                after = self._snapshot(skipped)
                changed = (path for path in after if after[path] != before.get(path))
                self._record([path for path in changed if not self._is_changing(path)])
            files.mark_used(self.directory / _INVENTORY)

    def foreign(self) -> list[Path]:
        """Return the files that hipbuild did not create, or that have been modified."""
        return self._partition()[1]

    def remove(self) -> list[Path]:
        """Remove hipbuild's files and the directories left empty. Return the remaining files."""
        own, foreign = self._partition()
        if not foreign and not self.directory.is_symlink():
            files.remove(self.directory)
            return []
        for path in own:
            with suppress(PermissionError):  # Leave files in read-only directories.
                path.unlink(missing_ok=True)
        emptied = {parent for path in own for parent in path.relative_to(self.directory).parents}
        for name in sorted(emptied - {Path()}, reverse=True):
            with suppress(OSError):
                (self.directory / name).rmdir()
        write_record(self.directory / _INVENTORY, _Inventory(files={}))
        return foreign

    def _snapshot(self, skipped: Collection[Path] = ()) -> dict[Path, tuple[int, int, int]]:
        states = {}
        for path in files.files_below(self.directory, skipped.__contains__):
            if path.name not in (_INVENTORY, _INVENTORY_LOCK):
                with suppress(FileNotFoundError):
                    status = path.lstat()
                    states[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
        return states

    def _partition(self) -> tuple[list[Path], list[Path]]:
        """Return the files that hipbuild owns, and all other files."""
        inventory = self._read_inventory()
        own: list[Path] = []
        foreign: list[Path] = []
        for path in sorted(self._snapshot()):
            if self._is_changing(path):
                is_own = True
            elif inventory is None:
                is_own = bool(re.fullmatch(self.layout, self._name(path)))
            else:
                is_own = inventory.get(self._name(path)) == _fingerprint(path)
            (own if is_own else foreign).append(path)
        return own, foreign

    def _is_changing(self, path: Path) -> bool:
        is_bytecode = path.parent.name == "__pycache__" and path.suffix == ".pyc"
        return is_bytecode or bool(re.fullmatch(self.changing, self._name(path)))

    def _name(self, path: Path) -> str:
        return quote(os.fsencode(path.relative_to(self.directory)), safe="/+")

    def _read_inventory(self) -> dict[str, str] | None:
        try:
            return read_record(self.directory / _INVENTORY, _Inventory).files
        except FileNotFoundError:
            return None
        except HipbuildError:
            return {}  # A damaged inventory proves nothing.

    def _record(self, paths: Sequence[Path]) -> None:
        if paths or not (self.directory / _INVENTORY).exists():
            new = {self._name(p): _fingerprint(p) for p in paths if not self._is_changing(p)}
            with files.locked(self.directory / _INVENTORY_LOCK, None):
                inventory = (self._read_inventory() or {}) | new
                write_record(self.directory / _INVENTORY, _Inventory(files=inventory))


def _fingerprint(path: Path) -> str:
    # Timestamps are left out, so that the fingerprint survives copying the tree.
    with suppress(OSError):
        if path.is_symlink():
            return f"link {quote(os.fsencode(path.readlink()))}"
        size = path.stat().st_size
        is_compared = path.is_file() and size <= _MAX_CHECKSUM_BYTES
        return f"{size} {zlib.crc32(path.read_bytes()):x}" if is_compared else str(size)
    return "unreadable"
