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
    block: "Block"
    start: int
    text: str

    @property
    def number(self) -> int:
        return self.block.first_line + self.block.text.count("\n", 0, self.start)

    @property
    def before(self) -> str:
        return self.block.text[max(0, self.start - _WIDEST_LINE) : self.start]


@dataclass(frozen=True)
class Block:
    text: str
    first_line: int

    def lines_with(self, needle: str) -> Iterator[Line]:
        """Of a very long line, the part around it. A progress bar's CR ends a line too."""
        text, end = self.text, 0
        while (place := text.find(needle, end)) >= 0:
            low, high = max(0, place - _WIDEST_LINE), min(len(text), place + _WIDEST_LINE)
            start = max(low, *(text.rfind(mark, low, place) + 1 for mark in "\r\n"))
            end = found.start() if (found := _LINE_END.search(text, place, high)) else high
            yield Line(self, start, text[start:end])


def blocks_of(log: io.BufferedReader, name: str) -> Iterator[Block]:
    first_line, unended = 1, ""
    with _as_text(log, name) as text:
        while raw := text.read(_SIZE):
            raw = unended + raw + text.readline(_WIDEST_LINE)
            raw = raw if "\n" in raw else raw.replace("\r", "\n")
            # The end of a line that goes on is read again with its rest.
            unended = raw[-_WIDEST_LINE:].rpartition("\n")[2]
            # NULs are what is left of UTF-16 that has no mark, as when PowerShell appends.
            yield Block(
                _ESCAPE.sub("", raw.replace("\0", "").replace("\N{NO-BREAK SPACE}", " ")),
                first_line,
            )
            first_line += raw.count("\n")


class _Gzip(gzip.GzipFile):
    """That of a killed job ends where it is cut."""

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
    if (head := log.peek(8)).startswith(_ARCHIVES):
        hint = "unpack it; for a wheel or a library, there is `hipbuild inspect`"
        raise InputError("bad-log", f"{name} is an archive or a binary, and no log", hint=hint)
    content = _Gzip(fileobj=log) if head.startswith(b"\x1f\x8b") else log
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(content, "utf-16" if is_wide else "utf-8-sig", "replace", newline="")
