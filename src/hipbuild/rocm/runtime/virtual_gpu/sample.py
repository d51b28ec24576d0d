"""Generate a code object with one empty kernel for any target, without a compiler.

The sample is used to self-test the virtual GPU, even on a machine with a runtime but no toolchain.
"""

import struct

import msgspec

from hipbuild.gpu.targets.catalog import processors
from hipbuild.gpu.targets.compatibility import members_of
from hipbuild.gpu.targets.target import Target

SAMPLE_KERNEL = "sample"

_FEATURE_SHIFTS = {"xnack": 8, "sramecc": 10}
_FEATURE_STATES = {None: 1, False: 2, True: 3}
_SIZE = 0x1000
# The start of each part. File offsets and virtual addresses are the same.
_NOTE, _SYMBOLS, _NAMES, _RELOCATIONS = 0x100, 0x400, 0x500, 0x600
_DESCRIPTOR, _POINTER, _CODE, _SECTIONS = 0x640, 0x680, 0x700, 0x800
_SECTION_NAMES = ("", ".note", ".dynsym", ".symtab", ".strtab", ".rela.dyn", ".text")
_SYMBOL_NAMES = (SAMPLE_KERNEL, f"{SAMPLE_KERNEL}.kd", "undefined_variable")
_TEXT_SECTION = 6
_R_AMDGPU_ABS64 = 3


def sample_code(target: Target, *, is_valid: bool) -> bytes:
    """Return a code object for `target` that has one empty kernel.

    If `is_valid` is false, the code refers to an undefined variable, so loading it should fail.
    """
    names = (*_SECTION_NAMES, *_SYMBOL_NAMES)
    strings = "".join(f"{name}\0" for name in names).encode()
    offsets = {name: strings.index(f"\0{name}\0".encode()) + 1 for name in names if name}
    symbols = [
        bytes(24),
        struct.pack("<IBBHQQ", offsets[SAMPLE_KERNEL], 0x12, 3, _TEXT_SECTION, _CODE, 4),
        struct.pack(
            "<IBBHQQ", offsets[f"{SAMPLE_KERNEL}.kd"], 0x11, 3, _TEXT_SECTION, _DESCRIPTOR, 64
        ),
    ]
    relocations = b""
    if not is_valid:
        relocations = struct.pack("<QIIq", _POINTER, _R_AMDGPU_ABS64, len(symbols), 0)
        symbols.append(struct.pack("<IBBHQQ", offsets["undefined_variable"], 0x10, 0, 0, 0, 0))
    note, symbol_table = _note(target), b"".join(symbols)

    def section(name: str, kind: int, start: int, size: int, link: int = 0, info: int = 0) -> bytes:
        flags, entry_size = (6 if name == ".text" else 2), (24 if link else 0)
        fields = (offsets[name], kind, flags, start, start, size, link, info, 4, entry_size)
        return struct.pack("<IIQQQQIIQQ", *fields)

    sections = [
        bytes(64),
        section(".note", 7, _NOTE, len(note)),
        section(".dynsym", 11, _SYMBOLS, len(symbol_table), link=4, info=1),
        section(".symtab", 2, _SYMBOLS, len(symbol_table), link=4, info=1),
        section(".strtab", 3, _NAMES, len(strings)),
        section(".rela.dyn", 4, _RELOCATIONS, len(relocations), link=2),
        section(".text", 1, _DESCRIPTOR, _SECTIONS - _DESCRIPTOR),
    ]
    image = bytearray(_SIZE)
    for start, content in {
        0: _headers(target, len(note), len(sections)),
        _NOTE: note,
        _SYMBOLS: symbol_table,
        _NAMES: strings,
        _RELOCATIONS: relocations,
        _DESCRIPTOR: struct.pack("<16xq", _CODE - _DESCRIPTOR),
        _SECTIONS: b"".join(sections),
    }.items():
        image[start : start + len(content)] = content
    return bytes(image)


def _headers(target: Target, note_size: int, section_count: int) -> bytes:
    """Return the sample code object's ELF header, and its PT_LOAD and PT_NOTE program headers."""
    entry, states = processors()[target.processor], dict(target.features)
    flags = entry.mach
    for feature in entry.features:
        flags |= _FEATURE_STATES[states.get(feature)] << _FEATURE_SHIFTS[feature]
    # Generic code requires code object version 6, and has a generic version in its flags.
    abi_version, flags = (4, flags | 1 << 24) if target.is_generic else (2, flags)
    identity = struct.pack("<4s5B7x", b"\x7fELF", 2, 1, 1, 64, abi_version)
    fields = (3, 224, 1, 0, 64, _SECTIONS, flags, 64, 56, 2, 64, section_count, 4)
    load_segment = struct.pack("<IIQQQQQQ", 1, 7, 0, 0, 0, _SECTIONS, _SECTIONS, _SIZE)
    note_segment = struct.pack("<IIQQQQQQ", 4, 4, _NOTE, _NOTE, _NOTE, note_size, note_size, 4)
    return identity + struct.pack("<HHIQQQIHHHHHH", *fields) + load_segment + note_segment


def _note(target: Target) -> bytes:
    kernel = {
        ".name": SAMPLE_KERNEL,
        ".symbol": f"{SAMPLE_KERNEL}.kd",
        ".kernarg_segment_size": 0,
        ".kernarg_segment_align": 4,
        ".group_segment_fixed_size": 0,
        ".private_segment_fixed_size": 0,
        ".wavefront_size": processors()[members_of(target)[0]].wavefront,
        ".sgpr_count": 8,
        ".vgpr_count": 8,
        ".max_flat_workgroup_size": 64,
    }
    metadata = msgspec.msgpack.encode(
        {
            "amdhsa.version": [1, 2 if target.is_generic else 1],
            "amdhsa.target": f"amdgcn-amd-amdhsa--{target}",
            "amdhsa.kernels": [kernel],
        }
    )
    padding = bytes(-len(metadata) % 4)
    return struct.pack("<III8s", 7, len(metadata), 32, b"AMDGPU") + metadata + padding
