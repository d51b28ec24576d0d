"""A log as blocks of plain text, so that its size costs no memory."""

import codecs
import gzip
import io
import re
import string
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

from hipbuild.base import events
from hipbuild.base.errors import InputError

# The smaller a block, the fewer signs have all their words in it.
SIZE = 1 << 16
MARGIN = 3000

_TERMINAL_WIDTHS = range(40, 260)
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B|\]8;[^\x07\x1b]{0,2000}(?:\x07|\x1b\\))")
_ARCHIVES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", b"\x7fELF")
_ONLY_LETTERS = bytes(code if chr(code) in string.ascii_lowercase else 32 for code in range(256))

# What launchers and loggers write before each line of the program that they run.
_PREFIX = re.compile(
    r"""\n(?:
        \[?\d{4}-\d\d-\d\d[T\ ][\d:.,]{8,20}(?:Z|[+-][\d:]{4,5})?\]?\    # a time
      | [A-Z][a-z]{2}\ [\ \d]\d\ [\d:]{8}\ \S{1,60}\ \S{1,60}\]:\        # the journal
      | \[(?:rank|default)\ ?\d{1,6}\]:?\ ?                              # torchrun
      | \[\d{1,6},\d{1,6}\]<std(?:out|err)>:\ ?                          # mpirun
      | \ {0,4}\d{1,6}:\                                                 # srun
      | \([\w\ ]{1,40}\ pid=\d{1,9}[^)\n]{0,40}\)\                       # Ray and vLLM
      | ERROR\ \d\d-\d\d\ [\d:]{8}\ \S{1,60}\]\                          # vLLM's logger
      | (?:\#\d{1,4}\ )?\d{1,5}\.\d{1,3}\                                # docker build
      | [a-z][\w.-]{0,40}\ {1,20}\|\                                     # docker compose
      | \ {0,8}(?:│|>(?!>)|\[std(?:out|err)\])\ ?                        # uv, and quotations
    ){1,4}""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Block:
    """A piece of a log, without colour codes and without the prefixes of its lines.

    Its own part is from `start` to `end`. The rest belongs to its neighbours, and is there so that
    a message is whole wherever it begins.
    """

    text: str
    first_line: int
    start: int
    end: int
    is_rejoined: bool = False
    """Whether it repeats earlier text, with lines joined that a terminal may have broken."""

    @cached_property
    def lowered(self) -> str:
        """Its text in lower case, with each character in its place."""
        return self.text.encode().lower().decode()

    @cached_property
    def words(self) -> set[bytes]:
        """Each run of letters in it, in lower case."""
        return set(self.lowered.encode().translate(_ONLY_LETTERS).split())

    def line_number(self, place: int) -> int:
        """Return the number that the line at `place` has in the whole log."""
        return self.first_line + self.text.count("\n", 0, place)

    def lines_around(self, start: int, end: int, reach: int) -> tuple[int, int]:
        """Widen a span to whole lines, by at most `reach` each way. A CR ends a line too."""
        low, high = max(0, start - reach), min(len(self.text), end + reach)
        starts = (self.text.rfind(mark, low, start) + 1 for mark in "\r\n")
        ends = (self.text.find(mark, end, high) for mark in "\r\n")
        return max(low, *starts), min((place for place in ends if place >= 0), default=high)


def blocks_of(log: io.BufferedReader, name: str) -> Iterator[Block]:
    """Yield a log in blocks. It may be gzip, and UTF-8 or UTF-16."""
    line, before = 1, ""
    pieces = ((piece, _without_prefixes(piece)) for piece in chain(_pieces(log, name), [""]))
    for (piece, own), (_, following) in pairwise(pieces):
        text = before + own + following[:MARGIN]
        yield Block(text, line - before.count("\n"), len(before), len(before) + len(own))
        if rejoined := _without_prefixes(_rejoined(piece)):
            yield Block(rejoined, line, 0, len(rejoined), is_rejoined=True)
        line += own.count("\n")
        before = own[-MARGIN:]


def _pieces(log: io.BufferedReader, name: str) -> Iterator[str]:
    has_newlines = False
    with _as_text(log, name) as text:
        while raw := text.read(SIZE):
            raw += text.readline(MARGIN)
            # NULs are what is left of UTF-16 that has no mark, as when PowerShell appends.
            plain = raw.replace("\0", "").replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n")
            # Universal newlines would count each step of a progress bar as a line.
            has_newlines = has_newlines or "\n" in plain
            yield _ESCAPE.sub("", plain if has_newlines else plain.replace("\r", "\n"))


def _without_prefixes(piece: str) -> str:
    return _PREFIX.sub("\n", f"\n{piece}")[1:]


def _rejoined(piece: str) -> str:
    """Join each of the longest lines to the next, if a terminal may have broken them mid-word."""
    lines = piece.split("\n")
    width = max(map(len, lines))
    if width not in _TERMINAL_WIDTHS:
        return ""
    is_long_log = len(piece) > MARGIN
    if is_long_log and len({line for line in lines if len(line) == width}) == 1:
        return ""
    parts, owed = [], 0
    for line in lines:
        owed += 1
        parts.append(line)
        if len(line) < width:  # The line ends come after the whole, so that numbers stay true.
            parts.append("\n" * owed)
            owed = 0
    return "".join(parts)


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
