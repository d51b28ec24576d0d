"""Find code whose meaning depends on the size of a wavefront, AMD's equivalent of a warp.

The CUDA compatibility layer makes CUDA's warp functions work on 32 lanes on every GPU. That is
correct only if nothing else in the file relies on a wavefront of 64 lanes. This module lists
whatever might, and prefers a false alarm to a miss.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hipbuild.builder.launcher.cuda import branches
from hipbuild.builder.launcher.cuda.code import Code, CodeLine
from hipbuild.builder.launcher.cuda.constants import value_of

# The names under which HIP, torch, hipCUB and rocPRIM give the size of a wavefront.
_SIZE_OF_WAVEFRONT = (
    r"warpSize|C10_WARP_SIZE\w*|(?:device_|host_|get_)?warp_size(?=\s*\()|HostWarpSize"
    r"|__builtin_amdgcn_wavefrontsize|wavefront::\w+|hipDeviceAttributeWarpSize"
)
# The same, for macros that leave only a number behind.
_SIZE_MACRO = re.compile(
    r"\b(?:__AMDGCN_WAVEFRONT_SIZE|C10_WARP_SIZE_|(?:HIP)?CUB_\w*WARP_(?:THREADS|SIZE)"
    r"|ROCPRIM_WA(?:VEFRONT|RP)_SIZE)\w*"
)
# The functions that work on a whole wavefront.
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
    r"|\w*WarpStriped\w*|rocprim::(?:warp_|lane_|ballot|masked_bit|match_any|group_elect)\w*"
)
_LIBRARIES = ("cuda::", "hip::", "native::", "cuda_utils::", "cub::", "rocprim::")
# A string with an instruction that moves data between lanes, such as "v_readlane_b32".
_LANES_IN_ASSEMBLY = re.compile(r'"[^"\n]*(?:_dpp|row_sh[lr]|ds_b?permute|ds_swizzle|v_\w*lane)')
# hipCUB's warp classes, each with the position of its width among the template arguments.
_CUB_WIDTH_POSITION = {"Reduce": 1, "Scan": 1, "Load": 3, "Store": 3, "Exchange": 2, "MergeSort": 2}
_CUB_WARP = re.compile(rf"\bWarp({'|'.join(_CUB_WIDTH_POSITION)})\s*<")
# Calls such as `__shfl_up(` and `__shfl_up_sync(`.
_SHUFFLE = re.compile(r"\b(__shfl(_up|_down|_xor)?(_sync)?)\s*\(")
# Calls whose first argument is a mask, such as `__ballot_sync(`.
MASKED_CALL = re.compile(r"\b(__(?:shfl|ballot|any|all|uni|match|reduce)\w*_sync|__syncwarp)\s*\(")
# A type or a literal of 64 bits: `uint64_t`, `0xffffffffffffffff` or `0ull`.
_WIDE = re.compile(r"\b(?:u?int64_t|size_t|long|lane_mask|0[xX][\da-fA-F]{9}|\d\w*[lL][uU]?\b)")
# A constant that is named like the size of a warp, as in `WARP_SIZE 64` or `kThreadsPerWarp{32}`.
_NAMED_SIZE = re.compile(
    r"\b(\w*(?:(?:warp|wave|wavefront|wf)_?(?:size|sz|width|threads|lanes)"
    r"|(?:threads?|lanes)_?(?:per|in)_?(?:warp|wave|wavefront))_*|k?(?:warp|wave|(?:n|num)?_?lanes))"
    r"(?:[ \t]+|\s*[={]\s*)\(?(32|64)[ul]*\b(?!\s*[-*/<])",
    re.IGNORECASE,
)
# An operator that splits a thread's number into warp and lane, as in `% 32` or `& (N - 1)`.
_SPLIT = r"\s*(?P<operator>[%/&]|>>)\s*(?P<operand>\([^();]*\)|[\w:]+(?:\(\))?(?:\s*-\s*1\b)?)"
# As in `threadIdx.x % 32`.
_THREAD_SPLIT = re.compile(
    rf"(?i)(?:threadIdx\.x|thread_rank\(\)|\b(?:tid|thread_?i\w*|lane\w*))\s*\)?{_SPLIT}"
)
# As in `lane = i % 64`. Only the name shows that this 64 is not the width of a tile of data.
_NAMED_SPLIT = re.compile(
    rf"(?i)\b(?:lane\w*|wid|(?:warp|wave|wavefront)_?(?:id|idx|index)?)\s*=[^;,?]*?{_SPLIT}(?=\s*[;,)])"
)
# As in `tiled_partition<32>`.
_TILE = re.compile(r"\btiled_partition\s*<([^<>;]+)>")
# A declaration that hides HIP's variable, as in `const int warpSize = 32;`.
_OWN_WARP_SIZE = re.compile(
    r"\b(?:int|unsigned|auto|\w+_t|const)\s+warpSize\s*[={]\s*32[uU]?\}?\s*;"
)
# As in `for (int d = 16; d > 0; d /= 2) v += __shfl_down(v, d);`.
_SHUFFLE_LOOP = re.compile(
    r"\bfor\s*\([\w\s:]*?\b(?P<counter>\w+)\s*=(?P<start>[^;]+);(?P<test>[^;]*);(?P<step>[^;)]*)\)"
    r"(?P<before>\s*\{[^{}]*?|[^;{]*?)(?i:shfl)[^;]*,\s*(?P=counter)\s*[,)]"
)
# A call that returns a mask of lanes, where only 32 bits of it are kept.
_NARROWED_MASK = re.compile(
    r"(?:(?<!long )\b(?:unsigned|int|u?int32_t|uint)\s+(?:const\s+)?(?P<variable>\w+)\s*="
    r"|\b__(?:popc|ffs|clz|brev)\s*\()\s*(?P<function>__activemask|__ballot(?:_sync)?)\s*\("
)


class Hazard(NamedTuple):
    """A line whose meaning depends on the size of a wavefront."""

    place: CodeLine
    reason: str


class GuardVerdict(NamedTuple):
    """The lines of one file that make each feature of the CUDA compatibility layer unsafe."""

    against_warps: list[Hazard]
    """Lines that make it unsafe to provide CUDA's warp functions with 32 lanes."""
    against_half_shuffles: list[Hazard]
    """Lines that make it unsafe to provide `__shfl` for at::Half across the whole wavefront."""
    against_constant: list[Hazard]
    """Lines that make it unsafe to define warpSize as a constant with the wavefront's size."""
    warnings: list[Hazard]
    """Lines that probably give wrong results, even if the file uses no feature of the layer."""


def judge(code: Code, size: int) -> GuardVerdict:
    """Find the lines of `code` that may be wrong on a GPU whose wavefronts have `size` lanes."""
    if size == 32:
        wrong = list(_assumptions_of_64(code))
        return GuardVerdict(wrong, wrong, wrong, list(_hard_coded_sizes(code, 64)) or wrong)
    sizes, shuffles = list(_sizes_of_wavefront(code)), list(_plain_shuffles(code))
    cub = list(_cub_warps_of_64(code))
    wide = [*sizes, *shuffles, *cub, *_uses_of_whole_wavefront(code), *_assumptions_of_64(code)]
    mistakes = [*_hard_coded_sizes(code, 32), *_narrowed_masks(code)]
    narrow = [*mistakes, *_arithmetic_for_32(code)]
    is_written_for_64 = sizes and not narrow
    # Working in groups of 32 is correct, unless something else in the file counts to 64.
    warnings = narrow if wide else mistakes
    if not sizes:
        # A file that never asks for the size expects CUB's default of 32.
        warnings = warnings or [Hazard(place, "CUB's default width is 32") for place, _ in cub]
    return GuardVerdict(
        against_warps=wide,
        against_half_shuffles=[] if is_written_for_64 else shuffles,
        against_constant=narrow,
        warnings=warnings,
    )


def has_cuda_active_masks(code: Code) -> bool:
    """Return whether the code uses __activemask() as CUDA does, as a 32-bit mask.

    That is, every result is stored in 32 bits, and at least one is passed to a function such as
    `__shfl_sync`. HIP rejects such code, so giving __activemask() CUDA's meaning breaks nothing.
    """
    narrowed = _NARROWED_MASK.findall(code.text) if "__activemask" in code.names else []
    variables = [variable for variable, function in narrowed if function == "__activemask"]
    if not variables or len(variables) != len(re.findall(r"\b__activemask\b", code.text)):
        return False
    return any(
        code.arguments(call)[0] in filter(None, variables) and not _has_wide_mask(code, call)
        for call in MASKED_CALL.finditer(code.text)
    )


def warp_size_outside_device_code(code: Code) -> Iterator[Hazard]:
    """Yield the uses of warpSize that host code can see.

    These cannot be made constant if the build's targets have different wavefront sizes.
    """
    bodies = list(code.device_functions()) if "warpSize" in code.names else []
    for found in re.finditer(r"(?<![.>])\bwarpSize\b", code.text):  # Not `properties.warpSize`.
        if not any(found.start() in body for body in bodies):
            reason = "host code can see this warpSize, but the targets' wavefronts differ in size"
            yield Hazard(code.place_of(found), reason)


def _hard_coded_sizes(code: Code, size: int) -> Iterator[Hazard]:
    """Yield the constants that hard-code the wavefront size as `size`, like `WARP_SIZE = 32`."""
    for found in _NAMED_SIZE.finditer(code.with_macros):
        if int(found[2]) == size and not re.search("(?i)max|min", found[1]):
            yield Hazard(code.place_of(found), f"{found[1]} is hard-coded as {size}")


def _arithmetic_for_32(code: Code) -> Iterator[Hazard]:
    yield from _lane_arithmetic(code, _THREAD_SPLIT, 32)
    yield from _lane_arithmetic(code, _NAMED_SPLIT, 32)
    yield from _shuffle_loops(code, 32)
    for found in _TILE.finditer(code.text):
        if value_of(code, found[1], found.start()) == 32:
            yield Hazard(code.place_of(found), f"`{''.join(found[0].split())}` assumes 32 lanes")


def _assumptions_of_64(code: Code) -> Iterator[Hazard]:
    """Yield the lines that assume a wavefront of 64 lanes, such as `lane = i % 64`."""
    yield from _hard_coded_sizes(code, 64)
    yield from _lane_arithmetic(code, _NAMED_SPLIT, 64)
    yield from _shuffle_loops(code, 64)
    for call in _SHUFFLE.finditer(code.text):
        name, is_relative, has_mask = call.groups()
        lane, width, *_ = *code.arguments(call)[2 if has_mask else 1 :], "", ""
        # CUDA takes a source lane modulo 32, so that only the last of 64 shows a mistake.
        beyond_warp = range(32, 64) if is_relative else [63]
        if (value_of(code, width, call.start()) or 0) > 32:
            yield Hazard(code.place_of(call), f"{name} has a width of {width}")
        elif value_of(code, lane, call.start()) in beyond_warp and not _is_conditional(code, call):
            yield Hazard(code.place_of(call), f"{name} with `{lane}` assumes 64 lanes")


def _is_conditional(code: Code, call: re.Match[str]) -> bool:
    """Return whether a call's statement starts with a test, as in `if (N > 32) v += __shfl(`."""
    statement = code.text[code.text.rfind(";", 0, call.start()) + 1 : call.start()]
    return bool(re.search(r"\bif\b", statement))


def _lane_arithmetic(code: Code, pattern: re.Pattern[str], size: int) -> Iterator[Hazard]:
    operands = {"%": size, "/": size, "&": size - 1, ">>": size.bit_length() - 1}
    for found in pattern.finditer(code.text):
        if value_of(code, found["operand"], found.start()) == operands[found["operator"]]:
            text = " ".join(found[0].split())
            if text.count(")") > text.count("("):  # The end of a cast, as in `int(tid) / 32`.
                text = text.replace(")", "", 1)
            yield Hazard(code.place_of(found), f"`{text}` assumes {size} lanes")


def _shuffle_loops(code: Code, size: int) -> Iterator[Hazard]:
    """Yield the loops that reduce or scan over `size` lanes, by halving or doubling a distance."""
    for loop in _SHUFFLE_LOOP.finditer(code.text):
        if re.search(r"\b(?:if|for)\b", loop["before"]):
            continue  # The shuffle may be used for only some of the distances.
        _, _, limit = loop["test"].partition("<")
        if "/" in loop["step"] or ">>" in loop["step"]:
            lanes = f"2 * ({loop['start']})"
        elif "*" in loop["step"] or "<<" in loop["step"]:
            lanes = f"2 * ({limit[1:]})" if limit.startswith("=") else limit
        else:
            continue
        if value_of(code, lanes, loop.start()) == size:
            yield Hazard(code.place_of(loop), f"this loop assumes {size} lanes")


def _narrowed_masks(code: Code) -> Iterator[Hazard]:
    """Yield the lines where a lane mask for a 64-lane wavefront has only 32 bits."""
    for found in _NARROWED_MASK.finditer(code.text):
        if (function := found["function"]) != "__ballot_sync" or _has_wide_mask(code, found):
            yield Hazard(code.place_of(found), f"the result of {function} is cut to 32 bits")
    for call in MASKED_CALL.finditer(code.text):
        mask = value_of(code, code.arguments(call)[0], call.start())
        if mask == 0xFFFFFFFF and _has_wide_mask(code, call):
            yield Hazard(code.place_of(call), f"the 64-bit mask of {call[1]} has only 32 lanes")


def _uses_of_whole_wavefront(code: Code) -> Iterator[Hazard]:
    """Yield the operations on all 64 lanes, except unmasked shuffles and hipCUB's warp classes."""
    yield from _uses(code, _ACROSS_WAVEFRONT, "works on all 64 lanes")
    for found in _LANES_IN_ASSEMBLY.finditer(code.with_strings):
        yield Hazard(code.place_of(found), "this assembly works on all 64 lanes")
    for call in MASKED_CALL.finditer(code.text):
        if _has_wide_mask(code, call):
            yield Hazard(code.place_of(call), f"{call[1]} has a 64-bit mask, and so 64 lanes")


def _cub_warps_of_64(code: Code) -> Iterator[Hazard]:
    for found in _CUB_WARP.finditer(code.text):
        name, width = f"Warp{found[1]}", code.arguments(found)[_CUB_WIDTH_POSITION[found[1]] :]
        is_narrow = width and (value_of(code, width[0], found.start()) or 0) <= 32
        # `using WarpReduce = WarpReduce<float>` does not make the template the project's own.
        is_own = re.search(rf"\b(?:struct|class)\s+{name}\b", code.text) or code.has_function(name)
        if not is_narrow and (_is_qualified(code, found) or not is_own):
            yield Hazard(code.place_of(found), f"hipCUB's {name} has 64 lanes")


def _sizes_of_wavefront(code: Code) -> Iterator[Hazard]:
    """Yield the expressions that may give the wavefront size of 64, such as `warpSize`."""
    yield from _uses(code, _SIZE_OF_WAVEFRONT, "is 64")
    yield from _hard_coded_sizes(code, 64)
    for file, text in code.sources.items():
        for found in _SIZE_MACRO.finditer(text):
            line = text.count("\n", 0, found.start()) + 1
            yield Hazard(CodeLine(file, line), f"{found[0]} is 64")
    for place in branches.values_of_64_on_amd(code):
        yield Hazard(place, "this value is 64 only on some GPUs")


def _plain_shuffles(code: Code) -> Iterator[Hazard]:
    """Yield the `__shfl` calls with no mask and no width, which work on the whole wavefront."""
    for call in _SHUFFLE.finditer(code.text):
        arguments = code.arguments(call)
        if call[1].endswith("_sync") or len(arguments) > 2:
            continue
        lane = value_of(code, arguments[-1], call.start())
        stays_in_warp = call[1] == "__shfl_xor" and lane in range(32)
        if not stays_in_warp:
            yield Hazard(code.place_of(call), f"{call[1]} with no width works on all 64 lanes")


def _uses(code: Code, names: str, reason: str) -> Iterator[Hazard]:
    """Yield a `Hazard` with `reason` for each use of a library name that matches the regex `names`.

    A name that the project defines itself is skipped, since its definition is checked instead.
    """
    shadowed = [code.rest_of_block(each.start()) for each in _OWN_WARP_SIZE.finditer(code.text)]
    for found in re.finditer(rf"\b(?:{names})\b", code.text):
        name = found[0]
        if name == "warpSize":
            is_member = code.text.endswith((".", "->", "::"), 0, found.start())
            is_own = not is_member and any(found.start() in scope for scope in shadowed)
        else:
            # A project's overload of one of these names does not hide the library's others.
            is_overloaded = name.startswith(("__", "WARP_"))
            is_own = not (is_overloaded or _is_qualified(code, found)) and code.defines(name)
        if not is_own:
            yield Hazard(code.place_of(found), f"{name.removesuffix('_INTERNAL')} {reason}")


def _is_qualified(code: Code, name: re.Match[str]) -> bool:
    return code.text.endswith(_LIBRARIES, 0, name.start())


def _has_wide_mask(code: Code, call: re.Match[str]) -> bool:
    """Return whether a call's first argument, a lane mask, appears to have a 64-bit type."""
    mask = code.arguments(call)[0]
    is_cast = re.match(r"(?:\(|static_cast\s*<)?\s*(?:unsigned(?: int)?|uint32_t)\s*[()>]", mask)
    # The type of `1u << n` does not depend on that of n.
    names = re.findall(r"\b[A-Za-z_]\w*", re.sub(r"(?:<<|>>)\s*\w+", "", mask))
    types = (code.type_of(name, call.start()) for name in names)
    return not is_cast and ("__activemask" in names or any(map(_WIDE.search, (mask, *types))))
