"""The rule of ownership: hipbuild changes and deletes only what it can prove that it made.

A folder that a setting names becomes hipbuild's only while it holds nothing of anyone else's, and
then bears a mark (`is_occupied`, `own_folder`). Even there, each file needs a proof of its own:

- a name that only hipbuild gives, such as a hash, or a line in its tree's inventory (`OwnedTree`);
- or, where the name is one that people use too, its content (`is_replaceable`).
"""

import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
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
# People edit small files. For a larger one, its size has to do.
_LARGEST_COMPARED = 1 << 20
# What file servers and desktops put into any folder.
_LITTER = re.compile(r"@eaDir|#recycle|#snapshot|lost\+found|\.(snapshots?|zfs|DS_Store|_.*|nfs.*)")


def is_occupied(path: Path) -> bool:
    """Return whether `path` is a file or holds one, apart from litter and hipbuild's drafts."""

    def is_ignored(each: Path) -> bool:
        return bool(_LITTER.fullmatch(each.name)) or files.is_draft(each)

    found = (each for each in files.files_below(path, is_ignored) if not is_ignored(each))
    return os.path.isfile(path) or any(map(os.path.isfile, found))  # noqa: PTH113 (never raises)


def own_folder(named: Path, inner_name: str, is_marked: Callable[[Path], bool]) -> Path:
    """Return `named` if it is hipbuild's or unused, and else a folder of that name inside it."""
    inner = named / inner_name
    if is_marked(inner):
        return inner
    for folder in (named, inner):
        # In this order, since another hipbuild may mark the folder and fill it meanwhile.
        if not (os.path.isdir(folder) and is_occupied(folder)) or is_marked(folder):  # noqa: PTH112
            return folder
    raise foreign_error(inner, "or name another folder")


def is_replaceable(path: Path, has_own_form: Callable[[bytes], object]) -> bool:
    """Return whether `path` is free, or a plain file with content such as hipbuild writes there."""
    if not os.path.lexists(path):
        return True
    return path.is_file() and not path.is_symlink() and bool(has_own_form(path.read_bytes()))


def is_cut_short(content: bytes, whole: bytes) -> bool:
    """Return whether `content` is what a crash or a full disk leaves of `whole`."""
    return whole.startswith(content.rstrip(b"\0"))


def foreign_error(path: Path, other_cure: str) -> InputError:
    """Return the error for something of the user's that lies where hipbuild must write."""
    return InputError(
        "foreign-file",
        f"{path} is in the way, and hipbuild did not make it or it was edited; it is left as it is",
        hint=f"move it elsewhere, {other_cure}",
    )


class _Inventory(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    files: dict[str, str]
    """The fingerprint of each file, by its quoted path."""


@dataclass(frozen=True)
class OwnedTree:
    """A folder that hipbuild filled, into which others may have put files since.

    If it has an inventory, that decides what is hipbuild's. If not, `layout` does.
    """

    folder: Path
    layout: str = ".*"
    """A regular expression for the paths that hipbuild makes there."""
    changing: str = ""
    """A regular expression for paths that are hipbuild's whenever they appear."""

    def take_stock(self) -> None:
        """Give the tree an inventory of what is hipbuild's by now, unless it has one."""
        with suppress(OSError):
            if not (self.folder / _INVENTORY).exists():
                self._note(self._split()[0])

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Add to the inventory each file that is made or changed meanwhile."""
        self.take_stock()
        before = self._states()
        try:
            yield
        finally:
            with suppress(OSError):  # A file that could not be noted is merely never removed.
                self._note([p for p, state in self._states().items() if state != before.get(p)])
            files.mark_used(self.folder / _INVENTORY)

    def foreign(self) -> list[Path]:
        """Return the files that hipbuild did not make, or that were edited."""
        return self._split()[1]

    def remove(self) -> list[Path]:
        """Remove what hipbuild made, and the folders that this empties. Return what stays."""
        own, foreign = self._split()
        if not foreign and not self.folder.is_symlink():
            files.remove(self.folder)
            return []
        for path in own:
            with suppress(PermissionError):  # Its folder is read-only, and so it stays.
                path.unlink(missing_ok=True)
        emptied = {parent for path in own for parent in path.relative_to(self.folder).parents}
        for name in sorted(emptied - {Path()}, reverse=True):
            with suppress(OSError):
                (self.folder / name).rmdir()
        write_record(self.folder / _INVENTORY, _Inventory(files={}))
        return foreign

    def _states(self) -> dict[Path, tuple[int, int, int]]:
        states = {}
        for path in files.files_below(self.folder, lambda _: False):
            if path.name not in (_INVENTORY, _INVENTORY_LOCK):
                with suppress(FileNotFoundError):
                    status = path.lstat()
                    states[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
        return states

    def _split(self) -> tuple[list[Path], list[Path]]:
        """Return hipbuild's files, and the others."""
        noted = self._noted()
        own: list[Path] = []
        foreign: list[Path] = []
        for path in sorted(self._states()):
            if self._is_changing(path):
                is_own = True
            elif noted is None:
                is_own = bool(re.fullmatch(self.layout, self._name(path)))
            else:
                is_own = noted.get(self._name(path)) == _fingerprint(path)
            (own if is_own else foreign).append(path)
        return own, foreign

    def _is_changing(self, path: Path) -> bool:
        is_bytecode = path.parent.name == "__pycache__" and path.suffix == ".pyc"
        return is_bytecode or bool(re.fullmatch(self.changing, self._name(path)))

    def _name(self, path: Path) -> str:
        return quote(os.fsencode(path.relative_to(self.folder)), safe="/+")

    def _noted(self) -> dict[str, str] | None:
        try:
            return read_record(self.folder / _INVENTORY, _Inventory).files
        except FileNotFoundError:
            return None
        except HipbuildError:
            return {}  # A damaged inventory proves nothing.

    def _note(self, paths: Sequence[Path]) -> None:
        if paths or self._noted() is None:
            new = {self._name(p): _fingerprint(p) for p in paths if not self._is_changing(p)}
            with files.locked(self.folder / _INVENTORY_LOCK, None):
                noted = (self._noted() or {}) | new
                write_record(self.folder / _INVENTORY, _Inventory(files=noted))


def _fingerprint(path: Path) -> str:
    # It has no time in it, so that it outlasts a copy of the tree.
    with suppress(OSError):
        if path.is_symlink():
            return f"link {quote(os.fsencode(path.readlink()))}"
        size = path.stat().st_size
        is_compared = path.is_file() and size <= _LARGEST_COMPARED
        return f"{size} {zlib.crc32(path.read_bytes()):x}" if is_compared else str(size)
    return "unreadable"
