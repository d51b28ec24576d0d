"""Read a log as blocks of plain text, so that memory use does not depend on its size."""

import codecs
import gzip
import io
import re
import string
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain, pairwise

from hipbuild.base import events
from hipbuild.base.errors import InputError

# In a smaller block, fewer patterns have all their words present and need to be searched for.
SIZE = 1 << 16
MARGIN = 3000

_TERMINAL_WIDTHS = range(40, 260)
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B|\]8;[^\x07\x1b]{0,2000}(?:\x07|\x1b\\))")
_ARCHIVES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", b"\x7fELF")
_ONLY_LETTERS = bytes(code if chr(code) in string.ascii_lowercase else 32 for code in range(256))

# The prefixes that job launchers and loggers add to each line of a program's output.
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
    """A piece of a log, without color codes and line prefixes.

    The block itself is `text[start:end]`. The margins around it repeat text from the neighboring
    blocks, so that a message can be matched even if it crosses a boundary.
    """

    text: str
    first_line: int
    start: int
    end: int
    is_rejoined: bool = False
    """Whether this is a copy of the previous block, with the terminal's line wrapping undone."""
    _searches: dict[str, bool] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def lowered(self) -> str:
        """The text in lowercase. Only ASCII letters change, so offsets stay the same."""
        return self.text.encode().lower().decode()

    @cached_property
    def words(self) -> set[bytes]:
        """The set of words in the text, in lowercase. A word is a run of ASCII letters."""
        return _words_of(self.lowered)

    @cached_property
    def _vocabulary(self) -> bytes:
        return b" ".join(self.words)

    def contains(self, literal: str) -> bool:
        """Return whether the lowercase text contains `literal`."""
        if literal not in self._searches:
            # The distinct words are far shorter than the text, so most searches end there.
            has_letters = all(part in self._vocabulary for part in _words_of_literal(literal))
            self._searches[literal] = has_letters and literal in self.lowered
        return self._searches[literal]

    def line_number(self, offset: int) -> int:
        """Return the line number, in the whole log, of the character at `offset`."""
        return self.first_line + self.text.count("\n", 0, offset)

    def lines_around(self, start: int, end: int, reach: int) -> tuple[int, int]:
        """Widen the span `text[start:end]` to whole lines, and return the new offsets.

        At most `reach` characters are added on each side. A carriage return also ends a line.
        """
        low = max(0, start - reach)
        high = min(len(self.text), end + reach)
        starts = (self.text.rfind(mark, low, start) + 1 for mark in "\r\n")
        ends = (self.text.find(mark, end, high) for mark in "\r\n")
        return max(low, *starts), min((offset for offset in ends if offset >= 0), default=high)


def _words_of(lowered: str) -> set[bytes]:
    return set(lowered.encode().translate(_ONLY_LETTERS).split())


_words_of_literal = cache(_words_of)


def read_blocks(log: io.BufferedReader, name: str) -> Iterator[Block]:
    """Split a log into blocks of text. It may be UTF-8 or UTF-16, and compressed with gzip."""
    line = 1
    before = ""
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
            # UTF-16 without a byte order mark, which PowerShell appends to files, leaves NULs.
            plain = raw.replace("\0", "").replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n")
            # Universal newlines would count each step of a progress bar as a line.
            has_newlines = has_newlines or "\n" in plain
            yield _ESCAPE.sub("", plain if has_newlines else plain.replace("\r", "\n"))


def _without_prefixes(piece: str) -> str:
    return _PREFIX.sub("\n", f"\n{piece}")[1:]


def _rejoined(piece: str) -> str:
    """Undo a terminal's line wrapping in a piece of a log, or return "" if it shows none.

    The length of the longest line is taken as the terminal's width, and each line of that length is
    joined to the next line.
    """
    lines = piece.split("\n")
    width = max(map(len, lines))
    if width not in _TERMINAL_WIDTHS:
        return ""
    is_long_log = len(piece) > MARGIN
    if is_long_log and len({line for line in lines if len(line) == width}) == 1:
        return ""
    parts = []
    pending_newlines = 0
    for line in lines:
        pending_newlines += 1
        parts.append(line)
        # Put the removed newlines after the joined line, to keep later line numbers correct.
        if len(line) < width:
            parts.append("\n" * pending_newlines)
            pending_newlines = 0
    return "".join(parts)


class _Gzip(gzip.GzipFile):
    """A gzip file that may be truncated, like the log of a job that was killed."""

    is_truncated = False

    def read(self, size: int | None = -1) -> bytes:
        try:
            return b"" if self.is_truncated else super().read1(size or -1)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            self.is_truncated = True
            events.warn("the log is truncated or corrupt; only its first part was read")
            return b""

    read1 = read


def _as_text(log: io.BufferedReader, name: str) -> io.TextIOWrapper:
    head = log.peek(8)
    if head.startswith(_ARCHIVES):
        hint = "extract the log first; for a wheel or a library, use `hipbuild inspect`"
        raise InputError("bad-log", f"{name} is an archive or a binary, not a log", hint=hint)
    content = _Gzip(fileobj=log) if head.startswith(b"\x1f\x8b") else log
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(content, "utf-16" if is_utf16 else "utf-8-sig", "replace", newline="")
