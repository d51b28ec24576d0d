"""The record that makes a folder a managed toolchain."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base.files import in_use, locked
from hipbuild.base.ownership import (
    OwnedTree,
    foreign_error,
    is_cut_short,
    is_occupied,
    is_replaceable,
)
from hipbuild.base.records import encode_record, read_record

FILE_NAME = "toolchain.json"


class ToolchainRecord(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    provider: str


def provider_of(home: Path) -> str | None:
    try:
        return read_record(home / FILE_NAME, ToolchainRecord).provider
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def has_own_record(home: Path) -> bool:
    """Return whether hipbuild wrote this folder's record, even if that is damaged now."""

    def has_own_form(content: bytes) -> bool:
        return b'"provider"' in content or is_cut_short(
            content, encode_record(ToolchainRecord(provider=""))
        )

    return (home / FILE_NAME).exists() and is_replaceable(home / FILE_NAME, has_own_form)


def tree_of(home: Path) -> OwnedTree:
    """Return what hipbuild made in a toolchain's folder."""
    return OwnedTree(
        home,
        layout=r"(usr|private|venv)(/.*)?",
        finished=home / FILE_NAME,
        changing=r"toolchain\.json|dependents/[0-9a-f]{16}\.json|downloads/[^/]+\.deb(\.partial)?",
    )


def check_is_free_or_managed(home: Path) -> None:
    """Refuse to install into a folder that holds something else, such as the user's own ROCm."""
    if is_occupied(home) and not has_own_record(home):
        raise foreign_error(home, "or set HIPBUILD_TOOLCHAIN_DIR to another folder")


def use_lock_of(home: Path) -> Path:
    return home.with_name(f".{home.name}.in-use")


def toolchain_in_use(home: Path) -> AbstractContextManager[None]:
    """While this is held, it is not removed."""
    return in_use(use_lock_of(home))


def lock_for(home: Path) -> AbstractContextManager[bool]:
    """Beside the folder, so that it outlives a removal."""
    return locked(home.with_name(f".{home.name}.lock"), str(home))
