"""Find code that an `#if` makes behave differently on NVIDIA and AMD GPUs.

This reads the original source files, since the preprocessor's output no longer shows the `#if`.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher.cuda.code import Code, CodeLine

_DIRECTIVE = re.compile(r"\s*#\s*(if|el|endif)")
# These choose between vendors only if there is an #else. Without one they may be include guards, or
# mean "any GPU", as in `#ifdef WITH_CUDA`.
_ANY_VENDOR = re.compile(r"ROCM|HIP|AMD|GFX|gfx|CUDA|NVCC")
_ONLY_AMD = re.compile(r"ROCM|(?:USE|WITH|IS)_HIP|HIP_PLATFORM|__HIP__|__AMDG|__(?:GFX|gfx)")
# The size of a wavefront or its last lane: `64`, `63u`, `0x3f` or `1 << 6`.
_64 = r"(?<![\w.])(?:6[34]|0x40|0x3f|1u?\s*<<\s*6)u?\b"
# Also its logarithm, as in `tid >> 6` or `LOG_WARP_SIZE = 6`.
_VALUE_OF_64 = re.compile(rf"(?i){_64}|(?:>>|(?:warp|wave|lane)\w*[\s=])\s*6u?\b")
# As in `is_rocm ? 64 : 32`.
_CHOICE_OF_64 = re.compile(
    rf"(?i)(?:rocm|hip|gfx|amd|cdna|wave|warp_?64)[^?;,]*\?(?:[^?:;]*:)?\s*{_64}"
)
# `defined(__CUDA_ARCH__)` or `__CUDA_ARCH__ >= 700`, but not a workaround for older GPUs.
_NEEDS_CUDA_ARCH = re.compile(r"(?!.*__CUDA_ARCH__\s*<).*__CUDA_ARCH__")
# One PTX statement that commits or waits for asynchronous copies. HIP's copies are synchronous.
_ONLY_WAITS = re.compile(r'\s*asm\b[^"]*"cp\.async\.(?:commit|wait)[^"]*"[^;]*;\s*(?:#\s*else\s*)?')


class _Conditional(NamedTuple):
    """An `#if` with all its branches."""

    lines: range
    """The numbers of the lines between `#if` and `#endif`."""
    directives: list[str]
    """The `#if`, and each `#elif` and `#else`."""

    @property
    def depends_on_vendor(self) -> bool:
        names = _ANY_VENDOR if len(self.directives) > 1 else _ONLY_AMD
        return any(map(names.search, self.directives))


def values_of_64_on_amd(code: Code) -> Iterator[CodeLine]:
    """Yield the lines that may hard-code a wavefront size of 64 for AMD GPUs only.

    Examples are a 64 inside `#ifdef USE_ROCM`, and `is_rocm ? 64 : 32`.
    """
    compiled = set(code.places)
    for file, text in code.sources.items():
        lines = text.split("\n")
        for_one_vendor = [each.lines for each in _conditionals(lines) if each.depends_on_vendor]
        for number, line in enumerate(lines, 1):
            if CodeLine(file, number) not in compiled or not _VALUE_OF_64.search(line):
                continue
            if any(number in each for each in for_one_vendor) or _CHOICE_OF_64.search(line):
                yield CodeLine(file, number)


def emptied_bodies(code: Code) -> Iterator[CodeLine]:
    """Yield each `#if __CUDA_ARCH__ >= N` that removes the whole body of a function.

    HIP does not define that macro. Such a kernel compiles and runs, and computes nothing.
    """
    compiled = set(code.places)
    for file, text in code.sources.items():
        lines = text.split("\n") if "__CUDA_ARCH__" in text else []
        for numbers, directives in _conditionals(lines):
            if not _NEEDS_CUDA_ARCH.match(directives[0]):
                continue
            before = "\n".join(lines[: numbers.start - 2]).rstrip()
            after = "\n".join(lines[numbers.stop :]).lstrip()
            is_whole_body = re.search(r"\)[\w\s]*\{$", before[-80:]) and after.startswith("}")
            is_reached = CodeLine(file, before.count("\n") + 1) in compiled
            is_empty = compiled.isdisjoint(CodeLine(file, number) for number in numbers)
            if is_whole_body and is_reached and is_empty and not _only_waits(file, numbers):
                yield CodeLine(file, numbers.start - 1)


def _only_waits(file: str, numbers: range) -> bool:
    # `Code.sources` has no string literals, so read the file again.
    lines = os.fsdecode(Path(file).read_bytes()).split("\n")
    return bool(_ONLY_WAITS.fullmatch("\n".join(lines[number - 1] for number in numbers)))


def _conditionals(lines: list[str]) -> Iterator[_Conditional]:
    unfinished: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        if not (directive := _DIRECTIVE.match(line)):
            continue
        if directive[1] == "if":
            unfinished.append((number, [line]))
        elif unfinished and directive[1] == "el":
            unfinished[-1][1].append(line)
        elif unfinished:
            start, directives = unfinished.pop()
            yield _Conditional(range(start + 1, number), directives)
