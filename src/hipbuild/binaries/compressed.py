"""A compressed bundle, unpacked as it is read: one can hold gigabytes."""

import struct
import zlib

import zstandard

from hipbuild.binaries import limits
from hipbuild.binaries.window import MalformedError, Window, unpack

MAGIC = b"CCOB"

# After the magic, version and method: the sizes and a hash. Version 1 has no compressed size.
_HEADERS = {1: "<IQ", 2: "<IIQ", 3: "<QQQ"}
# Small, because four bytes of zstd can stand for 128 kB.
_FEED = 1 << 9
_READ = 1 << 18


class Compressed:
    def __init__(self, window: Window) -> None:
        """`window` starts with the bundle, and may go on after it."""
        version, method = unpack("<HH", window, len(MAGIC))
        if version not in _HEADERS or method > 1:
            raise MalformedError(f"a bundle has unknown compression ({version=}, {method=})")
        *total, self.size, _hash = unpack(_HEADERS[version], window, 8)
        self._window = window.part(0, total[0]) if total else window
        self._states_its_end = bool(total)
        limits.check_unpacked_size("a bundle", self.size, packed=self._window.size)
        self._stream = (
            zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
        )
        self._consumed = 8 + struct.calcsize(_HEADERS[version])
        self._input = memoryview(b"")
        self._chunk, self._chunk_start = b"", 0

    def take(self, offset: int, size: int) -> bytes:
        if size and offset < self._chunk_start:
            raise MalformedError("the parts of a compressed bundle overlap")
        data = bytearray()
        while True:
            start = offset + len(data) - self._chunk_start
            data += self._chunk[start : start + size - len(data)]
            if len(data) == size:
                return bytes(data)
            if self._stream.eof:
                raise MalformedError("it is cut short")
            self._advance()

    def finish(self) -> int:
        """Unpack the rest, to see that it is whole. Return the size in the file."""
        while not self._stream.eof:
            self._advance()
        if self._chunk_start + len(self._chunk) != self.size:
            raise MalformedError("a compressed bundle holds less than it states")
        if self._states_its_end:
            return self._window.size
        return self._consumed - len(self._stream.unused_data)

    def _advance(self) -> None:
        self._input = self._input or memoryview(self._window.peek(self._consumed, _READ))
        feed, self._input = self._input[:_FEED], self._input[_FEED:]
        if not feed:
            raise MalformedError("it is cut short")
        self._consumed += len(feed)
        self._chunk_start += len(self._chunk)
        try:
            self._chunk = self._stream.decompress(feed)
        except (zlib.error, zstandard.ZstdError) as error:
            raise MalformedError(f"a compressed bundle is damaged: {error}") from error
        if self._chunk_start + len(self._chunk) > self.size:
            raise MalformedError("a compressed bundle holds more than it states")
