"""A managed toolchain's records: how it was installed, and which programs depend on it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base.errors import HipbuildError
from hipbuild.base.files import in_use, locked
from hipbuild.base.ownership import (
    OwnedTree,
    foreign_error,
    is_occupied,
    is_replaceable,
    is_truncated,
)
from hipbuild.base.records import digest_of, encode_record, read_record, write_record

FILE_NAME = "toolchain.json"


class ToolchainRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The record that marks a directory as a managed toolchain. Each provider adds fields."""

    schema: Literal[1] = 1
    provider: str


class _Dependent(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    folder: str
    """The dependency applies as long as this directory exists."""
    prefix: str


def provider_of(home: Path) -> str | None:
    """Return the provider from the record in `home`, or None if there is no record."""
    try:
        return read_record(home / FILE_NAME, ToolchainRecord).provider
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def has_own_record(home: Path) -> bool:
    """Return whether hipbuild wrote this directory's record, even if it is now damaged."""

    def has_own_form(content: bytes) -> bool:
        blank = encode_record(ToolchainRecord(provider=""))
        return b'"provider"' in content or is_truncated(content, blank)

    return (home / FILE_NAME).exists() and is_replaceable(home / FILE_NAME, has_own_form)


def tree_of(home: Path) -> OwnedTree:
    """Return the files that hipbuild created in a toolchain's directory, from its inventory."""
    return OwnedTree(
        home,
        layout="",
        changing=r"toolchain\.json|dependents/[0-9a-f]{16}\.json|downloads/[^/]+\.deb(\.partial)?",
    )


def check_is_free_or_managed(home: Path) -> None:
    """Refuse to install into a directory with other contents, such as the user's own ROCm."""
    if is_occupied(home) and not has_own_record(home):
        raise foreign_error(home, "or set HIPBUILD_TOOLCHAIN_DIR to another directory")


def use_lock_of(home: Path) -> Path:
    """Return the lock file that builds hold while they use the toolchain."""
    return home.with_name(f".{home.name}.in-use")


def toolchain_in_use(home: Path) -> AbstractContextManager[None]:
    """Keep the toolchain from being removed."""
    return in_use(use_lock_of(home))


def lock_for(home: Path) -> AbstractContextManager[bool]:
    """Lock the toolchain for a change. The lock file is outside it, so it survives a removal."""
    return locked(home.with_name(f".{home.name}.lock"), str(home))


def note_dependent(root: Path, directory: Path, prefix: Path) -> None:
    """Record that the programs in `directory` depend on the ROCm at `root`, if it is managed."""
    if home := next(filter(provider_of, root.parents), None):
        path = home / "dependents" / f"{digest_of(ascii(directory))[:16]}.json"
        with suppress(OSError, UnicodeError):  # The user cannot remove a shared toolchain anyway.
            write_record(path, _Dependent(folder=str(directory), prefix=str(prefix)))


def dependents_of(home: Path) -> Iterator[str]:
    """Yield the prefix of each installation that still runs with this toolchain."""
    for path in sorted(home.glob("dependents/*.json")):
        with suppress(OSError, HipbuildError):
            dependent = read_record(path, _Dependent)
            if Path(dependent.folder).exists():
                yield dependent.prefix
