"""Read the symbols that GPU code exports, among which HIP looks up `__device__` variables.

A compressed bundle can only be read forwards, and a code object's section table comes after the
sections. The bundle must therefore be read twice, so this is only done if the host code registers a
variable.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hipbuild.gpu.binaries import limits
from hipbuild.gpu.binaries.bundle import SPIRV, Bundle, entries_of, open_bundle
from hipbuild.gpu.binaries.byte_range import MalformedError, Readable, open_byte_range, unpack
from hipbuild.gpu.targets.target import Target

# Where the section table starts, and its length.
_ELF_HEADER = "<40xQ12xH"
# The type, offset, size and linked section.
_SECTION = struct.Struct("<4xI16xQQI20x")
# Where the name starts, and the section.
_SYMBOL = struct.Struct("<I2xH16x")
_SHT_DYNSYM = 11


class _ByteRange(NamedTuple):
    offset: int
    size: int


def exported_symbols(path: Path, bundle: Bundle) -> dict[Target, set[str]]:
    """Return, for each target, the symbols defined by `bundle`, which is in the file at `path`."""
    with open_byte_range(path) as window:
        raw = window.part(bundle.offset, bundle.size)
        tables = list(_find_tables(open_bundle(raw)))
        source = open_bundle(raw)
        return {target: _read_names(source, *ranges) for target, *ranges in tables}


def _find_tables(source: Readable) -> Iterator[tuple[Target, _ByteRange, _ByteRange]]:
    """Yield (target, symbol table range, string table range) for each code object in a bundle."""
    for entry in entries_of(source)[0]:
        if entry.target == SPIRV:
            continue
        table_at, count = unpack(_ELF_HEADER, source, entry.offset)
        table = source.take(entry.offset + table_at, count * _SECTION.size)
        sections = list(_SECTION.iter_unpack(table))
        ranges = [_ByteRange(entry.offset + offset, size) for _, offset, size, _ in sections]
        for index, (kind, _, size, link) in enumerate(sections):
            if kind == _SHT_DYNSYM:
                if link >= count or size % _SYMBOL.size:
                    raise MalformedError("a code object's symbol table is corrupt")
                yield entry.target, ranges[index], ranges[link]


def _read_names(source: Readable, symbols: _ByteRange, strings: _ByteRange) -> set[str]:
    limits.check_size(
        "a code object's symbol table", symbols.size + strings.size, limits.MAX_TABLE_SIZE
    )
    content = {part: source.take(*part) for part in sorted((symbols, strings))}
    text = content[strings]
    starts = (start for start, section in _SYMBOL.iter_unpack(content[symbols]) if section)
    return {text[start : text.find(b"\0", start)].decode(errors="replace") for start in starts}
