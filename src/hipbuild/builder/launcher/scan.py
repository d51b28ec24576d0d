"""Ask the compiler what a pass would read now, by running its preprocessor."""

import codecs
import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher.assembly import may_read_a_file
from hipbuild.builder.launcher.depfile import depfile_flags, read_depfile
from hipbuild.builder.launcher.driver import words_of
from hipbuild.builder.launcher.setup import Setup

_READ_BY_COMPILERS = re.compile(r"CCC_OVERRIDE_OPTIONS|COMPILER_PATH|GCC_EXEC_PREFIX")
_LINE_MARKER = re.compile(rb'\n(# \d+ "[^\n]*)')
_STEP_OF_FLAG = {b" 1": 1, b" 2": -1}
_GCC_PRECOMPILED = b"#pragma GCC pch_preprocess"
BITCODE_FLAGS = ("-mlink-builtin-bitcode", "-mlink-bitcode-file")

Stamp = tuple[int, int, int, int]


class Section(NamedTuple):
    """A line marker of the preprocessor's output, and the text up to the next one."""

    marker: bytes
    text: bytes

    @property
    def path(self) -> str:
        """The file that the text comes from, as the compiler spells it."""
        quoted = self.marker.partition(b'"')[2].rpartition(b'"')[0]
        return os.fsdecode(codecs.escape_decode(quoted)[0])

    @property
    def is_builtin(self) -> bool:
        """Whether it comes from no file, but from `<built-in>` or `<command line>`."""
        return b' "<' in self.marker

    @property
    def step(self) -> int:
        """1 if the marker enters an included file, -1 if it returns from one, and otherwise 0."""
        return _STEP_OF_FLAG.get(self.marker.rpartition(b'"')[2][:2], 0)


class Preprocessed(NamedTuple):
    """The preprocessor's output."""

    sections: list[Section]
    messages: bytes


class Scan(NamedTuple):
    """What the preprocessor read, and what it made of it."""

    digest: str
    """A hash of the command and of all that it reads. No folder of the build is in it."""
    command_digest: str
    """A hash of the command alone, with all that the driver adds to it."""
    report: bytes
    """What -v prints: the compiler's version, and where it looks for headers."""
    files: list[str]
    stamps: set[Stamp]
    sections: list[Section]
    inner_command: list[str]
    """What the driver ran."""
    obstacle: str | None
    """Why the digest does not decide the object, if the compile reads more than this."""

    def covers(self, files: Iterable[str]) -> bool:
        """Tell whether each of `files` was scanned, and has not been touched since."""
        try:
            return all(stamp_of(os.stat(name)) in self.stamps for name in files)  # noqa: PTH116
        except OSError:
            return False

    @property
    def is_gcc(self) -> bool:
        """Whether the compiler is GCC's for C++."""
        return any(word.endswith("/cc1plus") for word in self.inner_command)

    @property
    def language(self) -> str:
        """The language that the file is compiled as. Of GCC's, only C++ is recognised."""
        stated = (value for flag, value in pairwise(self.inner_command) if flag == "-x")
        return "c++" if self.is_gcc else next(stated, "")


def scan(command: list[str], source: list[str], depfile: Path, setup: Setup) -> Scan | None:
    """Preprocess `source` with `command`. Return None if that fails; the compile will say why."""
    words = [*command, *depfile_flags(command, depfile), "-v", "-fpch-preprocess"]
    if output := preprocess(words, source, depfile.parent):
        with suppress(OSError, ValueError):  # A file has gone, or its name cannot be read back.
            return _read(output, [*command[1:], *source], depfile, setup)
    return None


def preprocess(command: list[str], source: list[str], directory: Path) -> Preprocessed | None:
    """Run the preprocessor, with a temporary file in `directory`. Return None if it fails."""
    words = [*command, "-E", "-w", *source, "-o", "-"]
    # Through a pipe, the text would come in a thousand small pieces.
    with tempfile.TemporaryFile(dir=directory) as text:
        result = subprocess.run(words, stdout=text, stderr=subprocess.PIPE, check=False)
        text.seek(0)
        pieces = [b"", *_LINE_MARKER.split(b"\n" + text.read())]
    sections = list(map(Section, pieces[::2], pieces[1::2]))
    return None if result.returncode else Preprocessed(sections, result.stderr)


def text_of(sections: Iterable[Section]) -> bytes:
    """Return the preprocessed text without its line markers."""
    return b"".join(section.text for section in sections)


def _read(output: Preprocessed, arguments: list[str], depfile: Path, setup: Setup) -> Scan:
    sections, report = output
    text, markers = text_of(sections), [section.marker for section in sections]
    inner = _inner_command(report.replace(os.fsencode(depfile), b"depfile"), setup)
    bitcode = [name for flag, name in pairwise(inner) if flag in BITCODE_FLAGS]
    files = read_depfile(depfile)
    variables = [f"{k}={v}" for k, v in os.environ.items() if _READ_BY_COMPILERS.fullmatch(k)]

    # The text shows what no file does: the clock, a folder in a macro, GCC's __has_include.
    facts = [hashlib.sha256(text).hexdigest(), os.fsdecode(b"\n".join(markers))]
    command_digest = setup.digest(*arguments, *inner, *sorted(variables))
    stamps = set()
    for name in (*files, *bitcode):
        # For hundreds of headers, making a Path takes longer than hashing.
        with open(name, "rb", buffering=0) as file:  # noqa: PTH123
            stamps.add(stamp_of(os.fstat(file.fileno())))
            facts += [name, hashlib.sha256(file.read()).hexdigest()]
    digest, obstacle = setup.digest(command_digest, *facts), _obstacle(text, inner)
    return Scan(digest, command_digest, report, files, stamps, sections, inner, obstacle)


def _inner_command(report: bytes, setup: Setup) -> list[str]:
    """Return what the driver ran, with the flags that wrappers and configuration files added."""
    words = []
    for line in os.fsdecode(report).splitlines():
        if re.match(r" \S.* -cc1 ", line):
            words += words_of(line)
        elif re.match(r" \S.*/cc1(plus)? -", line):  # GCC does not quote a path that has a space.
            words += setup.without_places(line).split()
    return words


def _obstacle(text: bytes, inner_command: list[str]) -> str | None:
    if may_read_a_file(text):
        return "its assembly may read a file"
    if _GCC_PRECOMPILED in text or "-include-pch" in inner_command:
        return "the project has precompiled a header of it"
    return None


def stamp_of(status: os.stat_result) -> Stamp:
    """Return a value that changes whenever the file is written or replaced."""
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
