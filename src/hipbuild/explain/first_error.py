"""The first line that looks like an error, with its own explanation and not its sequels."""

import re

from hipbuild.explain.blocks import Block, Line
from hipbuild.explain.failures import is_harmless

_ERROR = re.compile(
    r"CMake Error|(?:^|\s)(?:fatal )?error:|(?:^|\s)[\w.]*(?:Error|Exception): "
    r"|undefined reference to|\bld[.\w]*: (?!.*(?:warning:|in function))|: not found\s*$"
)
# Each match of that has one of these.
_NEEDLES = (
    "CMake Error",
    "error:",
    "Error: ",
    "Exception: ",
    "undefined reference to",
    "ld: ",
    "ld.bfd: ",
    ": not found",
)
_SEQUEL = re.compile(r"\[\d+/\d+\] |ninja: |FAILED: |-- |\*\*\* |Traceback |exit status \d+$")
_LINES_SHOWN = 12
_WIDEST_LINE = 400
_KEPT = 1 << 16


class FirstError:
    """A search for the first error of a log."""

    def __init__(self) -> None:
        self.line: int | None = None
        self._text = ""

    def feed(self, block: Block) -> None:
        """Take the log's next block."""
        if self.line:
            self._text += block.text[: _KEPT - len(self._text)]
            return
        firsts = (_first_error_with(needle, block) for needle in _NEEDLES)
        if first := min(filter(None, firsts), key=lambda line: line.start, default=None):
            self.line, self._text = first.number, block.text[first.start : first.start + _KEPT]
        else:
            self._text = (self._text + block.text[-_KEPT:])[-_KEPT:]

    @property
    def text(self) -> str:
        """The error and the lines that explain it, or the log's end if there is no error."""
        lines = [line.rstrip()[:_WIDEST_LINE] for line in self._text.splitlines()]
        if not self.line:
            return "\n".join(lines[-_LINES_SHOWN:])
        ends = (place for place, line in enumerate(lines) if place and _SEQUEL.match(line))
        return "\n".join(lines[: min(next(ends, _LINES_SHOWN), _LINES_SHOWN)]).rstrip()


def _first_error_with(needle: str, block: Block) -> Line | None:
    errors = (line for line in block.lines_with(needle) if _ERROR.search(line.text))
    return next((line for line in errors if not is_harmless(line)), None)
