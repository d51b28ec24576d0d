"""Read a host ELF file's dynamic linking information, and locate its device code."""

from __future__ import annotations

import itertools
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from hipbuild.gpu.binaries.byte_range import ByteRange, MalformedError, open_byte_range
from hipbuild.gpu.binaries.code_object import ELF_MAGIC, HEADER_SIZE, is_code_object

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import Section

# A corrupt list of symbol versions can contain a cycle.
_MAX_VERSIONS = 5000
_DF_1_PIE = 0x08000000
# A symbol's binding and type, and its section.
_SYMBOL = struct.Struct("<4xBxH16x")
_UNDEFINED, _GLOBAL, _WEAK = 0, 1, 2
_EXECUTABLE = 4
_FATBIN = ".hip_fatbin"
# Prefixes of the sections where an object file stores bitcode that is not linked yet.
# Intel's SYCL compiler uses the first prefix too, so the triple must be AMD's.
_UNLINKED = re.compile(r"__CLANG_OFFLOAD_BUNDLE__.*-amd-|\.llvm\.offloading")


@dataclass(frozen=True, kw_only=True)
class Linkage:
    """The information that the dynamic loader reads from an ELF file."""

    soname: str | None
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    """The entries of RUNPATH and RPATH, empty ones included."""
    symbol_versions: tuple[str, ...]
    """The symbol versions that the file requires, such as GLIBC_2.34."""
    own_versions: tuple[str, ...]
    """The symbol versions that the file defines."""
    interpreter: str | None
    """The path of the dynamic loader, if the file is a program."""
    is_static_program: bool
    cpu: str
    has_external_code: bool
    """Whether the GPU code is in separate .kpack files. patchelf corrupts such libraries."""


@dataclass(frozen=True)
class HostFile:
    """A CPU ELF file's dynamic linking information, and its sections that may contain GPU code."""

    linkage: Linkage | None
    registered: Sequence[ByteRange] = ()
    """The .hip_fatbin sections, whose GPU code is registered with HIP at startup."""
    data: Sequence[ByteRange] = ()
    """The data sections, in which GPU code may be embedded as ordinary bytes."""
    has_unlinked_code: bool = False


@dataclass
class _WindowFile:
    """Adapts a `ByteRange` to the file interface that pyelftools uses."""

    window: ByteRange
    position: int = 0

    def read(self, size: int) -> bytes:
        data = self.window.peek(self.position, size)
        self.position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.window.size)[whence]
        return self.position

    def tell(self) -> int:
        return self.position


@contextmanager
def parsed(window: ByteRange) -> Iterator[ELFFile]:
    """Open an ELF file with pyelftools. Raise `MalformedError` if the file is corrupt."""
    from elftools.elf.elffile import ELFFile

    try:
        yield ELFFile(cast("IO[bytes]", _WindowFile(window)))
    except (MalformedError, OSError):
        raise
    except Exception as error:  # pyelftools raises almost any exception type on corrupt input.
        raise MalformedError(f"it is not a valid ELF file: {error}") from error


def contents_of(section: Section, window: ByteRange) -> ByteRange:
    """Return the byte range of `section` within the ELF file in `window`."""
    return window.part(section["sh_offset"], section["sh_size"])


def read_host_file(window: ByteRange) -> HostFile:
    """Read an ELF file's dynamic linking information, and find the sections with GPU code."""
    with parsed(window) as elf:
        sections = list(elf.iter_sections())
        linkage = _linkage(elf, {section.name: section for section in sections}, window)
        if linkage and linkage.has_external_code:
            return HostFile(linkage)
        progbits = [section for section in sections if section["sh_type"] == "SHT_PROGBITS"]
        return HostFile(
            linkage,
            registered=[contents_of(s, window) for s in progbits if s.name == _FATBIN],
            data=[contents_of(s, window) for s in progbits if _is_data_section(s)],
            has_unlinked_code=any(_UNLINKED.match(section.name) for section in sections),
        )


def _is_data_section(section: Section) -> bool:
    is_instructions = section["sh_flags"] & _EXECUTABLE
    return not (is_instructions or section.name.startswith((_FATBIN, ".debug_", ".eh_frame")))


def read_linkage(path: Path) -> Linkage | None:
    """Return a file's dynamic linking information, or None unless it is a dynamic CPU ELF file."""
    with open_byte_range(path) as window:
        header = window.peek(0, HEADER_SIZE)
        if not header.startswith(ELF_MAGIC) or is_code_object(header):
            return None
        return read_host_file(window).linkage


def imported_symbols(library: Path) -> list[str]:
    """Return the undefined symbols of a dynamically linked file."""
    from elftools.elf.sections import SymbolTableSection

    with open_byte_range(library) as window, parsed(window) as elf:
        table = elf.get_section_by_name(".dynsym")
        symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
        return [symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"]


def weaken_undefined_symbols(library: Path) -> None:
    """Mark each symbol that a 64-bit library imports as weak. The file is changed in place."""
    with open_byte_range(library) as window, parsed(window) as elf:
        table = contents_of(next(elf.iter_sections("SHT_DYNSYM")), window)
        symbols = table.take(0, table.size)
    with library.open("r+b") as file:
        for number, (kind, section) in enumerate(_SYMBOL.iter_unpack(symbols)):
            if section == _UNDEFINED and kind >> 4 == _GLOBAL:
                file.seek(table.start + number * _SYMBOL.size + 4)
                file.write(bytes([_WEAK << 4 | kind & 0xF]))


def _linkage(elf: ELFFile, sections: dict[str, Section], window: ByteRange) -> Linkage | None:
    from elftools.elf.dynamic import DynamicSection

    dynamic = sections.get(".dynamic")
    if not isinstance(dynamic, DynamicSection):
        return None
    tags = list(dynamic.iter_tags())
    strings = {
        name: [getattr(tag, name) for tag in tags if tag["d_tag"] == f"DT_{name.upper()}"]
        for name in ("soname", "needed", "runpath", "rpath")
    }
    interp = sections.get(".interp")
    loader = b"" if interp is None else contents_of(interp, window).peek(0, 4096)
    is_pie = any(tag["d_tag"] == "DT_FLAGS_1" and tag["d_val"] & _DF_1_PIE for tag in tags)
    return Linkage(
        soname=next(iter(strings["soname"]), None),
        needed=tuple(strings["needed"]),
        search_path=tuple(
            entry for path in strings["runpath"] + strings["rpath"] for entry in path.split(":")
        ),
        symbol_versions=_versions(sections.get(".gnu.version_r")),
        own_versions=_versions(sections.get(".gnu.version_d")),
        interpreter=os.fsdecode(loader.partition(b"\0")[0]) or None,
        is_static_program=is_pie and not loader,
        cpu=elf.get_machine_arch(),
        has_external_code=".rocm_kpack_ref" in sections,
    )


def _versions(section: Section | None) -> tuple[str, ...]:
    from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection

    if not isinstance(section, GNUVerNeedSection | GNUVerDefSection):
        return ()
    groups = itertools.islice(section.iter_versions(), _MAX_VERSIONS)
    names = (version.name for _, versions in groups for version in versions)
    return tuple(dict.fromkeys(itertools.islice(names, _MAX_VERSIONS)))
