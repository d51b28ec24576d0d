"""Find the code whose meaning depends on the size of a wavefront.

The layer gives CUDA's warp functions 32 lanes on every GPU. That keeps a file's meaning only if
nothing else in it counts to 64. This module lists whatever might, erring on the side of too much.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hipbuild.builder.launcher.cuda.code import Code, CodeLine

_SIZE_OF_WAVEFRONT = (
    r"warpSize|C10_WARP_SIZE\w*|(?:device_|host_|get_)?warp_size(?=\s*\()|HostWarpSize"
    r"|__builtin_amdgcn_wavefrontsize|wavefront::\w+|hipDeviceAttributeWarpSize"
)
# Macros that leave only a number behind.
_SIZE_MACRO = re.compile(
    r"\b(?:__AMDGCN_WAVEFRONT_SIZE|C10_WARP_SIZE_|(?:HIP)?CUB_\w*WARP_(?:THREADS|SIZE)"
    r"|ROCPRIM_WA(?:VEFRONT|RP)_SIZE)\w*"
)
_ACROSS_WAVEFRONT = (
    # HIP and clang
    r"__(?:ballot|ballot64|any|all|activemask|match_any|match_all|lane_id|lanemask_\w+|fns64)"
    r"|__hip_(?:ds_|move_dpp)\w+|__ockl_(?:wf|lane|activelane)\w+|coalesced_threads"
    r"|__builtin_amdgcn_(?:ballot|mbcnt|read|writelane|ds_\w*(?:permute|swizzle)|\w+_dpp|permlane"
    r"|[usif]+cmp|wave_reduce|mfma)\w*"
    # torch
    r"|WARP_(?:SHFL\w*|BALLOT|ANY|ALL)|ACTIVE_MASK|getLane(?:Id|Mask\w+)|warp_reduce(?=\s*[(<])"
    r"|(?:Warp|Block)Reduce(?:Sum|Max)|(?<=cuda_utils::)(?:Warp|Block)Reduce|\w+BinaryPrefixScan"
    # hipCUB and rocPRIM
    r"|(?:LaneId|WarpId|WarpMask|LaneMask[LG][te]|Shuffle(?:Up|Down|Index)|MatchAny)(?=\s*[(<])"
    r"|rocprim::(?:warp_|lane_|ballot|masked_bit|match_any|group_elect)\w*"
)
_LIBRARIES = ("cuda::", "hip::", "native::", "cuda_utils::", "cub::", "rocprim::")
_LANES_IN_ASSEMBLY = re.compile(r'"[^"\n]*(?:_dpp|row_sh[lr]|ds_b?permute|ds_swizzle|v_\w*lane)')
_CUB_WARP = re.compile(r"\bWarp(Reduce|Scan|Load|Store|Exchange|MergeSort)\s*<")
_CUB_WIDTH_POSITION = {"Reduce": 1, "Scan": 1, "Load": 3, "Store": 3, "Exchange": 2, "MergeSort": 2}
_PLAIN_SHUFFLE = re.compile(r"\b(__shfl(?:_up|_down|_xor)?)\s*\(")
MASKED_CALL = re.compile(r"\b(__(?:shfl|ballot|any|all|uni|match|reduce)\w*_sync|__syncwarp)\s*\(")
_WIDE_TYPE = r"u?int64_t|size_t|long|lane_mask"
_NAMED_SIZE = re.compile(
    r"\b(\w*(?:(?:warp|wave|wavefront)_?(?:size|sz|width|threads|lanes)"
    r"|(?:threads?|lanes)_?(?:per|in)_?(?:warp|wave|wavefront))_*|k?(?:warp|wave|(?:n|num)?_?lanes))"
    r"(?:[ \t]+|\s*[={]\s*)\(?(32|64)[ul]*\b(?!\s*[-*/<])",
    re.IGNORECASE,
)
_PLATFORM = re.compile(
    r"\b(?:\w*(?:USE|WITH)_(?:ROCM|HIP|CUDA)|__(?:HIP|CUDA|NVCC|AMDG|GFX|gfx)\w*|ROCM_VERSION)\b"
)
_CHOICE_OF_PLATFORM = re.compile(r"(?i)(rocm|hip|gfx|amd|cdna|warp|wave).*\?.*:")
_THREAD = r"(?:threadIdx\.x|thread_rank\(\)|\b(?:tid|thread_?i\w*|lane\w*))\s*\)?\s*"
_LANE_OF_64 = re.compile(r"(?i)\blane\w*\s*=[^;,]*(?:%\s*64|&\s*(?:63|0x3f))u?\b")
_LANE_OF_32 = re.compile(
    rf"{_THREAD}(?:[%/]\s*32|&\s*\(?(?:31|32 - 1|0x1f)|>>\s*5)u?\b", re.IGNORECASE
)
_WARP_OF_32 = re.compile(r"(?i)\btiled_partition\s*<\s*32u?\s*>")
_NAMED_LANE_OF_32 = re.compile(rf"(?i)\b((?:lane|warp)\w*)\s*=[^;,]*?{_LANE_OF_32.pattern}")
_OWN_WARP_SIZE = re.compile(r"\bconst(?:expr)?\s[\w\s]*\bwarpSize\s*=\s*32[uU]?\s*;")
_HALVING_LOOP = r"\bfor\s*\([^;]*=\s*{}[uU]?\s*;[^;]*;[^;)]*(?:/=\s*2|>>=\s*1)\s*\)[^;]*shfl"
_NARROWED_MASK = re.compile(
    r"\b(?:unsigned|int|u?int32_t|uint)\s+(?:const\s+)?(\w+)\s*=\s*(__activemask|__ballot)\s*\("
)


class Hazard(NamedTuple):
    """A line whose meaning depends on the size of a wavefront."""

    place: CodeLine
    reason: str


class GuardVerdict(NamedTuple):
    """What speaks against each part of the layer, for one file and one wavefront size."""

    against_warps: list[Hazard]
    """The functions that keep CUDA's 32 lanes."""
    against_half_shuffles: list[Hazard]
    """The plain shuffles of at::Half, which span the wavefront."""
    against_constant: list[Hazard]
    """A constant warpSize, which is the wavefront's size."""
    warnings: list[Hazard]


def judge(code: Code, size: int) -> GuardVerdict:
    """Return the verdict on `code` for a target whose wavefronts have `size` lanes."""
    if size == 32:
        wrong = list(assumptions_of_64(code))
        return GuardVerdict(wrong, wrong, wrong, warnings=list(hard_coded_sizes(code, 64)) or wrong)
    narrow = list(assumptions_of_32(code))
    is_written_for_64 = not narrow and any(sizes_of_wavefront(code))
    return GuardVerdict(
        against_warps=[*uses_of_whole_wavefront(code), *assumptions_of_64(code)],
        against_half_shuffles=[] if is_written_for_64 else list(plain_shuffles(code)),
        against_constant=narrow,
        warnings=list(_likely_mistakes_on_64(code)),
    )


def _likely_mistakes_on_64(code: Code) -> Iterator[Hazard]:
    """Yield less than `assumptions_of_32`, since correct code often works in tiles of 32."""
    yield from hard_coded_sizes(code, 32)
    yield from narrowed_masks(code)
    if any(plain_shuffles(code)):
        for found in _NAMED_LANE_OF_32.finditer(code.text):
            yield Hazard(code.place_of(found), f"{found[1]} is computed for 32 lanes")


def hard_coded_sizes(code: Code, size: int) -> Iterator[Hazard]:
    """Yield the constants that say that a wavefront has `size` lanes."""
    for found in _NAMED_SIZE.finditer(code.with_macros):
        if int(found[2]) == size and not re.search("(?i)max|min", found[1]):
            yield Hazard(code.place_of(found), f"{found[1]} is hard-coded as {size}")


def assumptions_of_32(code: Code) -> Iterator[Hazard]:
    """Yield the signs that the code was written for 32 lanes."""
    yield from hard_coded_sizes(code, 32)
    yield from _lane_arithmetic(code, _LANE_OF_32, 32)
    yield from narrowed_masks(code)
    for found in _WARP_OF_32.finditer(code.text):
        yield Hazard(code.place_of(found), f"`{''.join(found[0].split())}` assumes 32 lanes")


def assumptions_of_64(code: Code) -> Iterator[Hazard]:
    """Yield the signs that the code was written for 64 lanes."""
    yield from hard_coded_sizes(code, 64)
    yield from _lane_arithmetic(code, _LANE_OF_64, 64)
    for call in (*_PLAIN_SHUFFLE.finditer(code.text), *MASKED_CALL.finditer(code.text)):
        width = code.arguments(call)[3 if "sync" in call[1] else 2 :]
        if width and (_number(width[0]) or 0) > 32:
            yield Hazard(code.place_of(call), f"{call[1]} has a width of {width[0]}")


def narrowed_masks(code: Code) -> Iterator[Hazard]:
    """Yield the places where the mask of a whole wavefront has only 32 bits."""
    for found in _NARROWED_MASK.finditer(code.text):
        if not re.search(r"\blong\s+$", code.text[max(found.start() - 20, 0) : found.start()]):
            yield Hazard(code.place_of(found), f"the result of {found[2]} is cut to 32 bits")
    for call in MASKED_CALL.finditer(code.text):
        if re.fullmatch(r"(?i)\(?0xf{8}(ull?|ll?u?)\)?", code.arguments(call)[0]):
            yield Hazard(code.place_of(call), f"the 64-bit mask of {call[1]} has only 32 lanes")


def has_cuda_active_masks(code: Code) -> bool:
    """Return whether every __activemask() is kept in 32 bits, and one is then used as a mask.

    HIP rejects such a mask, so the layer is free to give __activemask() CUDA's meaning.
    """
    variables = [name for name, call in _NARROWED_MASK.findall(code.text) if call != "__ballot"]
    if len(variables) != len(re.findall(r"\b__activemask\b", code.text)):
        return False
    masks = {code.arguments(call)[0] for call in MASKED_CALL.finditer(code.text)}
    return any(name in masks and not _is_wide(code, name) for name in variables)


def uses_of_whole_wavefront(code: Code) -> Iterator[Hazard]:
    """Yield all that has 64 lanes, or may have, on a target with wavefronts of 64."""
    yield from sizes_of_wavefront(code)
    yield from plain_shuffles(code)
    yield from _uses(code, _ACROSS_WAVEFRONT, "works on all 64 lanes")
    for found in _LANES_IN_ASSEMBLY.finditer(code.with_strings):
        yield Hazard(code.place_of(found), "this assembly works on all 64 lanes")
    for found in _CUB_WARP.finditer(code.text):
        has_width = len(arguments := code.arguments(found)) > _CUB_WIDTH_POSITION[found[1]]
        is_narrow = has_width and (_number(arguments[_CUB_WIDTH_POSITION[found[1]]]) or 0) <= 32
        if not (is_narrow or code.defines(f"Warp{found[1]}")):
            yield Hazard(code.place_of(found), f"hipCUB's Warp{found[1]} has 64 lanes")
    for call in MASKED_CALL.finditer(code.text):
        if _is_wide(code, code.arguments(call)[0]):
            yield Hazard(code.place_of(call), f"{call[1]} has a 64-bit mask, and so 64 lanes")


def sizes_of_wavefront(code: Code) -> Iterator[Hazard]:
    """Yield the values that are, or may be, the size of a wavefront of 64."""
    yield from _uses(code, _SIZE_OF_WAVEFRONT, "is 64")
    yield from hard_coded_sizes(code, 64)
    compiled = set(code.places)
    for file, text in code.sources():
        for found in _SIZE_MACRO.finditer(text):
            yield Hazard(
                CodeLine(file, text.count("\n", 0, found.start()) + 1), f"{found[0]} is 64"
            )
        for number, line in _lines_for_one_platform(text) if "64" in text or "63" in text else ():
            if CodeLine(file, number) in compiled and re.search(r"(?<![\w.])6[34][uU]?\b", line):
                yield Hazard(CodeLine(file, number), "this value is 64 only on some GPUs")


def plain_shuffles(code: Code) -> Iterator[Hazard]:
    """Yield the shuffles with no mask and no width, which span the wavefront."""
    for call in _PLAIN_SHUFFLE.finditer(code.text):
        arguments = code.arguments(call)
        stays_in_warp = call[1] == "__shfl_xor" and (_number(arguments[-1]) or 32) < 32
        if len(arguments) < 3 and not stays_in_warp:
            yield Hazard(code.place_of(call), f"{call[1]} with no width works on all 64 lanes")


def warp_size_outside_device_code(code: Code) -> Iterator[Hazard]:
    """Yield the uses of warpSize for which the host would need one value for all targets."""
    bodies = list(code.device_functions()) if "warpSize" in code.names else []
    for found in re.finditer(r"(?<![.>])\bwarpSize\b", code.text):
        if not any(found.start() in body for body in bodies):
            reason = "host code can see this warpSize, but the targets' wavefronts differ in size"
            yield Hazard(code.place_of(found), reason)


def _lane_arithmetic(code: Code, pattern: re.Pattern[str], size: int) -> Iterator[Hazard]:
    for found in pattern.finditer(code.text):
        yield Hazard(code.place_of(found), f"`{' '.join(found[0].split())}` assumes {size} lanes")
    half = rf"\(?(?:{size // 2}|\(?{size}\)?\s*(?:/\s*2|>>\s*1))\)?"
    for found in re.finditer(_HALVING_LOOP.format(half), code.text):
        yield Hazard(code.place_of(found), f"this loop assumes {size} lanes")


def _uses(code: Code, names: str, reason: str) -> Iterator[Hazard]:
    """Yield the uses of a library's names. The project's own function is judged by its body."""
    shadowed = [code.rest_of_block(each.start()) for each in _OWN_WARP_SIZE.finditer(code.text)]
    for found in re.finditer(rf"\b(?:{names})\b", code.text):
        name = found[0]
        is_variable = name == "warpSize" and not code.text.endswith(
            (".", "->", "::"), 0, found.start()
        )
        if is_variable and any(found.start() in scope for scope in shadowed):
            continue
        is_qualified = code.text.endswith(_LIBRARIES, 0, found.start())
        if name.startswith(("__", "WARP_")) or is_qualified or not code.defines(name):
            yield Hazard(code.place_of(found), f"{name.removesuffix('_INTERNAL')} {reason}")


def _is_wide(code: Code, mask: str) -> bool:
    """Return whether a mask's expression shows a type of 64 bits, or a variable that has one."""
    wide = rf"\b(?:{_WIDE_TYPE}|0[xX][0-9a-fA-F]{{9,}}\w*|\d\w*[lL][uU]?)\b"
    if re.search(wide, mask):
        return True
    for name in re.findall(r"\b[A-Za-z_]\w*", mask):
        declared = rf"\b(?:{_WIDE_TYPE})(?:\s+(?:int|const|unsigned))*[\s&]+{name}\b"
        if re.search(rf"{declared}|\bauto\s+{name}\s*=[^;]*{wide}", code.text):
            return True
    return False


def _lines_for_one_platform(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that an #if or a ?: makes depend on the vendor or the GPU."""
    conditions: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        directive = re.match(r"\s*#\s*(if|elif|endif)", line)
        if not directive:
            if any(map(_PLATFORM.search, conditions)) or _CHOICE_OF_PLATFORM.search(line):
                yield number, line
        elif directive[1] == "if":
            conditions.append(line)
        elif conditions and directive[1] == "elif":
            conditions[-1] += line
        else:
            del conditions[-1:]


def _number(text: str) -> int | None:
    found = re.fullmatch(r"\(*(0[xX][0-9a-fA-F]+|[1-9]\d*)[uUlL]*\)*", text)
    return int(found[1], 0) if found else None
