"""The `ar` format, of static libraries and Debian packages."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from hipbuild.binaries.malformed import MalformedError

MAGIC = b"!<arch>\n"
_HEADER_SIZE = 60


@dataclass(frozen=True)
class Member:
    name: str
    offset: int
    size: int


def members(file: BinaryIO) -> Iterator[Member]:
    offset = len(MAGIC)
    while True:
        file.seek(offset)
        if not (header := file.read(_HEADER_SIZE)):
            return
        size = header[48:58].strip()
        if not (header.endswith(b"`\n") and size.isdigit()):
            raise MalformedError("an archive member has a damaged header")
        offset += _HEADER_SIZE
        yield Member(header[:16].decode(errors="replace").rstrip(" /"), offset, int(size))
        offset += int(size) + int(size) % 2
