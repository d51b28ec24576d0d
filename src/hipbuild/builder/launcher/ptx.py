"""Find inline PTX, which is NVIDIA's assembly language, in preprocessed source."""

import re
from collections.abc import Iterator

_LINE_MARKER = re.compile(r'^# (\d+) "(.*)"((?: \d)*)\n', re.MULTILINE)
_STRING = r'"(?:\\.|[^"\\\n])*"'
_STATEMENT = re.compile(
    rf"\b(?:__)?asm(?:__)?[\s\w]{{0,40}}\(\s*(?P<code>(?:{_STRING}\s*)+)(?:{_STRING}|[^;\"])*"
)
# PTX has opcodes such as ld.global.f32, registers such as %%laneid, and a few bare opcodes.
# AMD's opcodes and those of x86 contain no dots.
_PTX = re.compile(
    r'(?:["{;]|\\n|\\t|@!?\w+ )\s*'
    r"(?:[a-z][a-z0-9]+(?:\.\w[\w:]*)+[\s;\"]|\.reg\b|(?:trap|exit|brkpt)\s*;)"
)


def find_ptx(preprocessed: str) -> Iterator[tuple[str, int, int]]:
    """Yield the file, first line and last line of each PTX statement outside system headers."""
    markers = list(_LINE_MARKER.finditer(preprocessed))
    ends = [marker.start() for marker in markers[1:]]
    for marker, end in zip(markers, [*ends, len(preprocessed)], strict=False):
        is_system_header = "3" in marker[3]
        text = preprocessed[marker.end() : end]
        if is_system_header or "asm" not in text:
            continue
        for statement in _STATEMENT.finditer(text):
            if _PTX.search(statement["code"]):
                first = int(marker[1]) + text.count("\n", 0, statement.start())
                yield marker[2], first, first + statement[0].count("\n")
