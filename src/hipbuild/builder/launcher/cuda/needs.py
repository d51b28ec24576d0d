"""Decide which parts of the layer a file needs.

A file gets a part only if it uses that part's names and neither it nor HIP defines them. So most
code that compiles without the layer is compiled without any of it.
"""

import re
from collections.abc import Collection, Iterable, Iterator

from hipbuild.builder.launcher.cuda import guard
from hipbuild.builder.launcher.cuda.code import Code

MASKED_FUNCTIONS = "-DHIPBUILD_MASKED_FUNCTIONS"
HALF_SHUFFLES = "-DHIPBUILD_HALF_SHUFFLES"
ACTIVEMASK = "-DHIPBUILD_ACTIVEMASK"
PARTITIONS = "-DHIPBUILD_PARTITIONS"

_PLAIN_SHUFFLES = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor")
_USES_CUB = re.compile(r"(?<![\w:])(::)?cub::|namespace cub;")
_HAS_OTHER_CUB = re.compile(r"namespace (\w+::)*cub\s*[{=]|using namespace (::)?at::(cuda|hip);")
_RUN_TIME_WARP_SIZE = re.compile(r"\} warpSize\s*(\{\})?;")
_MAY_NEED_CONSTANT = re.compile(
    r"(?:\b(?:const|constexpr|static_assert|enum|case|launch_bounds|amdgpu_\w+)\b|\(\(shared\)\))"
    r"(?:[^;{}]|\{(?=[^;{}]*\}))*(?<![.>])\bwarpSize\b"
    r"|\w[ \t]+\w+(?:\[[^];]*\])*\[[^];]*\bwarpSize\b|\w<[^;<>]*\bwarpSize\b[^;<>]*>"
)


def flags_for(codes: Collection[Code], intrinsics: list[str], macros: dict[str, str]) -> list[str]:
    """Return the flags for a file, given its code for each target."""
    flags = list(dict.fromkeys(flag for code in codes for flag in _switches(code, macros)))
    if names := sorted({name for code in codes for name in _undefined(code, intrinsics)}):
        listed = ",".join(f"cuda_compat::intrinsics::{name}" for name in names)
        flags.append(f"-DHIPBUILD_INTRINSICS={listed}")
    if any(map(_lacks_runtime_header, codes)):
        flags += ["-include", "hip/hip_runtime.h"]
    return flags


def warps(code: Code, flags: list[str]) -> bool:
    """Return whether the code can reach any of the functions that have 32 lanes."""
    is_switched_on = bool({MASKED_FUNCTIONS, ACTIVEMASK, PARTITIONS}.intersection(flags))
    return is_switched_on or "__activemask" in code.names or "cuda_compat" in code.outside


def constant_warp_size(code: Code) -> bool:
    """Return whether the code may use warpSize as a constant, which this HIP's is not."""
    if "warpSize" not in code.names or not _RUN_TIME_WARP_SIZE.search(code.outside):
        return False
    return bool(_MAY_NEED_CONSTANT.search(code.text))


def _switches(code: Code, macros: dict[str, str]) -> Iterator[str]:
    masked = {call[1] for call in guard.MASKED_CALL.finditer(code.text)}
    # Before HIP had these functions, a project's own versions accepted any mask.
    if masked and ("__ballot_sync(" in code.outside or not any(map(code.defines, masked))):
        yield MASKED_FUNCTIONS
    plain = code.names.intersection(_PLAIN_SHUFFLES) if "Half" in code.names else set()
    if plain and "__shfl(__half" in code.outside and not any(map(code.defines, plain)):
        yield HALF_SHUFFLES
    if guard.has_cuda_active_masks(code):
        yield ACTIVEMASK
    partitions = _undefined(code, ("labeled_partition", "binary_partition"))
    if any(not re.search(rf"{name}\(const[^;{{]*\{{", code.outside) for name in partitions):
        yield PARTITIONS
    if _USES_CUB.search(code.text) and not _HAS_OTHER_CUB.search(code.text):
        yield "-DHIPBUILD_CUB"
    for name in sorted(_undefined(code, macros)):
        if not re.search(rf"{name}\b(?<!\w{name})\s*[;=(]", code.outside):
            yield f"-D{name}={macros[name]}"


def _undefined(code: Code, names: Iterable[str]) -> set[str]:
    return {name for name in code.names.intersection(names) if not code.defines(name)}


def _lacks_runtime_header(code: Code) -> bool:
    """Return whether the code relies on nvcc, which includes the runtime's header by itself."""
    return (
        bool(code.names & {"threadIdx", "blockIdx"})
        and "HIPBUILD_HIP_RUNTIME_H" not in code.outside
    )
