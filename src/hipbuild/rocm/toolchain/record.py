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
    """The contents of toolchain.json, which marks a directory as a managed toolchain.

    `provider` is `debian`, `pip` or `removed`. Subclasses add the fields of each provider.
    """

    schema: Literal[1] = 1
    provider: str


class _Dependent(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    folder: str
    """A directory of programs that need the toolchain, for as long as that directory exists."""
    prefix: str


def provider_of(home: Path) -> str | None:
    """Return how the toolchain in `home` was installed: `debian`, `pip` or `removed`.

    Return None if `home` has no readable toolchain.json.
    """
    try:
        return read_record(home / FILE_NAME, ToolchainRecord).provider
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def has_own_record(home: Path) -> bool:
    """Return whether `home` has a toolchain.json that hipbuild wrote, even a damaged one."""

    def has_own_form(content: bytes) -> bool:
        blank = encode_record(ToolchainRecord(provider=""))
        return b'"provider"' in content or is_truncated(content, blank)

    return (home / FILE_NAME).exists() and is_replaceable(home / FILE_NAME, has_own_form)


def tree_of(home: Path) -> OwnedTree:
    """Return an `OwnedTree` that tracks which files hipbuild created in the toolchain `home`."""
    return OwnedTree(
        home,
        layout="",
        changing=r"toolchain\.json|dependents/[0-9a-f]{16}\.json|downloads/[^/]+\.deb(\.partial)?",
    )


def check_is_free_or_managed(home: Path) -> None:
    """Raise if `home` has contents other than a managed toolchain, such as the user's own ROCm."""
    if is_occupied(home) and not has_own_record(home):
        raise foreign_error(home, "or set HIPBUILD_TOOLCHAIN_DIR to another directory")


def use_lock_of(home: Path) -> Path:
    """Return the path of the lock file that builds hold while they use the toolchain in `home`."""
    return home.with_name(f".{home.name}.in-use")


def toolchain_in_use(home: Path) -> AbstractContextManager[None]:
    """Return a context manager that keeps the toolchain in `home` from being removed."""
    return in_use(use_lock_of(home))


def lock_for(home: Path) -> AbstractContextManager[bool]:
    """Return a context manager that locks the toolchain in `home` for modification.

    The lock file is next to `home`, so that it survives the toolchain's removal.
    """
    return locked(home.with_name(f".{home.name}.lock"), str(home))


def note_dependent(root: Path, directory: Path, prefix: Path) -> None:
    """Record that the programs in `directory` run with the ROCm at `root`, if hipbuild manages it.

    Removing that toolchain then warns about `prefix`, where the programs were installed.
    """
    if home := next(filter(provider_of, root.parents), None):
        path = home / "dependents" / f"{digest_of(ascii(directory))[:16]}.json"
        with suppress(OSError, UnicodeError):  # The user cannot remove a shared toolchain anyway.
            write_record(path, _Dependent(folder=str(directory), prefix=str(prefix)))


def dependents_of(home: Path) -> Iterator[str]:
    """Yield each prefix with installed programs that still depend on the toolchain in `home`."""
    for path in sorted(home.glob("dependents/*.json")):
        with suppress(OSError, HipbuildError):
            dependent = read_record(path, _Dependent)
            if Path(dependent.folder).exists():
                yield dependent.prefix
