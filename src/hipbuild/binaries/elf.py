"""What a host ELF file needs from the system, and where its device code lies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from hipbuild.binaries.code_object import ELF_MAGIC
from hipbuild.binaries.malformed import MalformedError


@dataclass(frozen=True, kw_only=True)
class Linkage:
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    """The entries of RUNPATH and RPATH, empty ones included."""
    symbol_versions: tuple[str, ...]
    """As in GLIBC_2.34."""
    has_interpreter: bool
    has_external_code: bool
    """Its device code is in separate kpack files. patchelf corrupts such a library."""


@contextmanager
def _parsed(file: BinaryIO) -> Iterator[ELFFile]:
    try:
        yield ELFFile(file)
    except (ELFError, ConstructError, OSError, OverflowError, ValueError) as error:
        raise MalformedError(f"it is not a valid ELF file: {error}") from error


def read_linkage(path: Path) -> Linkage | None:
    """None for anything but a dynamically linked ELF file for the host."""
    with path.open("rb") as file:
        if file.read(len(ELF_MAGIC)) != ELF_MAGIC:
            return None
        with _parsed(file) as elf:
            return None if elf["e_machine"] == "EM_AMDGPU" else _linkage(elf)


def _linkage(elf: ELFFile) -> Linkage | None:
    sections = {section.name: section for section in elf.iter_sections()}
    dynamic, versions = sections.get(".dynamic"), sections.get(".gnu.version_r")
    if not isinstance(dynamic, DynamicSection):
        return None
    strings = {
        name: [getattr(tag, name) for tag in dynamic.iter_tags(f"DT_{name.upper()}")]
        for name in ("needed", "runpath", "rpath")
    }
    needs = versions.iter_versions() if isinstance(versions, GNUVerNeedSection) else ()
    return Linkage(
        needed=tuple(strings["needed"]),
        search_path=tuple(
            entry for path in strings["runpath"] + strings["rpath"] for entry in path.split(":")
        ),
        symbol_versions=tuple(version.name for _, entries in needs for version in entries),
        has_interpreter=".interp" in sections,
        has_external_code=".rocm_kpack_ref" in sections,
    )


def device_code_ranges(file: BinaryIO) -> list[tuple[int, int]]:
    """The start and end in `file` of each section that holds bundles."""
    with _parsed(file) as elf:
        return [
            (section["sh_offset"], section["sh_offset"] + section["sh_size"])
            for section in elf.iter_sections()
            if section.name == ".hip_fatbin" and section["sh_type"] != "SHT_NOBITS"
        ]
