"""Find device code that is stored as data, in an ordinary section or a file of any format."""

from collections.abc import Iterator
from contextlib import suppress

from hipbuild.gpu.binaries.bundle import COMPRESSED_MAGIC, MAGIC, Bundle, read_bundles
from hipbuild.gpu.binaries.byte_range import ByteRange, MalformedError
from hipbuild.gpu.binaries.code_object import HSA_MAGIC, read_code_object, size_of_code_object

_MAGICS = (MAGIC, COMPRESSED_MAGIC, HSA_MAGIC)
_CHUNK = 1 << 20


def find_embedded(window: ByteRange) -> Iterator[Bundle]:
    """Yield each bundle and bare code object found anywhere in `window`."""
    position = 0
    while position < window.size:
        chunk_start, chunk = position, window.peek(position, _CHUNK + len(MAGIC))
        for offset in sorted(index for magic in _MAGICS for index in _find_all(magic, chunk)):
            start = chunk_start + offset
            if start >= position and (bundle := _read_at(window.part(start, window.size - start))):
                yield bundle
                position = start + bundle.size
        position = max(position, chunk_start + _CHUNK)


def _find_all(magic: bytes, chunk: bytes) -> Iterator[int]:
    index = chunk.find(magic)
    while 0 <= index < _CHUNK:
        yield index
        index = chunk.find(magic, index + 1)


def _read_at(rest: ByteRange) -> Bundle | None:
    # Ignore false matches. A program that parses bundles also contains their magic bytes.
    with suppress(MalformedError):
        if not rest.starts_with(HSA_MAGIC):
            bundle = next(read_bundles(rest))
            return bundle if bundle.code_objects else None
        size = size_of_code_object(rest)
        if code := read_code_object(rest, 0, size):
            return Bundle((code,), rest.start, size)
    return None
