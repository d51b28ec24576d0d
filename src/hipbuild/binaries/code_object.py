"""A code object: the ELF file that holds device code for one target."""

from hipbuild.binaries.malformed import Bytes, unpack
from hipbuild.gfx import Target, processor_with_mach

ELF_MAGIC = b"\x7fELF"
_EM_AMDGPU = 224
_FIRST_ABI_WITH_FEATURE_STATES = 2  # Code object version 4.
_FEATURE_SHIFTS = (("sramecc", 10), ("xnack", 8))
_FEATURE_STATES = {2: False, 3: True}  # 0 is "unsupported" and 1 is "any".


def is_code_object(data: Bytes, start: int, end: int) -> bool:
    return (
        end - start >= 64
        and data[start : start + 4] == ELF_MAGIC
        and unpack("<H", data, start + 18, end) == (_EM_AMDGPU,)
    )


def target_in_header(data: Bytes, start: int, end: int) -> Target | None:
    """None for a processor that is newer than hipbuild's table."""
    (flags,) = unpack("<I", data, start + 48, end)
    if not (processor := processor_with_mach(flags & 0xFF)):
        return None
    if data[start + 8] < _FIRST_ABI_WITH_FEATURE_STATES:
        return Target(processor)
    states = ((name, _FEATURE_STATES.get(flags >> shift & 3)) for name, shift in _FEATURE_SHIFTS)
    return Target(processor, tuple((name, on) for name, on in states if on is not None))
