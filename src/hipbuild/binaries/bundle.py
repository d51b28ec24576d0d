"""clang's offload bundles: one per source file, each with a code object per target."""

import re
import zlib
from collections.abc import Iterator

from hipbuild.binaries.code_object import is_code_object, target_in_header
from hipbuild.binaries.malformed import Bytes, MalformedError, unpack
from hipbuild.gfx import Target

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
LARGEST_BUNDLE = 2 << 30

Bundle = tuple[Target, ...]

_SPIRV = "amdgcnspirv"
_TARGET_IN_ID = re.compile(rf"-amdhsa-(?:\w*-)??(gfx.+|{_SPIRV})$")
_NOT_PADDING = re.compile(rb"[^\0]")
# After the magic, version and method. Version 1 does not state its compressed size.
_COMPRESSED_HEADERS = {1: ("<IQ", 20), 2: ("<IIQ", 24), 3: ("<QQQ", 32)}
# Small, because a few bytes of compressed input can stand for megabytes.
_FEED = 1 << 12


def read_bundles(data: Bytes, start: int, end: int) -> Iterator[Bundle]:
    """Step by the stated sizes: the magic can also occur inside a payload."""
    while content := _NOT_PADDING.search(data, start, end):
        start = content.start()
        if data[start : start + len(COMPRESSED_MAGIC)] == COMPRESSED_MAGIC:
            plain, start = _decompress(data, start, end)
            yield _read_plain(plain, 0, len(plain))[0]
        else:
            bundle, start = _read_plain(data, start, end)
            yield bundle


def _read_plain(data: Bytes, start: int, end: int) -> tuple[Bundle, int]:
    cursor = start + len(PLAIN_MAGIC)
    if data[start:cursor] != PLAIN_MAGIC:
        raise MalformedError("it holds data that is not an offload bundle")
    (count,) = unpack("<Q", data, cursor, end)
    cursor += 8
    targets = []
    stop = cursor
    for _ in range(count):
        offset, size, id_length = unpack("<QQQ", data, cursor, end)
        cursor += 24 + id_length
        first, last = start + offset, start + offset + size
        stop = max(stop, cursor, last)
        if stop > end:
            raise MalformedError("a bundle is cut short")
        entry_id = data[cursor - id_length : cursor].decode(errors="replace")
        if not entry_id.startswith("host-"):
            targets.append(_entry_target(entry_id, data, first, last))
    return tuple(targets), stop


def _entry_target(entry_id: str, data: Bytes, start: int, end: int) -> Target:
    if not (match := _TARGET_IN_ID.search(entry_id)):
        raise MalformedError(f"the bundle entry {entry_id[:80]!r} names no AMD GPU")
    target = Target.from_id(re.sub(r"(?<!xnack)(?<!sramecc)-$", "", match[1]))
    if target.processor == _SPIRV:
        return target
    if not is_code_object(data, start, end):
        raise MalformedError(f"the bundle entry for {target} holds no code object")
    actual = target_in_header(data, start, end)
    if actual and actual.processor != target.processor.removesuffix("-strict"):
        raise MalformedError(f"the bundle entry for {target} holds code for {actual}")
    return target


def _decompress(data: Bytes, start: int, end: int) -> tuple[bytearray, int]:
    import zstandard

    version, method = unpack("<HH", data, start + 4, end)
    if version not in _COMPRESSED_HEADERS or method > 1:
        raise MalformedError(f"a bundle has unknown compression ({version=}, {method=})")
    layout, header_size = _COMPRESSED_HEADERS[version]
    *total, plain_size, _hash = unpack(layout, data, start + 8, end)
    if plain_size > LARGEST_BUNDLE:
        raise MalformedError(f"a bundle claims {plain_size} bytes; the limit is {LARGEST_BUNDLE}")
    stream = zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
    plain = bytearray()
    cursor = start + header_size
    try:
        while not stream.eof and cursor < end and len(plain) <= plain_size:
            chunk = data[cursor : min(cursor + _FEED, end)]
            plain += stream.decompress(chunk)
            cursor += len(chunk)
    except (zlib.error, zstandard.ZstdError) as error:
        raise MalformedError(f"a compressed bundle is damaged: {error}") from error
    if not stream.eof or len(plain) != plain_size:
        raise MalformedError("a compressed bundle does not have the size that it states")
    return plain, max([cursor - len(stream.unused_data), *(start + size for size in total)])
