"""Ask the compiler what a pass would read now, by running its preprocessor."""

import codecs
import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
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
_ENTERED_FILE = re.compile(rb'# 1 "(.*)" 1( \d)*')
_GCC_PRECOMPILED = b"#pragma GCC pch_preprocess"
BITCODE_FLAGS = ("-mlink-builtin-bitcode", "-mlink-bitcode-file")

_Stamp = tuple[int, int, int, int]


class Scan(NamedTuple):
    """What the preprocessor read, and what it made of it."""

    digest: str
    """A hash of the command and of all that it reads. No folder of the build is in it."""
    command_digest: str
    """A hash of the command alone, with all that the driver adds to it."""
    report: bytes
    """What -v prints: the compiler's version, and where it looks for headers."""
    files: list[str]
    stamps: set[_Stamp]
    text: bytes
    markers: list[bytes]
    """The lines that were taken out of `text`. They name the file that each part comes from."""
    obstacle: str | None
    """Why the digest does not decide the object, if the compile reads more than this."""

    def covers(self, files: Iterable[str]) -> bool:
        """Tell whether each of `files` was scanned, and has not been touched since."""
        try:
            return all(_stamp(os.stat(name)) in self.stamps for name in files)  # noqa: PTH116
        except OSError:
            return False

    def starts_with(self, other: "Scan") -> bool:
        """Tell whether this text begins with the other's, apart from white space."""
        return self.text.translate(None, b" \t\n").startswith(other.text.translate(None, b" \t\n"))

    def entered_files(self) -> Iterator[str]:
        """Yield the headers in the order in which they are entered, after the forced ones."""
        start = self.markers.index(self.markers[0] + b" 2")
        for marker in self.markers[start:]:
            if found := _ENTERED_FILE.fullmatch(marker):
                yield os.fsdecode(codecs.escape_decode(found[1])[0])


def scan(command: list[str], source: list[str], depfile: Path, setup: Setup) -> Scan | None:
    """Preprocess `source` with `command`. Return None if that fails; the compile will say why."""
    words = [*command, *depfile_flags(command, depfile), "-E", "-v", "-w", "-fpch-preprocess"]
    words += [*source, "-o", "-"]
    # Through a pipe, the text would come in a thousand small pieces.
    with tempfile.TemporaryFile(dir=depfile.parent) as text:
        result = subprocess.run(words, stdout=text, stderr=subprocess.PIPE, check=False)
        text.seek(0)
        result.stdout = text.read()
    if result.returncode == 0:
        with suppress(OSError, ValueError):  # A file has gone, or its name cannot be read back.
            return _read(result, [*command[1:], *source], depfile, setup)
    return None


def _read(
    result: "subprocess.CompletedProcess[bytes]", arguments: list[str], depfile: Path, setup: Setup
) -> Scan:
    pieces = _LINE_MARKER.split(b"\n" + result.stdout)
    text, markers = b"".join(pieces[::2]), pieces[1::2]
    inner = _inner_command(result.stderr.replace(os.fsencode(depfile), b"depfile"), setup)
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
            stamps.add(_stamp(os.fstat(file.fileno())))
            facts += [name, hashlib.sha256(file.read()).hexdigest()]
    digest, obstacle = setup.digest(command_digest, *facts), _obstacle(text, inner)
    return Scan(digest, command_digest, result.stderr, files, stamps, text, markers, obstacle)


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


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
