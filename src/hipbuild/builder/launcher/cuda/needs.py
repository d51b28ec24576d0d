"""Decide which features of the CUDA compatibility layer a source file needs.

A file gets a feature only if it uses that feature's names, and neither the project nor HIP defines
them. So most code that compiles without the layer is compiled without any of it.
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
_HALF_TYPE = re.compile(r"(?:__)?(?:nv_)?half2?|(?:__hip|(?:__)?nv)_bfloat162?")
# As in `tile.shfl_down(`.
_GROUP_SHUFFLE = re.compile(r"\.\s*shfl(?:_up|_down|_xor)?\s*\(")
# `cub::` but not `at::cuda::cub::`, or `using namespace cub;`.
_USES_CUB = re.compile(r"(?<![\w:])(::)?cub::|namespace cub;")
# The project has its own namespace of that name, or sees torch's.
_HAS_OTHER_CUB = re.compile(r"namespace (\w+::)*cub\s*[{=]|using namespace (::)?at::(cuda|hip);")
# HIP 7 declares `const struct { ... } warpSize{};`.
_RUN_TIME_WARP_SIZE = re.compile(r"\} warpSize\s*(\{\})?;")
# Each of these ends where a warpSize would have to be a constant.
_CONSTANT_CONTEXTS = (
    # `constexpr int n = `, `enum { n = ` or `__shared__ float sums[`
    r"(?:\b(?:const|constexpr|static_assert|enum|case|launch_bounds|alignas|aligned|amdgpu_\w+)\b"
    r"|\(\(shared\)\))(?:[^;{}]|\{(?=[^;{}]*\}))*",
    # `constexpr int lanes() { return `
    r"\bconstexpr\b[^;{}]*\)[\w\s]*\{[^{}]*",
    # `float sums[4][`, `float* rows[` or `float a[4], b[`
    r"(?:[\w>](?:[ \t]+\*?|\*[ \t]+)|\],\s*)\w+(?:\[[^];]*\])*\[[^];]*",
    # `template <int N = `
    r"\btemplate\s*<[^;{}()]*",
    # `sum<float, ` or `Tile<pair<int, int>, `, if a closing bracket follows
    r"\w<(?:[^;<>]|<[^;<>]*>)*(?=warpSize[^;<>]*>)",
)
_MAY_NEED_CONSTANT = re.compile(rf"(?:{'|'.join(_CONSTANT_CONTEXTS)})(?<![.>])\bwarpSize\b")
# As in `template <class T> T ceil_div(T a, T b)`.
_TEMPLATE_OF_ONE_TYPE = re.compile(
    r"\btemplate\s*<\s*(?:class|typename)\s+(\w+)\s*>[^;{}]*?\b(\w+)"
    r"\s*\((?:const )?\1[ &]+\w+,\s*(?:const )?\1[ &]+\w+\)"
)
_LIBRARY_TEMPLATES_OF_ONE_TYPE = ("std::min", "std::max", "at::ceil_div", "at::round_up")


def flags_for(
    codes: Collection[Code], intrinsics: list[str], arithmetic: list[str], macros: dict[str, str]
) -> list[str]:
    """Return the compiler flags that enable the CUDA compatibility features that a file uses.

    `codes` has the file's preprocessed code for each target. The other arguments list the functions
    and macros that the layer can supply.
    """
    needed = (flag for code in codes for flag in (*_switches(code), *_macro_flags(code, macros)))
    flags = list(dict.fromkeys(needed))
    if names := sorted({name for code in codes for name in _undefined(code, intrinsics)}):
        flags.append(f"-DHIPBUILD_INTRINSICS={_qualified(names)}")
    if names := sorted({name for code in codes for name in _called(code, arithmetic)}):
        flags.append(f"-DHIPBUILD_ARITHMETIC={_qualified(names)}")
        flags += ["-include", "cuda_compat/arithmetic.h"]
    if any(map(_lacks_runtime_header, codes)):
        flags += ["-include", "hip/hip_runtime.h"]
    return flags


def warps(code: Code, flags: list[str]) -> bool:
    """Return whether the code, compiled with `flags`, may call emulated 32-lane warp functions."""
    is_switched_on = bool({MASKED_FUNCTIONS, ACTIVEMASK, PARTITIONS}.intersection(flags))
    return is_switched_on or "__activemask" in code.names or "cuda_compat" in code.outside


def constant_warp_size(code: Code) -> bool:
    """Return whether the code may need warpSize as a constant, which newer HIP does not offer."""
    if "warpSize" not in code.names or not _RUN_TIME_WARP_SIZE.search(code.outside):
        return False
    return bool(_MAY_NEED_CONSTANT.search(code.text)) or _deduces_warp_size(code)


def _deduces_warp_size(code: Code) -> bool:
    """Return whether a call such as `std::min(n, warpSize)` needs an int, not HIP 7's struct."""
    if "warpSize" not in code.names:
        return False
    own = (template[2] for template in _TEMPLATE_OF_ONE_TYPE.finditer(code.text))
    names = "|".join((*_LIBRARY_TEMPLATES_OF_ONE_TYPE, *own))
    calls = re.finditer(rf"\b(?:{names})\s*\(", code.text)
    return any("warpSize" in code.arguments(call) for call in calls)


def _switches(code: Code) -> Iterator[str]:
    masked = {call[1] for call in guard.MASKED_CALL.finditer(code.text)}
    # Before HIP had these functions, a project's own versions accepted any mask.
    if masked and ("__ballot_sync(" in code.outside or not any(map(code.defines, masked))):
        yield MASKED_FUNCTIONS
    plain = code.names.intersection(_PLAIN_SHUFFLES) if "Half" in code.names else set()
    if plain and "__shfl(__half" in code.outside and not any(map(code.defines, plain)):
        yield HALF_SHUFFLES
    if _GROUP_SHUFFLE.search(code.text) and not any(map(code.defines, _PLAIN_SHUFFLES)):
        yield "-DHIPBUILD_GROUP_SHUFFLES"
    if _undefined(code, ["atomicAdd"]) and any(map(_HALF_TYPE.fullmatch, code.names)):
        yield "-DHIPBUILD_HALF_ATOMICS"
    if _deduces_warp_size(code):
        yield "-DHIPBUILD_INT_WARP_SIZE"
    if guard.has_cuda_active_masks(code):
        yield ACTIVEMASK
    partitions = _undefined(code, ("labeled_partition", "binary_partition"))
    # A newer HIP may define them: `labeled_partition(const ...) {`.
    if any(not re.search(rf"{name}\(const[^;{{]*\{{", code.outside) for name in partitions):
        yield PARTITIONS
    if _USES_CUB.search(code.text) and not _HAS_OTHER_CUB.search(code.text):
        yield "-DHIPBUILD_CUB"


def _macro_flags(code: Code, macros: dict[str, str]) -> Iterator[str]:
    definitions = {macro.partition("(")[0]: f"-D{macro}={text}" for macro, text in macros.items()}
    for name in sorted(_undefined(code, definitions)):
        # A library may declare it: `typedef ... name;`, `using name =` or `name(`.
        if not re.search(rf"{name}\b(?<!\w{name})\s*[;=(]", code.outside):
            yield definitions[name]


def _undefined(code: Code, names: Iterable[str]) -> set[str]:
    return {name for name in code.names.intersection(names) if not code.defines(name)}


def _called(code: Code, names: Iterable[str]) -> set[str]:
    """Return those of `names` that the code calls as functions but does not define.

    A name such as `umin` is left out if the project declares it as a variable.
    """
    return {
        name
        for name in _undefined(code, names)
        if re.search(rf"\b{name}\s*\(", code.text) and not code.declaration(name, len(code.text))
    }


def _qualified(names: Iterable[str]) -> str:
    return ",".join(f"cuda_compat::intrinsics::{name}" for name in names)


def _lacks_runtime_header(code: Code) -> bool:
    """Return whether the code uses threadIdx or blockIdx without including hip_runtime.h.

    That works with nvcc, which includes CUDA's runtime header implicitly.
    """
    return (
        bool(code.names & {"threadIdx", "blockIdx"})
        and "HIPBUILD_HIP_RUNTIME_H" not in code.outside
    )
