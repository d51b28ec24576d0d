"""Run the preprocessor to find the inputs of a compile, and hash them for its cache key."""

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
from hipbuild.builder.launcher.driver import check_resources, split_command
from hipbuild.builder.launcher.setup import Setup

_COMPILER_VARIABLES = re.compile(r"CCC_OVERRIDE_OPTIONS|COMPILER_PATH|GCC_EXEC_PREFIX")
_LINE_MARKER = re.compile(rb'\n(# \d+ "[^\n]*)')
_STEP_OF_FLAG = {b" 1": 1, b" 2": -1}
_GCC_PRECOMPILED = b"#pragma GCC pch_preprocess"
BITCODE_FLAGS = ("-mlink-builtin-bitcode", "-mlink-bitcode-file")

Stamp = tuple[int, int, int, int]


class Section(NamedTuple):
    """A piece of preprocessor output: a line marker such as `# 1 "a.h"`, and the text after it."""

    marker: bytes
    text: bytes

    @property
    def path(self) -> str:
        """The file that the text comes from, as the compiler spells it."""
        quoted = self.marker.partition(b'"')[2].rpartition(b'"')[0]
        return os.fsdecode(codecs.escape_decode(quoted)[0])

    @property
    def is_builtin(self) -> bool:
        """Whether the text comes from `<built-in>` or `<command line>` instead of a file."""
        return b' "<' in self.marker

    @property
    def step(self) -> int:
        """The change in include depth: 1 on entering a file, -1 on returning from one, or 0."""
        return _STEP_OF_FLAG.get(self.marker.rpartition(b'"')[2][:2], 0)


class Preprocessed(NamedTuple):
    """The preprocessor's output."""

    sections: list[Section]
    messages: bytes


class Scan(NamedTuple):
    """The inputs of one compile, as found by running the preprocessor."""

    digest: str
    """A hash of the command and every input. It does not depend on the build's directories."""
    command_digest: str
    """A hash of the command alone, including the flags that the driver adds."""
    report: bytes
    """The output of -v: the compiler's version and its header search path."""
    files: list[str]
    stamps: set[Stamp]
    sections: list[Section]
    inner_command: list[str]
    """The cc1 command that the driver ran."""
    reason_not_to_cache: str | None
    """Why the compile may read files that `digest` does not cover, or None if it cannot."""

    def is_current_for(self, files: Iterable[str]) -> bool:
        """Return whether each of `files` was scanned and has not been modified since."""
        try:
            return all(stamp_of(os.stat(name)) in self.stamps for name in files)  # noqa: PTH116
        except OSError:
            return False

    @property
    def is_gcc(self) -> bool:
        """Whether the compiler is GCC's C++ compiler."""
        return any(argument.endswith("/cc1plus") for argument in self.inner_command)

    @property
    def language(self) -> str:
        """The language that the file is compiled as. For GCC, only C++ is recognized."""
        stated = (value for flag, value in pairwise(self.inner_command) if flag == "-x")
        return "c++" if self.is_gcc else next(stated, "")


def scan(command: list[str], source: list[str], depfile: Path, setup: Setup) -> Scan | None:
    """Preprocess `source` with `command`, and hash everything that the compile depends on.

    Returns None if preprocessing fails. The real compile then reports the error.
    """
    arguments = [*command, *depfile_flags(command, depfile), "-v", "-fpch-preprocess"]
    if output := preprocess(arguments, source, depfile.parent):
        with suppress(OSError, ValueError):  # A file was deleted, or its name is not parsable.
            return _hash_inputs(output, [*command[1:], *source], depfile, setup)
    return None


def preprocess(command: list[str], source: list[str], directory: Path) -> Preprocessed | None:
    """Run the preprocessor, with a temporary file in `directory`. Return None if it fails."""
    arguments = [*command, "-E", "-w", *source, "-o", "-"]
    # Through a pipe, the text would come in a thousand small pieces.
    with tempfile.TemporaryFile(dir=directory) as text:
        result = subprocess.run(arguments, stdout=text, stderr=subprocess.PIPE, check=False)
        check_resources(result, f"preprocess {source[-1]}")
        text.seek(0)
        pieces = [b"", *_LINE_MARKER.split(b"\n" + text.read())]
    sections = list(map(Section, pieces[::2], pieces[1::2]))
    return None if result.returncode else Preprocessed(sections, result.stderr)


def text_of(sections: Iterable[Section]) -> bytes:
    """Return the preprocessed text without its line markers."""
    return b"".join(section.text for section in sections)


def _hash_inputs(output: Preprocessed, arguments: list[str], depfile: Path, setup: Setup) -> Scan:
    sections, report = output
    text = text_of(sections)
    markers = [section.marker for section in sections]
    inner = _inner_command(report.replace(os.fsencode(depfile), b"depfile"), setup)
    bitcode = [name for flag, name in pairwise(inner) if flag in BITCODE_FLAGS]
    files = read_depfile(depfile)
    variables = [f"{k}={v}" for k, v in os.environ.items() if _COMPILER_VARIABLES.fullmatch(k)]

    # The text captures inputs that are in no file: the clock, paths in macros, GCC's __has_include.
    inputs = [hashlib.sha256(text).hexdigest(), os.fsdecode(b"\n".join(markers))]
    command_digest = setup.digest(*arguments, *inner, *sorted(variables))
    stamps = set()
    for name in (*files, *bitcode):
        # For hundreds of headers, creating a Path takes longer than hashing.
        with open(name, "rb", buffering=0) as file:  # noqa: PTH123
            stamps.add(stamp_of(os.fstat(file.fileno())))
            inputs += [name, hashlib.sha256(file.read()).hexdigest()]
    digest = setup.digest(command_digest, *inputs)
    reason = _reason_not_to_cache(text, inner)
    return Scan(digest, command_digest, report, files, stamps, sections, inner, reason)


def _inner_command(report: bytes, setup: Setup) -> list[str]:
    """Extract the cc1 command from the compiler's -v output.

    Unlike the original command, it has the flags that wrappers and configuration files added.
    """
    arguments = []
    for line in os.fsdecode(report).splitlines():
        if re.match(r" \S.* -cc1 ", line):
            arguments += split_command(line)
        elif re.match(r" \S.*/cc1(plus)? -", line):  # GCC does not quote a path that has a space.
            arguments += setup.normalize_paths(line).split()
    return arguments


def _reason_not_to_cache(text: bytes, inner_command: list[str]) -> str | None:
    if may_read_a_file(text):
        return "its inline assembly may read another file"
    if _GCC_PRECOMPILED in text or "-include-pch" in inner_command:
        return "it uses the project's own precompiled header"
    return None


def stamp_of(status: os.stat_result) -> Stamp:
    """Return a value that changes whenever the file is written or replaced."""
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
