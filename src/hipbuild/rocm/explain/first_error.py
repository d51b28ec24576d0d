"""Find a log's first real error, and the lines that belong to it.

Warnings and quoted source code can look like errors, and are skipped.
"""

import functools
import re
import textwrap
from collections.abc import Iterator

from hipbuild.rocm.explain.blocks import MARGIN, Block
from hipbuild.rocm.explain.tables import load_tables

_ERROR = re.compile(
    r"CMake Error|(?:^|\s)(?:error|ERROR|FATAL|fatal):|(?:Error|Exception): |^E: |^\s*\xd7 "
    r"|undefined reference to|\bld[.\w]{0,8}: (?!.*(?:warning:|in function))"
    r"|: (?:command )?not found\s*$|Segmentation fault"
)
# Every match of _ERROR contains one of these strings, which are much faster to search for.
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
_AFTER_ERROR = re.compile(
    r"\s*(?:\[\d+/\d+\] |ninja: |FAILED: |-- |\*\*\* |Traceback |exit status \d+$)"
)
_END_OF_A_WARNING = re.compile(r"CMake Error|\s-- |\n *\n *\n|\] Building |Traceback |\berror: ")
_LINES_SHOWN = 12
_MAX_LINE_LENGTH = 400
_MAX_TEXT_LENGTH = 1 << 16


class FirstError:
    """Searches a log for its first error, block by block.

    A line such as pip's "subprocess-exited-with-error" only says that another program failed. It
    is used only if the log has no other error.
    """

    def __init__(self) -> None:
        self.line: int | None = None
        self._is_real = False
        self._text = ""
        self._wrapper = re.compile("|".join(load_tables().wrappers))

    def feed(self, block: Block) -> None:
        """Scan the log's next block."""
        if block.is_rejoined:
            return
        if not self._is_real and (start := self._better_error_in(block)) is not None:
            self.line = block.line_number(start)
            self._text = block.text[start : block.end]
        elif self.line:
            room = max(0, _MAX_TEXT_LENGTH - len(self._text))
            self._text += block.text[block.start : block.end][:room]
        else:
            self._text = (self._text + block.text[block.start : block.end])[-_MAX_TEXT_LENGTH:]

    def _better_error_in(self, block: Block) -> int | None:
        needles = filter(block.contains, _NEEDLES)
        errors = sorted({span for needle in needles for span in _errors_with(needle, block)})
        for start, end in errors:
            if not self._wrapper.search(block.text[start:end]):
                self._is_real = True
                return start
        return errors[0][0] if errors and not self.line else None

    @property
    def text(self) -> str:
        """The first error with its follow-up lines, or the log's last lines if it has no error."""
        lines = [line.rstrip()[:_MAX_LINE_LENGTH] for line in self._text.splitlines()]
        if not self.line:
            return "\n".join(lines[-_LINES_SHOWN:])
        ends = (index for index, line in enumerate(lines) if index and self._ends_error(line))
        shown = lines[: min(next(ends, _LINES_SHOWN), _LINES_SHOWN)]
        return textwrap.dedent("\n".join(shown)).rstrip()

    def _ends_error(self, line: str) -> bool:
        return bool(_AFTER_ERROR.match(line) or self._wrapper.search(line))


def is_harmless(block: Block, start: int, end: int) -> bool:
    """Return whether `block.text[start:end]` is only a warning, or a quotation of an error."""
    if _harmless().search(block.text[start:end]):
        return True
    warning = block.text.rfind("CMake Warning", max(0, start - MARGIN), end)
    return warning >= 0 and not _END_OF_A_WARNING.search(block.text, warning, end)


@functools.cache
def _harmless() -> re.Pattern[str]:
    return re.compile("|".join(load_tables().harmless))


def _errors_with(needle: str, block: Block) -> Iterator[tuple[int, int]]:
    end = block.start
    while (offset := block.lowered.find(needle, end, block.end + len(needle) - 1)) >= 0:
        start, end = block.lines_around(offset + 1, offset + len(needle), _MAX_LINE_LENGTH)
        if _ERROR.search(block.text[start:end]) and not is_harmless(block, start, end):
            yield start, end
