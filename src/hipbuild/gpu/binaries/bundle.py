"""Read clang's offload bundles. Each source file has one, with a code object per target."""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import zstandard

from hipbuild.gpu.binaries import limits
from hipbuild.gpu.binaries.byte_range import ByteRange, MalformedError, Readable, unpack
from hipbuild.gpu.binaries.code_object import (
    FIRST_VERSION_WITH_FEATURES,
    CodeObject,
    read_code_object,
)
from hipbuild.gpu.targets.catalog import is_listed
from hipbuild.gpu.targets.target import Target

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
SPIRV = Target("amdgcnspirv")

_TARGET_IN_ID = re.compile(rf"-amdhsa-(?:\w*-)??(gfx[\w:+-]+|{SPIRV})\Z", re.ASCII)
_MAX_ID_LENGTH = 1000
_PAGE = 4096
# After the magic, version and method: the sizes and a hash. Version 1 has no compressed size.
_COMPRESSED_HEADERS = {1: "<IQ", 2: "<IIQ", 3: "<QQQ"}
# Feed the decompressor small pieces, because four bytes of zstd can expand to 128 kB.
_FEED_SIZE = 1 << 9
_READ_SIZE = 1 << 18


@dataclass(frozen=True)
class Bundle:
    """An offload bundle: the GPU code of one source file, with a code object for each target."""

    code_objects: tuple[CodeObject, ...]
    offset: int
    """The position in the file, in bytes, at which the bundle starts."""
    size: int
    compression: int | None = None
    """The version of the compressed bundle format, or None if the bundle is not compressed."""

    @property
    def targets(self) -> set[Target]:
        """The targets that the bundle has code for."""
        return {code.target for code in self.code_objects}

    @property
    def formats(self) -> set[str]:
        """The formats that HIP must support to load the bundle, such as `code-object-v6`."""
        names = {f"code-object-v{code.version}" for code in self.code_objects if code.version}
        if self.compression:
            names.add(f"compressed-v{self.compression}")
        return names


class BundleEntry(NamedTuple):
    """An entry in a bundle's table of contents: the location of one target's code."""

    offset: int
    size: int
    target: Target


def read_bundles(window: ByteRange) -> Iterator[Bundle]:
    """Yield each offload bundle in `window`, which is an ELF section or a whole file."""
    # Advance by the declared sizes instead of searching: the magic can also occur in a payload.
    offset = 0
    while page := window.peek(offset, _PAGE):
        content = page.lstrip(b"\0")
        offset += len(page) - len(content)
        if not content:
            continue
        rest = window.part(offset, window.size - offset)
        if rest.starts_with(COMPRESSED_MAGIC):
            stream = _Compressed(rest)
            bundle = Bundle(
                _read_code_objects(stream)[0], rest.start, stream.finish(), stream.version
            )
        else:
            code_objects, size = _read_code_objects(rest)
            bundle = Bundle(code_objects, rest.start, size)
        yield bundle
        offset += bundle.size


def open_bundle(window: ByteRange) -> Readable:
    """Return the uncompressed content of the bundle that `window` starts with."""
    return _Compressed(window) if window.starts_with(COMPRESSED_MAGIC) else window


def _read_code_objects(source: Readable) -> tuple[tuple[CodeObject, ...], int]:
    entries, size = entries_of(source)
    return tuple(_read_entry(source, *entry) for entry in entries), size


def entries_of(source: Readable) -> tuple[list[BundleEntry], int]:
    """Parse a bundle's table of contents. Return its GPU entries by offset, and its total size."""
    if source.take(0, min(source.size, len(MAGIC))) != MAGIC:
        raise MalformedError("it contains data that is not an offload bundle")
    (count,) = unpack("<Q", source, len(MAGIC))
    if count > limits.MAX_BUNDLE_ENTRIES:
        raise MalformedError(
            f"a bundle declares {count} entries; the limit is {limits.MAX_BUNDLE_ENTRIES}"
        )
    cursor = len(MAGIC) + 8
    entries = []
    for _ in range(count):
        offset, size, id_length = unpack("<QQQ", source, cursor)
        if id_length > _MAX_ID_LENGTH:
            raise MalformedError("a bundle's table of contents is corrupt")
        entries.append((offset, size, source.take(cursor + 24, id_length).decode(errors="replace")))
        cursor += 24 + id_length
    end = max([cursor, *(offset + size for offset, size, _ in entries)])
    if end > source.size:
        raise MalformedError("a bundle is truncated")
    device_entries = [
        BundleEntry(offset, size, _target_in(entry_id))
        for offset, size, entry_id in sorted(entries)
        if not entry_id.startswith("host-")
    ]
    return device_entries, end


def _target_in(entry_id: str) -> Target:
    match = _TARGET_IN_ID.search(entry_id)
    if not match:
        raise MalformedError(f"the bundle entry {entry_id[:80]!r} is not for an AMD GPU")
    return Target.from_id(re.sub(r"(?<!xnack)(?<!sramecc)-$", "", match[1]))


def _read_entry(source: Readable, offset: int, size: int, target: Target) -> CodeObject:
    if target == SPIRV:
        return CodeObject(SPIRV)
    code = read_code_object(source, offset, size)
    if not code:
        raise MalformedError(f"the bundle entry for {target} contains no code object")
    if not _matches_entry(target, code):
        raise MalformedError(f"the bundle entry for {target} contains code for {code.target}")
    return replace(code, target=target)


def _matches_entry(declared: Target, code: CodeObject) -> bool:
    """Return whether a code object is for the target that its bundle entry declares."""
    processors = {declared.processor.removesuffix("-strict"), code.target.processor}
    same_processor = len(processors) == 1 or not any(map(is_listed, processors))
    records_features = (code.version or 0) >= FIRST_VERSION_WITH_FEATURES
    return same_processor and (declared.features == code.target.features or not records_features)


class _Compressed:
    """A compressed bundle. It is decompressed as a stream, because it can be gigabytes large."""

    def __init__(self, window: ByteRange) -> None:
        # `window` starts with the bundle, and may extend beyond it.
        version, method = unpack("<HH", window, len(COMPRESSED_MAGIC))
        if version not in _COMPRESSED_HEADERS or method > 1:
            raise MalformedError(f"a bundle has unknown compression ({version=}, {method=})")
        self.version: int = version
        *total, self.size, _hash = unpack(_COMPRESSED_HEADERS[version], window, 8)
        self._window = window.part(0, total[0]) if total else window
        self._has_total_size = bool(total)
        limits.check_unpacked_size("a bundle", self.size, packed=self._window.size)
        self._stream = (
            zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
        )
        self._consumed = 8 + struct.calcsize(_COMPRESSED_HEADERS[version])
        self._input = memoryview(b"")
        self._chunk = b""
        self._chunk_start = 0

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
                raise MalformedError("it is truncated")
            self._advance()

    def finish(self) -> int:
        """Decompress the rest of the bundle to validate it, and return its compressed size."""
        while not self._stream.eof:
            self._advance()
        if self._chunk_start + len(self._chunk) != self.size:
            raise MalformedError("a compressed bundle is smaller than its declared size")
        if self._has_total_size:
            return self._window.size
        return self._consumed - len(self._stream.unused_data)

    def _advance(self) -> None:
        self._input = self._input or memoryview(self._window.peek(self._consumed, _READ_SIZE))
        feed, self._input = self._input[:_FEED_SIZE], self._input[_FEED_SIZE:]
        if not feed:
            raise MalformedError("it is truncated")
        self._consumed += len(feed)
        self._chunk_start += len(self._chunk)
        try:
            self._chunk = self._stream.decompress(feed)
        except (zlib.error, zstandard.ZstdError) as error:
            raise MalformedError(f"a compressed bundle is corrupt: {error}") from error
        if self._chunk_start + len(self._chunk) > self.size:
            raise MalformedError("a compressed bundle is larger than its declared size")
