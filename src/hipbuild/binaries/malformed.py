"""Bounds-checked reading of binary data."""

import mmap
import struct

Bytes = bytes | bytearray | mmap.mmap


class MalformedError(Exception):
    """A file is not what its first bytes claim."""


def unpack(layout: str, data: Bytes, offset: int, end: int) -> tuple[int, ...]:
    if offset + struct.calcsize(layout) > end:
        raise MalformedError("it ends in the middle of a header")
    return struct.unpack_from(layout, data, offset)
