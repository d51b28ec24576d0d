"""Read a code object: the ELF file that contains the device code for one target.

Only the headers and metadata near its start are read, so a large one never has to fit in memory.
"""

import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from hipbuild.gpu.binaries import limits
from hipbuild.gpu.binaries.byte_range import MalformedError, Readable
from hipbuild.gpu.targets.catalog import processor_with_mach
from hipbuild.gpu.targets.target import Target

ELF_MAGIC = b"\x7fELF"
# 64 bits, little-endian, for AMD's HSA runtime.
HSA_MAGIC = ELF_MAGIC + b"\x02\x01\x01\x40"
HEADER_SIZE = 64
FIRST_VERSION_WITH_FEATURES = 4

_ET_REL = b"\x01\x00"
_EM_AMDGPU = b"\xe0\x00"
# The ABI version, where the segment and section tables start, the flags, and the tables' lengths.
_HEADER = struct.Struct("<8xB23xQQI4xH2xH2x")
_SEGMENT = struct.Struct("<I4xQ16xQ16x")
_SECTION_SIZE = 64
_PT_NOTE = 4
_NT_AMDGPU_METADATA = 32
_FIRST_VERSION = 2
_FEATURE_SHIFTS = (("sramecc", 10), ("xnack", 8))
_FEATURE_STATES = {2: False, 3: True}  # 0 is "unsupported" and 1 is "any".


class Kernel(msgspec.Struct, gc=False):
    """A GPU kernel's name, and the registers and memory that it uses."""

    name: str = msgspec.field(name=".name")
    vgprs: int = msgspec.field(default=0, name=".vgpr_count")
    agprs: int = msgspec.field(default=0, name=".agpr_count")
    sgprs: int = msgspec.field(default=0, name=".sgpr_count")
    vgpr_spills: int = msgspec.field(default=0, name=".vgpr_spill_count")
    sgpr_spills: int = msgspec.field(default=0, name=".sgpr_spill_count")
    lds_bytes: int = msgspec.field(default=0, name=".group_segment_fixed_size")
    scratch_bytes: int = msgspec.field(default=0, name=".private_segment_fixed_size")
    wavefront_size: int = msgspec.field(default=0, name=".wavefront_size")
    required_workgroup: tuple[int, ...] = msgspec.field(default=(), name=".reqd_workgroup_size")


class _Metadata(msgspec.Struct):
    kernels: list[Kernel] = msgspec.field(default_factory=list, name="amdhsa.kernels")
    target: str = msgspec.field(default="", name="amdhsa.target")


@dataclass(frozen=True)
class CodeObject:
    """The device code for one target."""

    target: Target
    version: int | None = None
    """The code object format version, or None for SPIR-V, which is compiled when it is loaded."""
    kernels: tuple[Kernel, ...] = ()
    is_linked: bool = True
    """False for a relocatable object file, which must be linked before a runtime can load it."""


def is_code_object(header: bytes) -> bool:
    """Return whether this is the header of an ELF file for an AMD GPU."""
    return header.startswith(ELF_MAGIC) and header[18:20] == _EM_AMDGPU


def size_of_code_object(source: Readable) -> int:
    """Return the size of the code object that `source` starts with."""
    _, segments_at, sections_at, _, segments, sections = _HEADER.unpack(source.take(0, HEADER_SIZE))
    table = source.take(segments_at, segments * _SEGMENT.size)
    ends = [offset + length for _, offset, length in _SEGMENT.iter_unpack(table)]
    size: int = max(HEADER_SIZE, sections_at + sections * _SECTION_SIZE, *ends)
    if size > source.size:
        raise MalformedError("a code object is truncated")
    return size


def read_code_object(source: Readable, start: int, size: int) -> CodeObject | None:
    """Read the code object at `start`, or return None if the bytes are something else."""

    def take(offset: int, length: int) -> bytes:
        if offset + length > size:
            raise MalformedError("a code object is truncated")
        return source.take(start + offset, length)

    header = take(0, HEADER_SIZE) if size >= HEADER_SIZE else b""
    if not is_code_object(header):
        return None
    abi, segments_at, sections_at, flags, segments, sections = _HEADER.unpack(header)
    if sections_at + sections * _SECTION_SIZE > size:
        raise MalformedError("a code object is truncated")
    notes: list[_Metadata] = []
    for kind, offset, length in _SEGMENT.iter_unpack(take(segments_at, segments * _SEGMENT.size)):
        if kind == _PT_NOTE:
            limits.check_size("a code object's metadata", length, limits.MAX_METADATA_SIZE)
            notes += _metadata_in(memoryview(take(offset, length)))
            break
    kernels = tuple(kernel for note in notes for kernel in note.kernels)
    for kernel in kernels:  # Every target repeats the same long names.
        kernel.name = sys.intern(kernel.name)
    version = abi + _FIRST_VERSION
    return CodeObject(_target(flags, version, notes), version, kernels, header[16:18] != _ET_REL)


def _metadata_in(notes: memoryview) -> Iterator[_Metadata]:
    # A code object that was linked from several assembly kernels has several metadata notes.
    while len(notes) >= 12:
        name_size, size, kind = struct.unpack_from("<III", notes)
        if not name_size:
            return
        start = 12 + _padded(name_size)
        if kind == _NT_AMDGPU_METADATA:
            try:
                yield msgspec.msgpack.decode(notes[start : start + size], type=_Metadata)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise MalformedError(f"a code object's metadata is corrupt: {error}") from error
        notes = notes[start + _padded(size) :]


def _padded(size: int) -> int:
    return (size + 3) & ~3


def _target(flags: int, version: int, notes: list[_Metadata]) -> Target:
    # If the processor is too new for hipbuild's table, take its name from the metadata.
    named = (note.target.partition("--")[2].partition(":")[0] for note in notes)
    mach = flags & 0xFF
    processor = processor_with_mach(mach) or next(filter(None, named), f"unknown-{mach:#x}")
    if version < FIRST_VERSION_WITH_FEATURES:
        return Target(processor)
    states = ((name, _FEATURE_STATES.get(flags >> shift & 3)) for name, shift in _FEATURE_SHIFTS)
    return Target(processor, tuple((name, on) for name, on in states if on is not None))
