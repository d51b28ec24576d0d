"""Find the builds that `index prune --keep-locked FILE` must keep, because FILE may install them.

When in doubt, a build is kept. A version range keeps every build in the range, and a package name
in unparsable text keeps every build of that package. An error is raised if a file's requirements
cannot be determined.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError
from hipbuild.base.lockfile import read_lock
from hipbuild.base.network.urls import local_path
from hipbuild.base.toml import read_text, read_toml
from hipbuild.builder.matrix.lock import pinned_by
from hipbuild.tools.use.formats.requirements import Line, file_name_in, read_requirements
from hipbuild.tools.use.formats.toml import script_table
from hipbuild.tools.use.pins import as_pip_lines, is_toml_lock
from hipbuild.wheelhouse.manifest import project_of
from hipbuild.wheelhouse.status import StoredBuild
from hipbuild.wheelhouse.store import LocalWheelhouse

_SOURCES_ON_DISK = ("path", "--source", "added")


@dataclass
class _Requirements:
    """The packages that a lock or requirements file may install, including via other files."""

    versions: dict[str, set[SpecifierSet]] = field(default_factory=dict)
    mentioned: set[str] = field(default_factory=set)
    """The words of lines that could not be parsed. A package with such a name is always kept."""
    resolved: set[str] = field(default_factory=set)
    """The packages that the file pins exactly. Other wheels' requirements on them are ignored."""
    sources: set[tuple[str, str]] | None = None
    """The (recipe name, source identity) pairs in a hipbuild.lock. None if none was read."""
    _seen: set[Path] = field(default_factory=set)

    def admits(self, build: StoredBuild) -> bool:
        if build.name in self.mentioned:
            return True
        ranges = self.versions.get(build.name, ())
        return any(versions.contains(build.version, prereleases=True) for versions in ranges)

    def add(self, name: str, specifier: str = "") -> None:
        """Record a requirement on a package. An invalid specifier matches every version."""
        versions = SpecifierSet()
        with suppress(InvalidSpecifier):
            versions = SpecifierSet(specifier)
        self.versions.setdefault(canonicalize_name(name), set()).add(versions)

    def add_text(self, text: str) -> None:
        """Record a requirement string, or the path or URL of a wheel.

        If `text` is neither, each of its words is recorded as a possible package name.
        """
        if wheel := re.search(r"[^\s/]+-[^\s/]+\.whl\b", file_name_in(text.partition("; ")[0])):
            file = wheel[0].rpartition("@")[2]
            self.add(project_of(file), f"=={file.split('-')[1]}")
            return
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            for word in re.findall(r"\w[\w.-]*", text):
                self.mentioned |= {canonicalize_name(word), project_of(word)}
        else:
            self.add(requirement.name, str(requirement.specifier))

    def read(self, path: Path) -> None:
        """Record the requirements in a lock file, requirements file, script or project."""
        path = path / "pyproject.toml" if path.is_dir() else path
        if path.resolve() in self._seen:
            return
        self._seen.add(path.resolve())
        if is_toml_lock(path):
            self._read_lock(path)
        elif path.suffix == ".toml":
            self._read_project(path, read_toml(path, code="bad-lock"))
        elif "# /// script" in (text := read_text(path, code="bad-lock")) or path.suffix == ".py":
            self._read_project(path, script_table(text, path))
        else:
            for file in read_requirements(path):
                for line in chain.from_iterable(map(as_pip_lines, file.lines)):
                    self._read_line(line, file.path, file.included_by(line))

    def _read_lock(self, path: Path) -> None:
        if "schema" in read_toml(path, code="bad-lock"):
            sources, requirements = pinned_by(path)
            self.sources = sources.union(self.sources or ())
            for requirement in requirements:
                self.add_text(requirement)
            return
        for package in read_lock(path):
            self.resolved.add(package.name)
            wheels = [file for file in package.files if file_name_in(file).endswith(".whl")]
            for wheel in wheels:
                self.add_text(wheel)
            if not (wheels or package.is_directory):
                self.add(package.name, f"=={package.version}")

    def _read_line(self, line: Line, path: Path, included: Path | None) -> None:
        location = line.spec or "".join(line.values("--editable"))
        if included:
            self.read(included)
        elif line.values("--requirement") or line.values("--constraint"):
            raise _unknown_requirements_error(path, "it includes a file from a URL")
        elif directories := _directories(line.requirement, location, path):
            for directory in directories:
                self.read(directory)
        elif line.requirement and "${" not in line.text:
            self.add_text(line.requirement.url or str(line.requirement))
            operators = {clause.operator for clause in line.requirement.specifier}
            if "==" in operators and not line.requirement.marker:
                self.resolved.add(str(line.name))
        elif location or not line.options:
            self.add_text(line.text)

    def _read_project(self, path: Path, table: dict[str, Any]) -> None:
        """Read a project or a script, with its lock, its workspace and its local dependencies."""
        if {"dependencies", "optional-dependencies"} & {*_lookup(table, "project", "dynamic")}:
            raise _unknown_requirements_error(path, "its dependencies are dynamic")
        directory = path.parent
        if "project" not in table and any(directory.glob("setup.*")):
            raise _unknown_requirements_error(path, "its dependencies are in setup.py or setup.cfg")
        related = [path.with_name(f"{path.name}.lock")]
        for key, value in _leaves(table):
            if value.endswith(".whl") or not key:
                self.add_text(value)
            elif key in ("path", "editable"):
                related.append(directory / value / "pyproject.toml")
        # Poetry and pixi write `name = "==1.0"`, or a table in place of the version.
        for name, spec in _keyed_dependencies(table):
            version = spec.get("version", "") if isinstance(spec, dict) else spec
            self.add(name, str(version))
        if path.name == "pyproject.toml":
            related += _locks_and_workspace(directory, table)
        for file in filter(Path.is_file, related):
            self.read(file)


def _lookup(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key, ()) if isinstance(table, dict) else ()
    return table


def _locks_and_workspace(directory: Path, table: dict[str, Any]) -> Iterator[Path]:
    yield from (directory / "uv.lock", directory / "poetry.lock", *directory.glob("pylock*.toml"))
    for pattern in _lookup(table, "tool", "uv", "workspace", "members"):
        yield from directory.glob(f"{pattern}/pyproject.toml")
    ancestors = (parent / "pyproject.toml" for parent in directory.resolve().parents)
    yield from filter(_is_workspace, ancestors)


def _is_workspace(pyproject: Path) -> bool:
    exists = pyproject.is_file()
    return exists and bool(
        _lookup(read_toml(pyproject, code="bad-lock"), "tool", "uv", "workspace")
    )


def _leaves(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield (key, string) for each string in nested tables and lists. List items have no key."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _leaves(part, name)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, str):
        yield key, value


def _keyed_dependencies(table: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            if key.endswith("dependencies") and key != "optional-dependencies":
                yield from value.items()
            yield from _keyed_dependencies(value)


def _directories(requirement: Requirement | None, location: str, file: Path) -> list[Path]:
    """Return the local directories that a requirement line may refer to.

    pip and uv resolve relative paths differently, so both the file's directory and the current
    directory are tried.
    """
    location = (requirement.url or "") if requirement else location.partition(";")[0].strip()
    location = location.partition("#")[0].partition("[")[0]
    path = local_path(location) if location.startswith("file:") else Path(location)
    candidates = [base / path for base in (file.parent, Path.cwd())] if location and path else []
    return [candidate for candidate in candidates if candidate.is_dir()]


def _unknown_requirements_error(path: Path, reason: str) -> InputError:
    return InputError(
        "bad-lock",
        f"cannot determine which builds {path} needs: {reason}",
        hint="specify its lock file instead, such as the output of `uv pip compile`",
    )


def _read_transitively(path: Path, wheelhouse: LocalWheelhouse) -> _Requirements:
    """Read a file's requirements, and add the dependencies of wheelhouse wheels that match them."""
    requirements = _Requirements()
    requirements.read(path)
    if not requirements.versions and requirements.sources is None:
        raise InputError(
            "bad-lock",
            f"{path} has no requirements, so it would not keep any builds",
            hint="specify a lock file, a requirements file, a pyproject.toml or a script",
        )
    remaining = [build for name in wheelhouse.projects() for build in wheelhouse.builds(name)]
    while matched := [build for build in remaining if requirements.admits(build)]:
        remaining = [build for build in remaining if not requirements.admits(build)]
        for build in matched:
            for text in wheelhouse.manifest(build.file).requires:
                if canonicalize_name(re.split(r"[^\w.-]", text)[0]) not in requirements.resolved:
                    requirements.add_text(text)
    return requirements


def pinned_in(paths: Sequence[Path], wheelhouse: LocalWheelhouse) -> Callable[[StoredBuild], bool]:
    """Return a function that tests whether any of the files at `paths` may need a build."""
    per_file = [_read_transitively(path, wheelhouse) for path in paths]
    locked = [requirements.sources for requirements in per_file if requirements.sources is not None]

    def is_pinned(build: StoredBuild) -> bool:
        if any(requirements.admits(build) for requirements in per_file):
            return True
        if not (locked and build.recipe):
            return False
        if build.variant.source in _SOURCES_ON_DISK:  # hipbuild.lock does not pin local sources.
            return True
        source = build.recipe, wheelhouse.manifest(build.file).inputs.source
        return any(source in sources for sources in locked)

    return is_pinned
