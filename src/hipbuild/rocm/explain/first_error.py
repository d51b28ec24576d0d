"""The first line that is an error of its own, with its explanation and not its sequels.

Warnings and quotations only look like errors, and are skipped.
"""

import functools
import re
import textwrap
from collections.abc import Iterator

from hipbuild.rocm.explain.blocks import MARGIN, Block
from hipbuild.rocm.explain.failures import knowledge

_ERROR = re.compile(
    r"CMake Error|(?:^|\s)(?:error|ERROR|FATAL|fatal):|(?:Error|Exception): |^E: |^\s*\xd7 "
    r"|undefined reference to|\bld[.\w]{0,8}: (?!.*(?:warning:|in function))"
    r"|: (?:command )?not found\s*$|Segmentation fault"
)
# Each match of that has one of these, in lower case. They are far quicker to look for.
_NEEDLES = (
    "cmake error",
    "error:",
    "fatal:",
    "exception: ",
    "\ne: ",
    "\xd7 ",
    "undefined reference to",
    "ld: ",
    "ld.bfd: ",
    " not found",
    "segmentation fault",
)
_SEQUEL = re.compile(
    r"\s*(?:\[\d+/\d+\] |ninja: |FAILED: |-- |\*\*\* |Traceback |exit status \d+$)"
)
_END_OF_A_WARNING = re.compile(r"CMake Error|\s-- |\n *\n *\n|\] Building |Traceback |\berror: ")
_LINES_SHOWN = 12
_WIDEST_LINE = 400
_KEPT = 1 << 16


class FirstError:
    """A search for the first error of a log.

    A line such as pip's "subprocess-exited-with-error" only says that another program failed. It
    counts if the log has no other.
    """

    def __init__(self) -> None:
        self.line: int | None = None
        self._is_real = False
        self._text = ""
        self._wrapper = re.compile("|".join(knowledge().wrappers))

    def feed(self, block: Block) -> None:
        """Take the log's next block."""
        if block.is_rejoined:
            return
        if not self._is_real and (start := self._better_error_in(block)) is not None:
            self.line, self._text = block.line_number(start), block.text[start : block.end]
        elif self.line:
            self._text += block.text[block.start : block.end][: max(0, _KEPT - len(self._text))]
        else:
            self._text = (self._text + block.text[block.start : block.end])[-_KEPT:]

    def _better_error_in(self, block: Block) -> int | None:
        errors = sorted({span for needle in _NEEDLES for span in _errors_with(needle, block)})
        for start, end in errors:
            if not self._wrapper.search(block.text[start:end]):
                self._is_real = True
                return start
        return errors[0][0] if errors and not self.line else None

    @property
    def text(self) -> str:
        """The error and the lines that explain it, or the log's end if there is no error."""
        lines = [line.rstrip()[:_WIDEST_LINE] for line in self._text.splitlines()]
        if not self.line:
            return "\n".join(lines[-_LINES_SHOWN:])
        ends = (place for place, line in enumerate(lines) if place and self._is_sequel(line))
        shown = lines[: min(next(ends, _LINES_SHOWN), _LINES_SHOWN)]
        return textwrap.dedent("\n".join(shown)).rstrip()

    def _is_sequel(self, line: str) -> bool:
        return bool(_SEQUEL.match(line) or self._wrapper.search(line))


def is_harmless(block: Block, start: int, end: int) -> bool:
    """Tell whether the lines from `start` to `end` are a warning, or only quote an error."""
    if _harmless().search(block.text[start:end]):
        return True
    warning = block.text.rfind("CMake Warning", max(0, start - MARGIN), end)
    return warning >= 0 and not _END_OF_A_WARNING.search(block.text, warning, end)


@functools.cache
def _harmless() -> re.Pattern[str]:
    return re.compile("|".join(knowledge().harmless))


def _errors_with(needle: str, block: Block) -> Iterator[tuple[int, int]]:
    end = block.start
    while (place := block.lowered.find(needle, end, block.end + len(needle) - 1)) >= 0:
        start, end = block.lines_around(place + 1, place + len(needle), _WIDEST_LINE)
        if _ERROR.search(block.text[start:end]) and not is_harmless(block, start, end):
            yield start, end
