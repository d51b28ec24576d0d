"""Find the kernels and device variables that a file's host code needs, without running it.

At startup, the host code of each source file passes its bundle to `__hipRegisterFatBinary`, each
kernel name to `__hipRegisterFunction`, and each variable name to `__hipRegisterVar` or a similar
function. A stripped file has no symbols for most of these names, so they are recovered from the
machine code of the calls. A call to `__hipUnregisterFatBinary` ends each source file's calls.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.sections import Section

from hipbuild.gpu.binaries import ar
from hipbuild.gpu.binaries.byte_range import ByteRange, open_byte_range
from hipbuild.gpu.binaries.code_object import ELF_MAGIC
from hipbuild.gpu.binaries.elf import contents_of
from hipbuild.gpu.binaries.tables import ElfTables, Symbol, tables_of

_KERNEL = b"__hipRegisterFunction"
_BUNDLE = b"__hipRegisterFatBinary"
_END = b"__hipUnregisterFatBinary"
_MANAGED = b"__hipRegisterManagedVar"
_VARIABLES = (b"__hipRegisterVar", _MANAGED, b"__hipRegisterSurface", b"__hipRegisterTexture")
_TAKES_A_VARIABLE = (
    *(b"hipMemcpyToSymbol", b"hipMemcpyToSymbolAsync"),
    *(b"hipMemcpyFromSymbol", b"hipMemcpyFromSymbolAsync"),
    *(b"hipGetSymbolAddress", b"hipGetSymbolSize"),
)
_REGISTRATION = (_KERNEL, _BUNDLE, _END, *_VARIABLES)
_STUB = b"__device_stub__"
# Each wrapper in this section contains a magic number, a version, and then a bundle's address.
_WRAPPERS = ".hipFatBinSegment"
_BUNDLE_IN_WRAPPER = 8

# x86-64 instructions. A call is either direct, to a jump in the PLT, or indirect through the GOT.
_CALL = re.compile(rb"(?:\xe8|\xff\x15)(?=(....))", re.DOTALL)
_CALL_OR_TAIL_CALL = re.compile(rb"(?:[\xe8\xe9]|\xff[\x15\x25])(?=(....))", re.DOTALL)
_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(?=(....))", re.DOTALL)
# An address is loaded relative to the instruction (lea), or as an immediate (mov).
_ADDRESS = re.compile(
    rb"(?:(?P<relative>[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d])|[\xb8-\xbf])(?=(....))",
    re.DOTALL,
)
# R_X86_64_PC32, PLT32, GOTPCREL and GOTPCRELX are relative to the end of their four bytes.
_PC_RELATIVE = (2, 4, 9, 41)
_NAME = re.compile(rb"[A-Za-z_$][\w$.]*(?=\0)")
_MANGLED_PART = re.compile(r"(\d+)(?!_GLOBAL__N)\D")
_MAX_CALL_SETUP = 128
_MAX_WRAPPER_SIZE = 1024
_MAX_WRAPPER_DEPTH = 4
_MAX_INSTRUCTION_SIZE = 7
_MAX_NAME_LENGTH = 1 << 16
_BLOCK = 1 << 22


@dataclass
class HostKernels:
    """The kernels and variables that the host code of an ELF file or static library expects."""

    placed: dict[int, set[str]] = field(default_factory=dict)
    """The kernel and variable names that each offload bundle must define, by its file offset."""
    unplaced: Counter[str] = field(default_factory=Counter)
    """The names that could not be traced to a bundle, with how many bundles must define each."""
    variables: set[str] = field(default_factory=set)
    """The registered names that are device variables. All other registered names are kernels."""
    is_fully_read: bool = True
    """False if the file registers kernels in a way that hipbuild cannot analyze."""
    defined_stubs: set[str] = field(default_factory=set)
    undefined_stubs: set[str] = field(default_factory=set)

    @property
    def registered(self) -> set[str]:
        """The names of all registered kernels and variables."""
        return set(self.unplaced).union(*self.placed.values())


@dataclass
class _SourceFile:
    """The kernels, variables and bundles that one source file registers with HIP at startup."""

    names: list[str] = field(default_factory=list)
    """The kernels and variables that the device code must have."""
    variables: list[str] = field(default_factory=list)
    """Every registered variable, including any that the compiler omitted from the device code."""
    bundles: list[int | None] = field(default_factory=list)


def read_host_kernels(path: Path) -> HostKernels:
    """Read which kernels a binary's host code registers with HIP, and which kernels it launches."""
    found = HostKernels()
    with open_byte_range(path) as window:
        parts = [window]
        if window.starts_with(ar.MAGIC):
            parts = [member for _, member in ar.members(window)]
        for part in parts:
            if part.starts_with(ELF_MAGIC):
                _read_part(part, found)
    return found


def _read_part(window: ByteRange, found: HostKernels) -> None:
    with tables_of(window) as tables:
        symbols = tables.symbols()
        for symbol in symbols:
            if _STUB in symbol.name:
                stubs = found.defined_stubs if symbol.section else found.undefined_stubs
                stubs.add(symbol.name.decode(errors="replace"))
        if any(symbol.name in (_KERNEL, *_VARIABLES) and not symbol.section for symbol in symbols):
            _add_names(_Code(tables, symbols).source_files(), found)


def _add_names(sources: list[_SourceFile], found: HostKernels) -> None:
    """Add the kernels and variables of `sources` to `found`, grouped by bundle where possible."""
    names = [name for source in sources for name in source.names]
    bundles = [bundle for source in sources for bundle in source.bundles]
    variables = {name for source in sources for name in source.variables}
    found.variables |= variables
    if not ((names or variables) and all(names)):
        found.is_fully_read = False
    elif None not in bundles and all(len(source.bundles) == 1 for source in sources):
        for source, bundle in zip(sources, filter(None, bundles), strict=True):
            found.placed.setdefault(bundle, set()).update(source.names)
    elif None not in bundles and 0 < len(bundles) == len(set(bundles)):
        # The linker reordered the functions, but each source file still has its own bundle.
        found.unplaced += Counter(names)
    else:
        found.unplaced |= Counter(set(names))


def _is_plain_global(name: str) -> bool:
    """Return whether a variable is neither static, in an unnamed namespace, nor from a template.

    `table` and `_ZN2ns5tableE` are plain. `_ZL5table` and `_Z5tableIlE` are not.
    """
    if not name.startswith("_Z"):
        return True
    rest = name.removeprefix("_ZN")
    while part := _MANGLED_PART.match(rest):
        rest = rest[part.end(1) + int(part[1]) :]
    return rest == "E"


class _Code:
    """Scans the x86-64 machine code of one ELF file for its calls to HIP.

    An object file has no addresses yet, so file offsets are used instead.
    """

    def __init__(self, tables: ElfTables, symbols: list[Symbol]) -> None:
        self._tables = tables
        self._symbols = symbols
        self._code = [s for s in tables.sections if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]
        self._strings = [s for s in tables.sections if s.name.startswith((".rodata", ".lrodata"))]
        self._data = [s for s in tables.sections if s["sh_flags"] & SH_FLAGS.SHF_WRITE]
        self._wrappers = [s for s in tables.sections if s.name == _WRAPPERS]
        self._bundles = [s for s in tables.sections if s.name == ".hip_fatbin"]
        # Maps the destination address of a call to the function's name.
        self._functions: dict[int, bytes] = {}
        # Maps the location of a relocation to the address that it resolves to.
        self._relocated: dict[int, int] = {}
        if tables.is_object:
            self._read_object_relocations()
        else:
            self._read_dynamic_relocations()

    def source_files(self) -> list[_SourceFile]:
        """Return what each source file registers with HIP. An unreadable name is given as ""."""
        sources = [_SourceFile()]
        for _, function, arguments in self._calls(_REGISTRATION, _CALL):
            if function == _KERNEL:
                sources[-1].names.append(self._name_among(arguments))
            elif function in _VARIABLES:
                name = self._name_among(arguments)
                sources[-1].variables.append(name)
                if function == _MANAGED or _is_plain_global(name) or self._is_used(arguments):
                    sources[-1].names.append(name)
            elif function == _BUNDLE:
                bundle = next(filter(None, map(self._bundle_of, arguments)), None)
                sources[-1].bundles.append(bundle)
            else:
                sources.append(_SourceFile())
        return [source for source in sources if source.names or source.bundles]

    def _is_used(self, arguments: list[int]) -> bool:
        """Return whether host code uses a device variable, given its registration's arguments.

        clang may omit a static or template variable from the device code and still register it.
        That is harmless if the host never uses the variable. The runtime identifies a variable by
        the address of its host copy, so a second reference to that address counts as a use.

        Host code also passes const objects around, such as rocThrust's `par`. A const object counts
        as used only if it is passed to HIP.
        """
        for address in arguments:
            if self._offset_of(address, self._data):
                return self._references[address] > 1
        return not self._constants_given_to_hip.isdisjoint(arguments)

    @cached_property
    def _constants_given_to_hip(self) -> set[int]:
        """The addresses of const variables that are passed to HIP, directly or through wrappers.

        A wrapper is a short function that calls HIP or another wrapper without loading a variable's
        address itself. In unoptimized builds, the templates in HIP's headers are such functions.
        """
        registered = {a for _, _, loaded in self._calls(_VARIABLES, _CALL) for a in loaded}
        constants = {a for a in registered if self._offset_of(a, self._strings)}
        mutable = {a for a in registered if self._offset_of(a, self._data)}
        given: set[int] = set()
        callees = set(_TAKES_A_VARIABLE)
        for _ in range(_MAX_WRAPPER_DEPTH):
            without_variable = []
            for location, _, loaded in self._calls(callees, _CALL_OR_TAIL_CALL):
                if not mutable.isdisjoint(loaded):
                    continue  # Any constant in this call is only the data to copy.
                if passed := [a for a in loaded if a in constants]:
                    given.add(passed[0])
                else:
                    without_variable.append(location)
            if not without_variable:
                break
            wrappers = self._short_functions_around(sorted(without_variable))
            self._functions |= wrappers
            callees = set(wrappers.values())
        return given

    def _short_functions_around(self, locations: list[int]) -> dict[int, bytes]:
        """Return the names, by start address, of the short functions that contain `locations`."""
        found = {}
        sections = self._tables.sections
        for symbol in (*self._symbols, *self._tables.symbols("SHT_SYMTAB")):
            if 0 < symbol.section < len(sections) and symbol.size <= _MAX_WRAPPER_SIZE:
                start = symbol.value
                if self._tables.is_object:
                    start += self._start_of(sections[symbol.section])
                if bisect_left(locations, start) < bisect_left(locations, start + symbol.size):
                    found[start] = symbol.name
        return found

    @cached_property
    def _references(self) -> Counter[int]:
        """How often the file refers to each address."""
        return Counter(self._relocated.values() if self._tables.is_object else self._addresses())

    def _addresses(self) -> Iterator[int]:
        """Yield each address that a linked file refers to in a relocation or an instruction."""
        for table in self._tables.of_type("SHT_RELA"):
            if table["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                yield from (entry.addend for entry in self._tables.relocations(table))
        for block, base, lead in self._blocks():
            loads = _ADDRESS.finditer(block, lead)
            yield from (self._loaded(load, base) for load in loads if load.start() < lead + _BLOCK)

    def _read_object_relocations(self) -> None:
        sections = self._tables.sections
        addresses = []
        for index, symbol in enumerate(self._symbols):
            if 0 < symbol.section < len(sections):
                addresses.append(self._start_of(sections[symbol.section]) + symbol.value)
            else:  # An undefined symbol has no address, so give it a unique negative one.
                addresses.append(-index)
            if symbol.name:
                self._functions[addresses[index]] = symbol.name
        for table in self._tables.of_type("SHT_RELA"):
            section = sections[table["sh_info"]]
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                for entry in self._tables.relocations(table):
                    addend = entry.addend + 4 if entry.kind in _PC_RELATIVE else entry.addend
                    location = self._start_of(section) + entry.place
                    self._relocated[location] = addresses[entry.symbol] + addend

    def _read_dynamic_relocations(self) -> None:
        wrappers = [range(s["sh_addr"], s["sh_addr"] + s["sh_size"]) for s in self._wrappers]
        for table in self._tables.of_type("SHT_RELA"):
            if not table["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                continue  # Left by --emit-relocs. It refers to a different symbol table.
            for entry in self._tables.relocations(table):
                symbol = self._symbols[entry.symbol]
                if any(entry.place in addresses for addresses in wrappers):
                    self._relocated[entry.place] = symbol.value + entry.addend
                elif symbol.name:
                    self._functions[entry.place] = symbol.name
        for section in self._code:
            if section.name.startswith(".plt"):
                for jump in _JUMP.finditer(self._tables.bytes_of(section)):
                    if name := self._functions.get(self._operand(jump, section["sh_addr"])):
                        self._functions[section["sh_addr"] + jump.start()] = name

    def _calls(
        self, functions: Collection[bytes], instruction: re.Pattern[bytes]
    ) -> Iterator[tuple[int, bytes, list[int]]]:
        """Yield (address, callee's name, arguments) for each call to one of `functions`.

        The arguments are the addresses that the instructions just before the call load, last first.
        `instruction` is a regex for the kinds of call instruction to look for.
        """
        for block, base, lead in self._blocks():
            previous = 0
            for call in instruction.finditer(block, lead):
                function = self._functions.get(self._operand(call, base))
                if function and function in functions and call.start() < lead + _BLOCK:
                    start = max(previous, call.start() - _MAX_CALL_SETUP)
                    loads = list(_ADDRESS.finditer(block, start, call.start()))
                    loaded = [self._loaded(load, base) for load in reversed(loads)]
                    yield base + call.start(), function, loaded
                    previous = call.end()

    def _blocks(self) -> Iterator[tuple[bytes, int, int]]:
        """Yield the machine code in overlapping blocks, as (bytes, address, leading overlap)."""
        for section in self._code:
            code = contents_of(section, self._tables.window)
            for start in range(0, code.size, _BLOCK):
                lead = min(start, _MAX_CALL_SETUP)
                block = code.peek(start - lead, lead + _BLOCK + _MAX_INSTRUCTION_SIZE)
                yield block, self._start_of(section) + start - lead, lead

    def _operand(self, instruction: re.Match[bytes], base: int) -> int:
        location = base + instruction.end()
        if self._tables.is_object:
            return self._relocated.get(location, 0)
        return location + 4 + int.from_bytes(instruction.groups()[-1], "little", signed=True)

    def _loaded(self, load: re.Match[bytes], base: int) -> int:
        if load["relative"] or self._tables.is_object:
            return self._operand(load, base)
        return int.from_bytes(load[2], "little")

    def _name_among(self, arguments: list[int]) -> str:
        return next(filter(None, map(self._name_at, arguments)), "")

    def _name_at(self, address: int) -> str:
        offset = self._offset_of(address, self._strings)
        name = _NAME.match(self._tables.window.peek(offset, _MAX_NAME_LENGTH)) if offset else None
        return name[0].decode() if name else ""

    def _bundle_of(self, wrapper: int) -> int | None:
        """Return a bundle's file offset, given the address passed to `__hipRegisterFatBinary`.

        That address is of a small wrapper struct, which points to the bundle.
        """
        window = self._tables.window
        location = wrapper + _BUNDLE_IN_WRAPPER
        stored_at = self._offset_of(location, self._wrappers)
        if not stored_at:
            return None
        address = self._relocated.get(location, int.from_bytes(window.peek(stored_at, 8), "little"))
        offset = self._offset_of(address, self._bundles)
        return window.start + offset if offset else None

    def _offset_of(self, address: int, sections: list[Section]) -> int | None:
        for section in sections:
            inside = address - self._start_of(section)
            if 0 <= inside < section["sh_size"]:
                return int(section["sh_offset"] + inside)
        return None

    def _start_of(self, section: Section) -> int:
        if not self._tables.is_object:
            return int(section["sh_addr"])
        if section["sh_type"] == "SHT_NOBITS":  # Its file offset is not unique, so invent one.
            return int(section["sh_name"] + 1) << 40
        return int(section["sh_offset"])
