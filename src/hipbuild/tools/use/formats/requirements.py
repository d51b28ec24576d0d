"""Read pip's requirements files, keeping the original text of every line.

This splits a file into lines the way pip does. Requirements are parsed by `packaging`, and
options by `getopt`.
"""

import getopt
import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.network.urls import local_path
from hipbuild.base.redaction import redact
from hipbuild.tools.use.formats.text import Encoding, line_ending, read_project_file

_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_LONG_OPTIONS = [
    *("requirement=", "constraint=", "editable=", "hash=", "config-settings="),
    *("index-url=", "extra-index-url=", "find-links=", "no-index", "trusted-host="),
    *("no-binary=", "only-binary=", "prefer-binary", "require-hashes", "no-require-hashes"),
    *("pre", "all-releases=", "only-final=", "use-feature=", "global-option="),
]
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class Line:
    """A logical line of a requirements file, which may be continued with backslashes."""

    raw: str
    """The text in the file, with its comment and line ending."""
    text: str = ""
    """The line without its comment and continuations. Environment variables are not expanded."""
    spec: str = ""
    """The requirement, URL or path that starts the line, with environment variables expanded."""
    requirement: Requirement | None = None
    """The parsed requirement, or None if the line names no package, as in `--pre` or `./src`."""
    options: tuple[tuple[str, str], ...] = ()
    """The line's pip options, as (long name, value) pairs."""
    is_valid: bool = True

    @classmethod
    def parse(cls, raw: str) -> "Line":
        """Parse a logical line. If pip would reject it, the result has `is_valid` set to False."""
        text = _without_comment("".join(part.removesuffix("\\") for part in raw.splitlines()))
        expanded = _expand_variables(text)
        spec = f" {expanded}".partition(" -")[0].strip()
        try:
            options = _parse_options(expanded.removeprefix(spec))
            target = spec or dict(options).get("--editable")
            requirement = parse_requirement(target) if target else None
        except (ValueError, getopt.GetoptError):
            return cls(raw, text, is_valid="${" in expanded)
        return cls(raw, text, spec, requirement, options)

    @cached_property
    def name(self) -> str | None:
        """The normalized name of the required package."""
        return canonicalize_name(self.requirement.name) if self.requirement else None

    @property
    def version(self) -> str | None:
        """The version that the line pins with `==`, or the version in its wheel's file name."""
        if not self.requirement:
            return None
        file = file_name_in(self.requirement.url or "")
        if file.endswith(".whl") and "-" in file:
            return file.split("-")[1]
        exact = (
            clause for clause in self.requirement.specifier if clause.operator in ("==", "===")
        )
        return next((clause.version for clause in exact), None)

    @property
    def likely_name(self) -> str | None:
        """A guess at the package that an unnamed directory or repository archive contains.

        For example, `-e ./src/foo` gives "foo". None if the line names its package.
        """
        location = self.spec or "".join(self.values("--editable"))
        if self.requirement or not location:
            return None
        directory = location.partition(";")[0].partition("[")[0].partition("/archive/")[0]
        return canonicalize_name(Path(directory.strip()).name)

    @property
    def adds_index(self) -> bool:
        """Whether the line adds an index or a `--find-links` location."""
        return any(name.endswith(("index-url", "find-links")) for name, _ in self.options)

    def values(self, option: str) -> list[str]:
        """Return the line's values for an option, such as `--hash`."""
        return [value for name, value in self.options if name == option]


@dataclass
class RequirementsFile:
    """One requirements or constraints file."""

    path: Path
    lines: list[Line]
    encoding: Encoding
    is_constraints: bool = False

    def as_bytes(self) -> bytes:
        """Serialize the file. Lines that were not edited keep their original bytes."""
        return self.encoding.encode("".join(line.raw for line in self.lines))

    def included_by(self, line: Line) -> Path | None:
        """Return the local file that `line` includes with `-r` or `-c`, if any."""
        for value in (*line.values("--requirement"), *line.values("--constraint")):
            return local_path(value) if "://" in value else self.path.parent / value
        return None


def read_requirements(path: Path) -> list[RequirementsFile]:
    """Read a requirements file and the local files that it includes, without duplicates."""
    files: dict[str, RequirementsFile] = {}
    queue = [(path, False)]
    for current, is_constraints in queue:
        key = os.path.realpath(current)
        if key in files:
            files[key].is_constraints &= is_constraints
            continue
        text, encoding = read_project_file(current)
        file = files[key] = RequirementsFile(current, parse_lines(text), encoding, is_constraints)
        for line in file.lines:
            as_constraints = bool(line.values("--constraint"))
            if included := file.included_by(line):
                queue.append((included, as_constraints))
    return list(files.values())


def lines_in_order(
    files: list[RequirementsFile], start: RequirementsFile | None = None
) -> Iterator[tuple[RequirementsFile, Line]]:
    """Yield lines in the order that pip reads them: an included file replaces its `-r` line."""
    start = start or files[0]
    unread = {os.path.realpath(file.path): file for file in files if file is not start}

    def walk(file: RequirementsFile) -> Iterator[tuple[RequirementsFile, Line]]:
        for line in file.lines:
            if not (path := file.included_by(line)):
                yield file, line
            elif included := unread.pop(os.path.realpath(path), None):
                yield from walk(included)

    return walk(start)


def parse_compiled(text: str) -> list[LockedPackage]:
    """Parse the output of `uv pip compile`, including any `# via` and `# from` annotations.

    `# via` is only understood in the format of `--annotation-style=line`.
    """
    packages: list[LockedPackage] = []
    dependencies = defaultdict(set)
    for line in parse_lines(text):
        if line.requirement and line.name:
            source = redact(line.requirement.url or "")
            packages.append(LockedPackage(line.name, line.version or "", source))
        kind, _, value = line.raw.partition(" # ")[2].strip().partition(" ")
        if packages and kind == "from":
            packages[-1] = replace(packages[-1], source=redact(value))
        elif packages and kind == "via":
            for parent in value.split(", "):
                dependencies[parent].add(packages[-1].name)
    return [
        replace(package, dependencies=frozenset(dependencies[package.name])) for package in packages
    ]


def parse_lines(text: str) -> list[Line]:
    """Split a text into logical lines, and parse them."""
    return list(map(Line.parse, _logical_lines(text)))


def parse_requirement(spec: str) -> Requirement | None:
    """Parse a PEP 508 requirement, or a URL or path. Raise ValueError if it is none of these.

    A URL or path becomes `name @ location`, with the name from its `#egg=` or its file name. Return
    None if only building the package would reveal its name, as for `./project`.
    """
    start = spec.partition("@")[0].partition(";")[0]
    is_url = ":" in start
    location, _, marker = spec.partition("; " if is_url else ";")
    location = location.strip()
    is_file = start.strip().partition("[")[0].endswith(_ARCHIVES)
    if is_url or is_file or "/" in start or start.startswith("."):
        requirement = _requirement_at(location)
    else:
        requirement = Requirement(location)
    if requirement and marker.strip():
        requirement.marker = Marker(marker.strip())
    return requirement


def file_name_in(location: str) -> str:
    """Return the last part of a URL or path, without quoting, query or fragment."""
    return unquote(location.partition("#")[0].partition("?")[0]).rpartition("/")[2]


def _requirement_at(location: str) -> Requirement | None:
    fragment = parse_qs(urlsplit(location).fragment)
    file, bracket, extras = file_name_in(location).partition("[")
    name = ""
    if "egg" in fragment:
        name = fragment["egg"][0]
    elif file.endswith(".whl"):
        name = parse_wheel_filename(file)[0] + bracket + extras
    elif location.startswith("git+") and not fragment:
        # A repository is usually named after its package.
        name = file.partition("@")[0].removesuffix(".git")
    with suppress(ValueError):
        requirement = Requirement(name or parse_sdist_filename(file)[0])
        requirement.url = location.removesuffix(bracket + extras)
        return requirement
    return None


def _logical_lines(text: str) -> Iterator[str]:
    parts: list[str] = []
    for part in text.splitlines(keepends=True):
        parts.append(part)
        is_continued = part.removesuffix(line_ending(part)).endswith("\\")
        if not is_continued or part.lstrip().startswith("#"):
            yield "".join(parts)
            parts = []
    if parts:
        yield "".join(parts)


def _without_comment(text: str) -> str:
    # A `#` starts a comment only after white space, since URLs contain it too.
    return f" {' '.join(text.split())}".partition(" #")[0].strip()


def _expand_variables(text: str) -> str:
    first, *others = text.split("${")
    parts = [first]
    for other in others:
        name, brace, rest = other.partition("}")
        value = os.environ.get(name) if brace and name.upper() == name else None
        parts.append(value + rest if value else "${" + other)
    return "".join(parts)


def _parse_options(text: str) -> tuple[tuple[str, str], ...]:
    needs_shlex = any(character in text for character in "\"'\\")
    arguments = shlex.split(text) if needs_shlex else text.split()
    # getopt takes quadratic time, so parse one option at a time.
    starts = [position for position, argument in enumerate(arguments) if argument.startswith("-")]
    groups = (arguments[start:end] for start, end in pairwise([*starts, len(arguments)]))
    parsed = (getopt.getopt(group, "r:c:e:i:f:C:", _LONG_OPTIONS)[0] for group in groups)
    options = chain.from_iterable(parsed)
    return tuple((_SHORT_OPTIONS.get(name, name), value) for name, value in options)
