"""The record that makes a folder a managed toolchain."""

from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from hipbuild.documents import read_record
from hipbuild.files import in_use, locked

FILE_NAME = "toolchain.json"


class Record(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    provider: str


def provider_of(home: Path) -> str | None:
    try:
        return read_record(home / FILE_NAME, Record).provider
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def use_lock_of(home: Path) -> Path:
    return home.with_name(f".{home.name}.in-use")


def toolchain_in_use(home: Path) -> AbstractContextManager[None]:
    """While this is held, it is not removed."""
    return in_use(use_lock_of(home))


def lock_for(home: Path) -> AbstractContextManager[bool]:
    """Beside the folder, so that it outlives a removal."""
    return locked(home.with_name(f".{home.name}.lock"), str(home))
