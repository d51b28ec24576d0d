"""The symbols and relocations of a 64-bit ELF file.

The tables are parsed here because pyelftools takes seconds to parse them for a large library.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from elftools.elf.sections import Section

from hipbuild.gpu.binaries import limits
from hipbuild.gpu.binaries.byte_range import ByteRange, open_byte_range
from hipbuild.gpu.binaries.elf import parsed


class Symbol(NamedTuple):
    """One entry of a symbol table. `section` is 0 if another file must define it."""

    name: bytes
    section: int
    value: int
    size: int


class Relocation(NamedTuple):
    """A location that receives a symbol's address. `symbol` is an index into the symbol table."""

    place: int
    kind: int
    symbol: int
    addend: int


@dataclass(frozen=True)
class ElfTables:
    """Reads the symbol and relocation tables of one library, program or object file."""

    window: ByteRange
    sections: list[Section]
    is_object: bool

    def symbols(self, kind: str | None = None) -> list[Symbol]:
        """Return the symbols in the sections of type `kind`, such as SHT_SYMTAB.

        The default is the dynamic symbol table, or the full symbol table for an object file.
        """
        found = []
        for table in self.of_type(kind or ("SHT_SYMTAB" if self.is_object else "SHT_DYNSYM")):
            strings = self.bytes_of(self.sections[table["sh_link"]])
            for start, *fields in struct.iter_unpack("<I2xHQQ", self.bytes_of(table)):
                found.append(Symbol(strings[start : strings.find(b"\0", start)], *fields))
        return found

    def relocations(self, table: Section) -> Iterator[Relocation]:
        """Yield the entries of a section of the type SHT_RELA."""
        return map(Relocation._make, struct.iter_unpack("<QIIq", self.bytes_of(table)))

    def of_type(self, kind: str) -> list[Section]:
        """Return the sections of type `kind`, such as SHT_RELA."""
        return [section for section in self.sections if section["sh_type"] == kind]

    def bytes_of(self, section: Section) -> bytes:
        """Return a section's content. Raise `MalformedError` if it exceeds the size limit."""
        limits.check_size(f"the section {section.name}", section["sh_size"], limits.MAX_TABLE_SIZE)
        return self.window.take(section["sh_offset"], section["sh_size"])


@contextmanager
def tables_of(window: ByteRange) -> Iterator[ElfTables]:
    """Open an ELF file to read its symbols and relocations. Raise `MalformedError` if corrupt."""
    with parsed(window) as elf:
        yield ElfTables(window, list(elf.iter_sections()), is_object=elf["e_type"] == "ET_REL")


def read_symbols(path: Path) -> list[Symbol]:
    """Return the symbols that a library exports and imports."""
    with open_byte_range(path) as window, tables_of(window) as tables:
        return tables.symbols()
