"""Which installed programs run with a managed toolchain, so that its removal can warn of them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base.errors import HipbuildError
from hipbuild.base.records import digest_of, read_record, write_record
from hipbuild.toolchain import record
from hipbuild.toolchain.model import Toolchain


class _Dependent(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    folder: str
    """It counts for as long as this is there."""
    prefix: str


def note_dependent(toolchain: Toolchain, folder: Path, prefix: Path) -> None:
    home = next((parent for parent in toolchain.root.parents if record.provider_of(parent)), None)
    if home:
        path = home / "dependents" / f"{digest_of(ascii(folder))[:16]}.json"
        with suppress(OSError, UnicodeError):  # A site's toolchain is not the user's to remove.
            write_record(path, _Dependent(folder=str(folder), prefix=str(prefix)))


def dependents_of(home: Path) -> Iterator[str]:
    for path in sorted(home.glob("dependents/*.json")):
        with suppress(OSError, HipbuildError):
            if Path((dependent := read_record(path, _Dependent)).folder).exists():
                yield dependent.prefix
