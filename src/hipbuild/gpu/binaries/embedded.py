"""Find device code that is held as data: inside another section, or in a file of any format."""

from collections.abc import Iterator
from contextlib import suppress

from hipbuild.gpu.binaries.bundle import COMPRESSED_MAGIC, MAGIC, Bundle, read_bundles
from hipbuild.gpu.binaries.code_object import HSA_MAGIC, read_code_object, size_of_code_object
from hipbuild.gpu.binaries.window import MalformedError, Window

_MAGICS = (MAGIC, COMPRESSED_MAGIC, HSA_MAGIC)
_CHUNK = 1 << 20


def find_embedded(window: Window) -> Iterator[Bundle]:
    """Yield each bundle and each bare code object that lies anywhere in `window`."""
    position = 0
    while position < window.size:
        chunk_start, chunk = position, window.peek(position, _CHUNK + len(MAGIC))
        for offset in sorted(place for magic in _MAGICS for place in _places_of(magic, chunk)):
            start = chunk_start + offset
            if start >= position and (bundle := _read_at(window.part(start, window.size - start))):
                yield bundle
                position = start + bundle.size
        position = max(position, chunk_start + _CHUNK)


def _places_of(magic: bytes, chunk: bytes) -> Iterator[int]:
    place = chunk.find(magic)
    while 0 <= place < _CHUNK:
        yield place
        place = chunk.find(magic, place + 1)


def _read_at(rest: Window) -> Bundle | None:
    # A program that reads bundles has their magic too, with anything after it.
    with suppress(MalformedError):
        if not rest.starts_with(HSA_MAGIC):
            bundle = next(read_bundles(rest))
            return bundle if bundle.code_objects else None
        size = size_of_code_object(rest)
        if code := read_code_object(rest, 0, size):
            return Bundle((code,), rest.start, size)
    return None
