"""The first line that looks like an error, with its own explanation and not its sequels."""

import re

from hipbuild.explain.blocks import Block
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
    def __init__(self) -> None:
        self.line: int | None = None
        self._text = ""

    def feed(self, block: Block) -> None:
        if self.line:
            self._text += block.text[: _KEPT - len(self._text)]
            return
        firsts = (
            next((x for x in lines if _ERROR.search(x.text) and not is_harmless(x)), None)
            for lines in map(block.lines_with, _NEEDLES)
        )
        if first := min(filter(None, firsts), key=lambda line: line.start, default=None):
            self.line, self._text = first.number, block.text[first.start : first.start + _KEPT]
        else:
            self._text = (self._text + block.text[-_KEPT:])[-_KEPT:]

    @property
    def text(self) -> str:
        """The end of the log, where nothing in it looks like an error."""
        lines = [line.rstrip()[:_WIDEST_LINE] for line in self._text.splitlines()]
        if not self.line:
            return "\n".join(lines[-_LINES_SHOWN:])
        ends = (place for place, line in enumerate(lines) if place and _SEQUEL.match(line))
        return "\n".join(lines[: min(next(ends, _LINES_SHOWN), _LINES_SHOWN)]).rstrip()
