"""Read compiler errors, and locate them in the files that the user wrote."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hipbuild.base import files

_COLOR = re.compile(r"\x1b\[[0-9;]*[mK]")
_DIAGNOSTIC = re.compile(
    r"(?P<file>[^\s:][^:]*):(?P<line>\d+):(?:\d+:)? "
    r"(?P<severity>fatal error|error|warning|note): (?P<message>.*)"
)
_DRIVER_ERROR = re.compile(
    r"\S*(?:clang|g\+\+|gcc|c\+\+)\S*: error: "
    r"(?P<message>(?:unknown argument|unsupported option|unrecognized command).*)"
)
_INCLUDE = re.compile(r"(?:In file included| +) from ([^:]+):(\d+)")
_GCC_CALLER = re.compile(r"([^\s:][^:]*):(\d+):\d+: +required from")
_SNIPPET = re.compile(r" *\d* \| ")
_CALLER_NOTE = re.compile(r"requested here|called by|required here|while substituting")
_HIPIFIED = re.compile(r"^(/.+) -> (/.+) \[(?:ok|skipped, already hipified)\]$", re.MULTILINE)


class Location(NamedTuple):
    """A file and a line number. The line is 0 for an error in the file's compiler flags."""

    file: str
    line: int


@dataclass
class Diagnostic:
    """One compiler error, with its notes."""

    message: str
    location: Location | None
    """Where the error is, or None for an error from the compiler driver, such as a bad flag."""
    text: str
    """The error with its notes and code snippets, as the compiler printed them."""
    snippet: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    callers: list[Location] = field(default_factory=list)
    """The template instantiations that led to the error, innermost first."""
    includes: list[Location] = field(default_factory=list)
    """The #include lines that led to the error, innermost first."""

    @property
    def candidates(self) -> list[Location]:
        """The locations where the project may have caused the error, most specific first."""
        return [*filter(None, [self.location]), *self.callers, *self.includes]

    def add_line(self, line: str) -> None:
        """Attach a line of compiler output to this error, if it is a note or a code snippet."""
        if note := _DIAGNOSTIC.match(line):
            self.text += f"\n{line}"
            self.notes.append(note["message"])
            if _CALLER_NOTE.search(note["message"]):
                self.callers.append(Location(note["file"], int(note["line"])))
        elif _SNIPPET.match(line):
            self.text += f"\n{line}"
            if not self.notes:
                self.snippet.append(line)


def parse_diagnostics(output: str) -> list[Diagnostic]:
    """Return the errors in the output of clang, GCC or a build tool that ran them."""
    errors: list[Diagnostic] = []
    includes: list[Location] = []
    callers: list[Location] = []
    error = None
    for line in _COLOR.sub("", output).splitlines():
        found = _DIAGNOSTIC.match(line)
        if include := _INCLUDE.match(line):
            # clang starts with the outermost file, and GCC with the innermost.
            position = 0 if line.startswith("In") else len(includes)
            includes.insert(position, Location(include[1], int(include[2])))
        elif caller := _GCC_CALLER.match(line):
            callers.append(Location(caller[1], int(caller[2])))
        elif driver_error := _DRIVER_ERROR.match(line):
            errors.append(Diagnostic(driver_error["message"], None, line))
        elif found and found["severity"] == "warning":
            error = None
        elif found and found["severity"] != "note":
            location = Location(found["file"], int(found["line"]))
            error = Diagnostic(found["message"], location, line, callers=callers, includes=includes)
            errors.append(error)
        elif error:
            error.add_line(line)
        if found:
            includes, callers = [], []
    return errors


class SourceMap:
    """Maps the locations in compiler errors from hipified or copied files to the originals."""

    def __init__(self, workspace: Path, project: Path, log: str, source_names: set[str]) -> None:
        """Create the map from the build's `log`, in which hipify lists the files that it wrote.

        `source_names` are the files that existed before the build, relative to `workspace`.
        """
        self._workspace = workspace.resolve()
        self._project = project.resolve()
        self._source_names = source_names
        self._originals = {
            Path(copy).resolve(): Path(original).resolve()
            for original, copy in _HIPIFIED.findall(log)
        }
        self._lines_of = cache(_lines_of)
        self._alignment = cache(self._align)

    def locate(
        self, candidates: Iterable[Location], directories: Sequence[Path]
    ) -> Location | None:
        """Choose the location to report for an error, mapped back to the original source file.

        This is the first of `candidates` that is in the project, or else the first whose file
        exists. A relative path is looked up in `directories`. Returns None if none of the files
        exists any longer, as is usual for a test compile during configuration.
        """
        existing = list(self._existing(candidates, directories))
        for path, line in existing:
            if self._is_in_project(path):
                original = self._original_of(path)
                original_line = self._original_line(original, path, line)
                return Location(os.path.relpath(original, self._project), original_line)
        return next((Location(str(path), line) for path, line in existing), None)

    def _existing(
        self, candidates: Iterable[Location], directories: Sequence[Path]
    ) -> Iterator[tuple[Path, int]]:
        for file, line in candidates:
            paths = (directory / file for directory in directories)
            path = next(filter(os.path.isfile, paths), None)
            if path and not path.resolve().is_relative_to(self._workspace / "tmp"):
                yield path.resolve(), line

    def _is_in_project(self, path: Path) -> bool:
        trees = ("source", "build", "wheel-build")
        return any(path.is_relative_to(self._workspace / tree) for tree in trees)

    def _is_source(self, path: Path) -> bool:
        return os.path.relpath(path, self._workspace) in self._source_names

    def _original_of(self, path: Path) -> Path:
        """Return the source file that `path` was translated or copied from, or else `path`."""
        path = self._originals.get(path, path)
        if self._is_source(path):
            return path
        # Builds copy sources to the build directory, and hipify-perl turns k.cu into k.hip or
        # k.cu.hip. Prefer the source that shares the longest tail with the path.
        parts = path.relative_to(self._workspace).parts if self._is_in_project(path) else ()
        for start in range(1, len(parts)):
            copied = self._project.joinpath(*parts[start:])
            for original in (copied, copied.with_suffix(".cu"), copied.with_suffix("")):
                if self._is_source(original):
                    return original
        return path

    def _original_line(self, original: Path, copy: Path, line: int) -> int:
        """Return the line of `original` that became `line` of `copy`.

        hipify adds one or two lines at the top, and may join the lines of a kernel launch.
        """
        if original == copy or not line:
            return line
        index = line - 1
        for tag, start, end, copy_start, copy_end in self._alignment(original, copy):
            if not copy_start <= index < copy_end:
                continue
            if tag != "replace":
                return start + 1 + (index - copy_start if tag == "equal" else 0)
            text = self._lines_of(copy)[index]
            old_lines = self._lines_of(original)[start:end]
            similarity = [difflib.SequenceMatcher(None, old, text).ratio() for old in old_lines]
            return start + 1 + similarity.index(max(similarity))
        return line

    def _align(self, original: Path, copy: Path) -> Sequence[tuple[str, int, int, int, int]]:
        matcher = difflib.SequenceMatcher(None, self._lines_of(original), self._lines_of(copy))
        return matcher.get_opcodes()


def _lines_of(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in (files.content_of(path) or b"").splitlines()]
