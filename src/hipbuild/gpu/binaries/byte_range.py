"""Bounds-checked reading of part of a file. It does not use mmap, so memory use stays low."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class MalformedError(Exception):
    """A file is corrupt, or exceeds a size limit."""


class Readable(Protocol):
    """Bytes that can be read from front to back."""

    size: int

    def take(self, offset: int, size: int) -> bytes:
        """Read exactly `size` bytes at `offset`.

        Successive reads must move forwards, because compressed data cannot seek.
        """


def unpack(layout: str, source: Readable, offset: int) -> tuple[int, ...]:
    """Read the integers that the `struct` format string `layout` describes, at `offset`."""
    return struct.unpack(layout, source.take(offset, struct.calcsize(layout)))


@dataclass
class ByteRange:
    """A range of bytes in an open file."""

    descriptor: int
    start: int
    size: int

    def part(self, offset: int, size: int) -> "ByteRange":
        """Return a subrange, or raise `MalformedError` if it is out of bounds."""
        if not 0 <= offset <= offset + size <= self.size:
            raise MalformedError("it is truncated")
        return ByteRange(self.descriptor, self.start + offset, size)

    def take(self, offset: int, size: int) -> bytes:
        """Read exactly `size` bytes, or raise `MalformedError`."""
        data = self.part(offset, size).peek(0, size)
        if len(data) < size:
            raise MalformedError("it is truncated")
        return data

    def peek(self, offset: int, size: int) -> bytes:
        """Read up to `size` bytes. The result is shorter at the end of the range."""
        size = min(size, self.size - offset)
        if size <= 0 or offset < 0:
            return b""
        return os.pread(self.descriptor, size, self.start + offset)

    def starts_with(self, magic: bytes) -> bool:
        """Return whether the range starts with `magic`."""
        return self.peek(0, len(magic)) == magic


@contextmanager
def open_byte_range(path: Path) -> Iterator[ByteRange]:
    """Open a file as a `ByteRange` that covers the whole file."""
    with path.open("rb", buffering=0) as file:
        yield ByteRange(file.fileno(), 0, os.fstat(file.fileno()).st_size)
