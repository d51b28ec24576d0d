"""A log as blocks of plain text, so that its size costs no memory."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from hipbuild.base import events
from hipbuild.base.errors import InputError

_SIZE = 1 << 20
_WIDEST_LINE = 2000
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B|\]8;[^\x07\x1b]*(?:\x07|\x1b\\))")
_LINE_END = re.compile(r"[\r\n]")
_ARCHIVES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", b"\x7fELF")


@dataclass(frozen=True)
class Line:
    """One line of a block, which begins at the character `start`."""

    block: "Block"
    start: int
    text: str

    @property
    def number(self) -> int:
        """Its line number in the whole log."""
        return self.block.first_line + self.block.text.count("\n", 0, self.start)

    @property
    def before(self) -> str:
        """The text that leads up to it."""
        return self.block.text[max(0, self.start - _WIDEST_LINE) : self.start]


@dataclass(frozen=True)
class Block:
    """A piece of a log, without colour codes."""

    text: str
    first_line: int

    def lines_with(self, needle: str) -> Iterator[Line]:
        """Yield each line that has `needle`, cut if very long. A CR ends a line too."""
        text, end = self.text, 0
        while (place := text.find(needle, end)) >= 0:
            low, high = max(0, place - _WIDEST_LINE), min(len(text), place + _WIDEST_LINE)
            start = max(low, *(text.rfind(mark, low, place) + 1 for mark in "\r\n"))
            line_end = _LINE_END.search(text, place, high)
            end = line_end.start() if line_end else high
            yield Line(self, start, text[start:end])


def blocks_of(log: io.BufferedReader, name: str) -> Iterator[Block]:
    """Yield a log in blocks. It may be gzip, and UTF-8 or UTF-16."""
    first_line, unended = 1, ""
    with _as_text(log, name) as text:
        while raw := text.read(_SIZE):
            raw = unended + raw + text.readline(_WIDEST_LINE)
            # Universal newlines would count each step of a progress bar as a line.
            raw = raw if "\n" in raw else raw.replace("\r", "\n")
            # The end of a line that goes on is read again with its rest.
            unended = raw[-_WIDEST_LINE:].rpartition("\n")[2]
            # NULs are what is left of UTF-16 that has no mark, as when PowerShell appends.
            plain = raw.replace("\0", "").replace("\N{NO-BREAK SPACE}", " ")
            yield Block(_ESCAPE.sub("", plain), first_line)
            first_line += raw.count("\n")


class _Gzip(gzip.GzipFile):
    """A gzip file that may be cut short, as that of a killed job is."""

    is_cut = False

    def read(self, size: int | None = -1) -> bytes:
        try:
            return b"" if self.is_cut else super().read1(size or -1)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            self.is_cut = True
            events.warn("the log is cut short or damaged, and was read up to there")
            return b""

    read1 = read


def _as_text(log: io.BufferedReader, name: str) -> io.TextIOWrapper:
    head = log.peek(8)
    if head.startswith(_ARCHIVES):
        hint = "unpack it; for a wheel or a library, there is `hipbuild inspect`"
        raise InputError("bad-log", f"{name} is an archive or a binary, and no log", hint=hint)
    content = _Gzip(fileobj=log) if head.startswith(b"\x1f\x8b") else log
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(content, "utf-16" if is_wide else "utf-8-sig", "replace", newline="")
