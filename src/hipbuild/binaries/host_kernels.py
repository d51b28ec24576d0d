"""The kernels that a file's host code counts on, found without running it.

At start-up, host code passes each kernel's name to `__hipRegisterFunction`. A stripped file has no
symbol for most kernels, so the names are taken from those calls.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.sections import Section

from hipbuild.binaries import limits
from hipbuild.binaries.elf import contents_of, parsed
from hipbuild.binaries.window import Window, opened

_REGISTER = b"__hipRegisterFunction"
_STUB = b"__device_stub__"

# x86-64. A call is direct, to a jump in the PLT, or it goes through the GOT at once.
_CALL = re.compile(rb"(?:\xe8|\xff\x15)(?=(....))", re.DOTALL)
_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(?=(....))", re.DOTALL)
# An address is loaded relative to the instruction (lea), or as a number (mov).
_ADDRESS = re.compile(
    rb"(?:(?P<relative>[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d])|[\xb9\xba])(?=(....))",
    re.DOTALL,
)
_NAME = re.compile(rb"[A-Za-z_$][\w$.]*(?=\0)")
_LONGEST_SET_UP = 128
_LONGEST_NAME = 1 << 16
_BLOCK = 1 << 22


@dataclass(frozen=True, kw_only=True)
class HostKernels:
    registered: frozenset[str] | None
    """None if it registers kernels in a way that cannot be read."""
    defined_stubs: frozenset[str]
    undefined_stubs: frozenset[str]


def read_host_kernels(path: Path) -> HostKernels:
    with opened(path) as window, parsed(window) as elf:
        image = _Image(window, list(elf.iter_sections()))
        stubs: dict[bool, set[str]] = {True: set(), False: set()}
        register = None
        for index, (name, is_defined) in enumerate(image.symbols()):
            if _STUB in name:
                stubs[is_defined].add(name.decode(errors="replace"))
            elif name == _REGISTER:
                register = index
        names = [] if register is None else list(image.names_passed_to(register))
    is_read = register is None or (names and all(names))
    return HostKernels(
        registered=frozenset(names) if is_read else None,
        defined_stubs=frozenset(stubs[True]),
        undefined_stubs=frozenset(stubs[False]),
    )


@dataclass(frozen=True)
class _Image:
    """Tables are unpacked here: pyelftools takes seconds for those of a large library."""

    window: Window
    sections: list[Section]

    def symbols(self) -> Iterator[tuple[bytes, bool]]:
        for table in self._of_type("SHT_DYNSYM"):
            strings = self._bytes(self.sections[table["sh_link"]])
            for start, section_index in self._rows(table, "<I2xH16x"):
                yield strings[start : strings.find(b"\0", start)], bool(section_index)

    def names_passed_to(self, symbol: int) -> Iterator[str]:
        """One for each call; empty where its argument is not understood."""
        slots = {
            address
            for table in self._of_type("SHT_RELA")
            for address, index in self._rows(table, "<Q4xI8x")
            if index == symbol
        }
        code = [s for s in self.sections if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]
        entries = slots | {
            section["sh_addr"] + jump.start()
            for section in code
            if section.name.startswith(".plt")
            for jump in _JUMP.finditer(self._bytes(section))
            if _destination(jump, section["sh_addr"]) in slots
        }
        for section in code:
            yield from self._names_in(
                contents_of(section, self.window), section["sh_addr"], entries
            )

    def _names_in(self, code: Window, address: int, entries: set[int]) -> Iterator[str]:
        for block_start in range(0, code.size, _BLOCK):
            lead = min(block_start, _LONGEST_SET_UP)
            block = code.peek(block_start - lead, lead + _BLOCK + 5)
            base, previous = address + block_start - lead, 0
            for call in _CALL.finditer(block, lead):
                if _destination(call, base) in entries:
                    start = max(previous, call.start() - _LONGEST_SET_UP)
                    loads = reversed(list(_ADDRESS.finditer(block, start, call.start())))
                    strings = (self._name_at(_loaded(load, base)) for load in loads)
                    yield next(filter(None, strings), "")
                    previous = call.end()

    def _name_at(self, address: int) -> str:
        for section in self.sections:
            offset = address - section["sh_addr"]
            if section.name.startswith(".rodata") and 0 <= offset < section["sh_size"]:
                name = _NAME.match(self.window.peek(section["sh_offset"] + offset, _LONGEST_NAME))
                return name[0].decode() if name else ""
        return ""

    def _of_type(self, kind: str) -> list[Section]:
        return [section for section in self.sections if section["sh_type"] == kind]

    def _bytes(self, section: Section) -> bytes:
        limits.check_size(f"the section {section.name}", section["sh_size"], limits.TABLE)
        return self.window.take(section["sh_offset"], section["sh_size"])

    def _rows(self, table: Section, layout: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self._bytes(table))


def _destination(instruction: re.Match[bytes], base: int) -> int:
    displacement = int.from_bytes(instruction.groups()[-1], "little", signed=True)
    return base + instruction.end() + 4 + displacement


def _loaded(load: re.Match[bytes], base: int) -> int:
    return _destination(load, base) if load["relative"] else int.from_bytes(load[2], "little")
