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
    @property
    def size(self) -> int: ...

    def take(self, offset: int, size: int) -> bytes:
        """Exactly these bytes. Ask for them in order: compressed data has no way back."""


def unpack(layout: str, source: Readable, offset: int) -> tuple[int, ...]:
    return struct.unpack(layout, source.take(offset, struct.calcsize(layout)))


@dataclass
class Window:
    descriptor: int
    start: int
    size: int
    _position: int = 0

    def part(self, offset: int, size: int) -> "Window":
        if not 0 <= offset <= offset + size <= self.size:
            raise MalformedError("it is cut short")
        return Window(self.descriptor, self.start + offset, size)

    def take(self, offset: int, size: int) -> bytes:
        if len(data := self.part(offset, size).peek(0, size)) < size:
            raise MalformedError("it is cut short")
        return data

    def peek(self, offset: int, size: int) -> bytes:
        """Fewer bytes near the end."""
        size = min(size, self.size - offset)
        return os.pread(self.descriptor, size, self.start + offset) if size > 0 <= offset else b""

    # What pyelftools needs of a file.

    def read(self, size: int) -> bytes:
        data = self.peek(self._position, size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position


@contextmanager
def opened(path: Path) -> Iterator[Window]:
    with path.open("rb", buffering=0) as file:
        yield Window(file.fileno(), 0, os.fstat(file.fileno()).st_size)
