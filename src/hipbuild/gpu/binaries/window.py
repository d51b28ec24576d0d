"""Bounds-checked reading of part of a file. Nothing is mapped, so memory stays small."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class MalformedError(Exception):
    """A file is not what its first bytes claim, or is beyond a limit."""


class Readable(Protocol):
    """Bytes that can be read from front to back."""

    size: int

    def take(self, offset: int, size: int) -> bytes:
        """Return exactly these bytes. Ask in order: compressed data has no way back."""


def unpack(layout: str, source: Readable, offset: int) -> tuple[int, ...]:
    """Read the numbers of a `struct` layout at `offset`."""
    return struct.unpack(layout, source.take(offset, struct.calcsize(layout)))


@dataclass
class Window:
    """A range of bytes in an open file."""

    descriptor: int
    start: int
    size: int

    def part(self, offset: int, size: int) -> "Window":
        """Return a window inside this one, or raise `MalformedError`."""
        if not 0 <= offset <= offset + size <= self.size:
            raise MalformedError("it is cut short")
        return Window(self.descriptor, self.start + offset, size)

    def take(self, offset: int, size: int) -> bytes:
        """Return exactly these bytes, or raise `MalformedError`."""
        data = self.part(offset, size).peek(0, size)
        if len(data) < size:
            raise MalformedError("it is cut short")
        return data

    def peek(self, offset: int, size: int) -> bytes:
        """Return these bytes, or fewer near the end."""
        size = min(size, self.size - offset)
        if size <= 0 or offset < 0:
            return b""
        return os.pread(self.descriptor, size, self.start + offset)

    def starts_with(self, magic: bytes) -> bool:
        """Tell whether these are its first bytes."""
        return self.peek(0, len(magic)) == magic


@contextmanager
def open_window(path: Path) -> Iterator[Window]:
    """Open a whole file as a window."""
    with path.open("rb", buffering=0) as file:
        yield Window(file.fileno(), 0, os.fstat(file.fileno()).st_size)
