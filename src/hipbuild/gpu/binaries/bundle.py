"""clang's offload bundles: one per source file, each with a code object per target."""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import zstandard

from hipbuild.gpu.binaries import limits
from hipbuild.gpu.binaries.code_object import (
    FIRST_VERSION_WITH_FEATURES,
    CodeObject,
    read_code_object,
)
from hipbuild.gpu.binaries.window import MalformedError, Readable, Window, unpack
from hipbuild.gpu.targets.catalog import is_listed
from hipbuild.gpu.targets.target import Target

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
SPIRV = Target("amdgcnspirv")

_TARGET_IN_ID = re.compile(rf"-amdhsa-(?:\w*-)??(gfx[\w:+-]+|{SPIRV})\Z", re.ASCII)
_LONGEST_ID = 1000
_PAGE = 4096
# After the magic, version and method: the sizes and a hash. Version 1 has no compressed size.
_COMPRESSED_HEADERS = {1: "<IQ", 2: "<IIQ", 3: "<QQQ"}
# Small, because four bytes of zstd can stand for 128 kB.
_FEED = 1 << 9
_READ = 1 << 18


@dataclass(frozen=True)
class Bundle:
    """The device code of one source file."""

    code_objects: tuple[CodeObject, ...]
    offset: int
    """With `size`, its place in the file, from where the runtime can be given it."""
    size: int
    compression: int | None = None
    """The version of its compressed format, if it is compressed."""

    @property
    def targets(self) -> set[Target]:
        """The targets that it has code for."""
        return {code.target for code in self.code_objects}

    @property
    def formats(self) -> set[str]:
        """The formats that a runtime must support to load it."""
        names = {f"code-object-v{code.version}" for code in self.code_objects if code.version}
        if self.compression:
            names.add(f"compressed-v{self.compression}")
        return names


class BundleEntry(NamedTuple):
    """One line of a bundle's table of contents: where the code for a target is."""

    offset: int
    size: int
    target: Target


def read_bundles(window: Window) -> Iterator[Bundle]:
    """Yield each bundle in a section or a file."""
    # Step by the stated sizes: the magic can also occur inside a payload.
    offset = 0
    while page := window.peek(offset, _PAGE):
        content = page.lstrip(b"\0")
        offset += len(page) - len(content)
        if not content:
            continue
        rest = window.part(offset, window.size - offset)
        if rest.starts_with(COMPRESSED_MAGIC):
            plain = _Compressed(rest)
            bundle = Bundle(_read_plain(plain)[0], rest.start, plain.finish(), plain.version)
        else:
            code_objects, size = _read_plain(rest)
            bundle = Bundle(code_objects, rest.start, size)
        yield bundle
        offset += bundle.size


def open_bundle(window: Window) -> Readable:
    """Return the uncompressed content of the bundle that `window` starts with."""
    return _Compressed(window) if window.starts_with(COMPRESSED_MAGIC) else window


def _read_plain(source: Readable) -> tuple[tuple[CodeObject, ...], int]:
    entries, size = entries_of(source)
    return tuple(_read_entry(source, *entry) for entry in entries), size


def entries_of(source: Readable) -> tuple[list[BundleEntry], int]:
    """Return a bundle's entries for GPUs, in the order of their offsets, and the bundle's size."""
    if source.take(0, min(source.size, len(MAGIC))) != MAGIC:
        raise MalformedError("it holds data that is not an offload bundle")
    (count,) = unpack("<Q", source, len(MAGIC))
    if count > limits.ENTRIES_IN_A_BUNDLE:
        raise MalformedError(
            f"a bundle claims {count} entries; the limit is {limits.ENTRIES_IN_A_BUNDLE}"
        )
    cursor = len(MAGIC) + 8
    entries = []
    for _ in range(count):
        offset, size, id_length = unpack("<QQQ", source, cursor)
        if id_length > _LONGEST_ID:
            raise MalformedError("a bundle's table of entries is damaged")
        entries.append((offset, size, source.take(cursor + 24, id_length).decode(errors="replace")))
        cursor += 24 + id_length
    end = max([cursor, *(offset + size for offset, size, _ in entries)])
    if end > source.size:
        raise MalformedError("a bundle is cut short")
    devices = (entry for entry in sorted(entries) if not entry[2].startswith("host-"))
    return [
        BundleEntry(offset, size, _target_in(entry_id)) for offset, size, entry_id in devices
    ], end


def _target_in(entry_id: str) -> Target:
    match = _TARGET_IN_ID.search(entry_id)
    if not match:
        raise MalformedError(f"the bundle entry {entry_id[:80]!r} names no AMD GPU")
    return Target.from_id(re.sub(r"(?<!xnack)(?<!sramecc)-$", "", match[1]))


def _read_entry(source: Readable, offset: int, size: int, target: Target) -> CodeObject:
    if target == SPIRV:
        return CodeObject(SPIRV)
    code = read_code_object(source, offset, size)
    if not code:
        raise MalformedError(f"the bundle entry for {target} holds no code object")
    if not _agree(target, code):
        raise MalformedError(f"the bundle entry for {target} holds code for {code.target}")
    return replace(code, target=target)


def _agree(named: Target, code: CodeObject) -> bool:
    processors = {named.processor.removesuffix("-strict"), code.target.processor}
    same_processor = len(processors) == 1 or not any(map(is_listed, processors))
    states_features = (code.version or 0) >= FIRST_VERSION_WITH_FEATURES
    return same_processor and (named.features == code.target.features or not states_features)


class _Compressed:
    """A compressed bundle, unpacked as it is read: one can hold gigabytes."""

    def __init__(self, window: Window) -> None:
        # `window` starts with the bundle, and may go on after it.
        version, method = unpack("<HH", window, len(COMPRESSED_MAGIC))
        if version not in _COMPRESSED_HEADERS or method > 1:
            raise MalformedError(f"a bundle has unknown compression ({version=}, {method=})")
        self.version: int = version
        *total, self.size, _hash = unpack(_COMPRESSED_HEADERS[version], window, 8)
        self._window = window.part(0, total[0]) if total else window
        self._states_its_end = bool(total)
        limits.check_unpacked_size("a bundle", self.size, packed=self._window.size)
        self._stream = (
            zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
        )
        self._consumed = 8 + struct.calcsize(_COMPRESSED_HEADERS[version])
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
