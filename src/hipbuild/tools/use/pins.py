"""Find the versions and wheel files that a project file pins, and the indexes that it uses."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.utils import canonicalize_name

from hipbuild.base.lockfile import read_lock
from hipbuild.base.toml import read_text, read_toml
from hipbuild.tools.use.formats.requirements import (
    Line,
    file_name_in,
    parse_lines,
    read_requirements,
)
from hipbuild.tools.use.formats.text import read_project_file
from hipbuild.tools.use.uv.pyproject import Pyproject
from hipbuild.wheelhouse.manifest import project_of
from hipbuild.wheelhouse.status import StoredBuild

_NON_UV_PROJECT_FILES = (
    "requirements.in",
    "requirements.txt",
    "pixi.toml",
    "environment.yml",
    "environment.yaml",
)


@dataclass(frozen=True)
class Pin:
    """A pinned version of a package, or one specific wheel file."""

    name: str
    version: str
    file: str | None = None
    is_copy: bool = False
    """Whether the project has its own copy of the wheel, so it does not need the wheelhouse."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def admits(self, build: StoredBuild) -> bool:
        """Return whether an installer could select `build` for this pin."""
        if self.file or build.name != self.name:
            return build.file == self.file
        with suppress(InvalidSpecifier):
            return Specifier(f"=={self.version}").contains(build.version, prereleases=True)
        return False


@dataclass
class ProjectPins:
    """The pins and index URLs in one project file."""

    pins: list[Pin] = field(default_factory=list)
    index_urls: list[str] = field(default_factory=list)


def read_pinned(path: Path) -> ProjectPins:
    """Read the pins in a lock file, pyproject.toml, script, or file of pip-style requirements."""
    if is_toml_lock(path):
        return _pins_in_lock(path)
    if path.suffix == ".toml" and (path.name != "pyproject.toml" or _has_pixi_table(path)):
        return _pins_in_lines(manifest_lines(path))
    if path.suffix in (".py", ".toml"):
        project = Pyproject.read(path if path.suffix == ".py" else path.parent)
        entries = (str(entry) for _, entries in project.lists() for entry in entries)
        urls = [str(index.get("url")) for index in project.setting("index", [])]
        return ProjectPins(_pins_in_lines(map(Line.parse, entries)).pins, urls)
    files = read_requirements(path)
    pinned = _pins_in_lines(line for file in files for line in file.lines)
    versions = {(pin.name, pin.version) for pin in pinned.pins}
    for file in files:
        for directory in (value for line in file.lines for value in line.values("--find-links")):
            copies = _wheel_pins(wheel.name for wheel in (file.path.parent / directory).glob("*"))
            pinned.pins += [copy for copy in copies if (copy.name, copy.version) in versions]
    return pinned


def is_toml_lock(path: Path) -> bool:
    """Return whether a file is a lock file in TOML format, such as uv.lock or pylock.toml.

    A `*.lock` file is identified by its content, because requirements files use that suffix too.
    """
    if path.suffix != ".lock":
        return path.suffix == ".toml" and path.name.startswith("pylock")
    lines = read_text(path, code="bad-project").splitlines()
    return any(line.startswith("[[") or line.split()[1:2] == ["="] for line in lines)


def find_project(path: Path) -> Path:
    """Locate the project at `path`: a uv project's directory, or a file such as requirements.txt.

    A directory is a uv project if its pyproject.toml has a `[project]` table with static
    dependencies. If `path` is a file, or contains no project, it is returned unchanged.
    """
    pyproject = path / "pyproject.toml"
    if not path.is_dir():
        return path
    if pyproject.exists():
        read_project_file(pyproject)  # This rejects a huge file before anything parses it.
        if _has_pixi_table(pyproject) and not (path / "uv.lock").exists():
            return pyproject
        project = read_toml(pyproject, code="bad-project").get("project")
        if isinstance(project, dict) and "'dependencies'" not in str(project.get("dynamic")):
            return path
    return next(filter(os.path.isfile, (path / name for name in _NON_UV_PROJECT_FILES)), path)


def manifest_lines(path: Path) -> list[Line]:
    """Return the PyPI requirements and indexes of a conda or pixi manifest, in pip's format."""
    text, _ = read_project_file(path)
    if path.suffix == ".toml":
        text = "\n".join(_pixi_lines(read_toml(path, code="bad-project")))
    return [pip_line for line in parse_lines(text) for pip_line in as_pip_lines(line)]


def _has_pixi_table(pyproject: Path) -> bool:
    tools = read_toml(pyproject, code="bad-project").get("tool")
    return isinstance(tools, dict) and "pixi" in tools


def as_pip_lines(line: Line) -> list[Line]:
    """Extract pip requirements and options from a line. A valid pip line is returned as is.

    This handles list items in environment.yml (`- name == 1.0`) and shell commands (`pip install
    name==1.0`).
    """
    if line.is_valid and not line.text.startswith("- "):
        return [line]
    item = Line.parse(line.text.removeprefix("- ").removeprefix("pypi: ").strip("\"'"))
    if item.is_valid:
        return [item]
    return [Line.parse(argument.strip("\"',")) for argument in line.text.split()]


def _pins_in_lines(lines: Iterable[Line]) -> ProjectPins:
    pinned = ProjectPins()
    for line in chain.from_iterable(map(as_pip_lines, lines)):
        pinned.index_urls += [*line.values("--index-url"), *line.values("--extra-index-url")]
        if requirement := line.requirement:
            name = canonicalize_name(requirement.name)
            exact = (clause for clause in requirement.specifier if clause.operator in ("==", "==="))
            pinned.pins += [Pin(name, clause.version) for clause in exact]
            pinned.pins += _wheel_pins([requirement.url or ""])
    return pinned


def _pixi_lines(table: dict[str, Any]) -> Iterator[str]:
    """Yield the PyPI dependencies and indexes of a pixi manifest, as requirements.txt lines."""
    for key, value in table.items():
        match value:
            case str() if key == "index":
                yield f"--extra-index-url {value}"
            case str() if key in ("path", "url"):
                yield value
            case str() if key == "version":
                pass
            case str(version) | {"version": str(version)} if version.startswith("=="):
                yield key + version
            case list() if key == "extra-index-urls":
                yield from (f"--extra-index-url {url}" for url in value)
            case list():
                yield from map(str, value)
        if isinstance(value, dict):
            yield from _pixi_lines(value)


def _pins_in_lock(path: Path) -> ProjectPins:
    read_text(path, code="bad-project")  # A missing file is an error here.
    pinned = ProjectPins()
    for package in read_lock(path):
        if package.is_directory:
            continue
        wheels = list(_wheel_pins(package.files))
        is_copy = not package.is_from_index and all(pin.is_copy for pin in wheels)
        pinned.pins += dict.fromkeys(replace(pin, is_copy=is_copy) for pin in wheels)
        if package.version and not wheels:
            pinned.pins.append(Pin(package.name, package.version))
        if package.is_from_index:
            pinned.index_urls.append(package.source)
    return pinned


def _wheel_pins(locations: Iterable[str]) -> Iterator[Pin]:
    for location in locations:
        file = file_name_in(location)
        if file.endswith(".whl") and "-" in file:
            name = project_of(file)
            yield Pin(name, file.split("-")[1], file, is_copy=f"files/{name}/" not in location)
