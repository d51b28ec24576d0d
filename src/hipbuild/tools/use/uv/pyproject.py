"""Read and edit the requirements, sources and indexes in a uv project's pyproject.toml."""

import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError
from hipbuild.base.python_range import PYTHON_MINORS, allows_python
from hipbuild.base.records import digest_of
from hipbuild.base.toml import read_toml
from hipbuild.gpu.targets.target import Target
from hipbuild.tools.use.formats.markers import ROCM_PLATFORM, platforms_of
from hipbuild.tools.use.formats.text import Encoding, read_project_file
from hipbuild.tools.use.formats.toml import Table, rewritten, rewritten_script, script_table
from hipbuild.tools.use.uv.place import Place, is_target_group

OWN_INDEX_PREFIX = "hipbuild-"


class _Project(msgspec.Struct, rename="kebab"):
    requires_python: str = ""
    dynamic: list[str] = []
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class _Uv(msgspec.Struct, rename="kebab"):
    sources: dict[str, Table | list[Table]] = {}
    index: list[dict[str, Any]] = []
    conflicts: list[list[dict[str, str]]] = []
    default_groups: list[str] | str = []
    exclude_dependencies: list[Any] = []
    constraint_dependencies: list[Any] = []
    no_binary_package: list[str] = []
    workspace: dict[str, list[str]] = {}


class _Tools(msgspec.Struct):
    uv: _Uv | None = None


class _Schema(msgspec.Struct, rename="kebab"):
    """The parts of pyproject.toml that `use` edits. uv validates the rest."""

    project: _Project = msgspec.field(default_factory=_Project)
    dependency_groups: dict[str, list[str | Table]] = {}
    tool: _Tools | None = None


@dataclass(frozen=True)
class Pyproject:
    """A parsed pyproject.toml, or a script's inline metadata.

    `table` is the parsed TOML, which edits modify directly. `place` selects the part of the project
    that queries and edits apply to: an extra, a dependency group, a marker or the whole project.
    """

    file: Path
    table: Table
    text: str
    """The file's text before any edit."""
    encoding: Encoding
    workspace: "Pyproject | None" = None
    place: Place = field(default_factory=Place)

    @classmethod
    def read(cls, path: Path) -> "Pyproject":
        """Read a script's PEP 723 metadata, or a directory's pyproject.toml and workspace root."""
        if path.is_file():
            return cls._read_file(path)
        file = path / "pyproject.toml"
        project = cls._read_file(file) if file.exists() else None
        if not (project and "project" in project.table):
            problem = f"{file} has no [project]" if file.exists() else f"there is no {file}"
            hint = "create a project with `uv init`, or specify its path with --project"
            raise InputError("bad-project", f"this is not a uv project: {problem}", hint=hint)
        if "dependencies" in project.table["project"].get("dynamic", ()):
            hint = "remove `dependencies` from project.dynamic, and list them in [project]"
            raise InputError("bad-project", f"the dependencies of {file} are dynamic", hint=hint)
        # Like uv, only consider the nearest parent project as the workspace root.
        ancestors = (directory / file.name for directory in path.parents)
        nearest = next(
            (candidate for candidate in ancestors if os.access(candidate, os.R_OK)), None
        )
        if nearest and project.setting("workspace") is None:
            parent = cls._read_file(nearest)
            if parent._has_member(path):
                return replace(project, workspace=parent)
        return project

    @classmethod
    def _read_file(cls, file: Path) -> "Pyproject":
        text, encoding = read_project_file(file)
        is_script = file.name != "pyproject.toml"
        table = script_table(text, file) if is_script else read_toml(file, code="bad-project")
        try:
            SpecifierSet(msgspec.convert(table, _Schema).project.requires_python)
            encoding.encode(text).decode()
        except (msgspec.ValidationError, InvalidSpecifier, UnicodeDecodeError) as error:
            hint = "fix the error, and save the file as UTF-8, so that `uv lock` can read it"
            raise InputError("bad-project", f"{file}: {error}", hint=hint) from error
        return cls(file, table, text, encoding)

    def other_members(self) -> list["Pyproject"]:
        """Read the other projects in the workspace."""
        root = self.root
        patterns = root.setting("workspace", {}).get("members", ())
        prefix = glob.escape(str(root.directory))
        paths = (path for pattern in patterns for path in glob.glob(f"{prefix}/{pattern}"))  # noqa: PTH207
        directories = {Path(os.path.normpath(path)) for path in paths}
        directories -= {self.directory, root.directory}
        files = (path / "pyproject.toml" for path in sorted(directories) if root._has_member(path))
        members = [replace(self._read_file(f), workspace=root) for f in files if f.is_file()]
        return [other for other in (*members, self.workspace) if other and "project" in other.table]

    def _has_member(self, directory: Path) -> bool:
        def matches(key: str) -> bool:
            patterns = self.setting("workspace", {}).get(key, ())
            wanted = (os.path.normpath(f"{glob.escape(str(self.directory))}/{p}") for p in patterns)
            return any(fnmatch.fnmatchcase(str(directory), pattern) for pattern in wanted)

        return matches("members") and not matches("exclude")

    def at(self, place: Place) -> "Pyproject":
        """Return a view of this project with another extra, group or marker selected.

        The view shares this object's TOML data, so edits to either one affect both.
        """
        return replace(self, place=place)

    def as_bytes(self) -> bytes:
        """Serialize the edited file, preserving its formatting and comments."""
        rewrite = rewritten_script if self.is_script else rewritten
        return self.encoding.encode(rewrite(self.text, self.table))

    @property
    def directory(self) -> Path:
        """The directory that relative paths in the file start from."""
        return self.file.parent

    @property
    def is_script(self) -> bool:
        """Whether this is a script with inline metadata."""
        return self.file.name != "pyproject.toml"

    @property
    def root(self) -> "Pyproject":
        """The workspace root, which owns uv.lock and the venv, or this project if standalone."""
        return self.workspace or self

    @property
    def requires_python(self) -> SpecifierSet:
        """The versions of Python that the project allows."""
        return SpecifierSet(self.table["project"].get("requires-python", ""))

    @cached_property
    def python_minors(self) -> list[int]:
        """The minor versions of Python 3 that the project allows."""
        return [m for m in PYTHON_MINORS if allows_python(str(self.requires_python), (3, m))]

    @property
    def name(self) -> str:
        """The project's normalized name."""
        return canonicalize_name(self.table["project"].get("name", ""))

    @property
    def source_names(self) -> list[str]:
        """The packages in `[tool.uv.sources]`."""
        return list(map(canonicalize_name, self.setting("sources", {})))

    @property
    def names(self) -> AbstractSet[str]:
        """The names of all packages in the project's dependency lists and `[tool.uv.sources]`."""
        parsed = (_parsed(e) for _, entries in self.lists() for e in entries if isinstance(e, str))
        return {
            *self.source_names,
            *(canonicalize_name(requirement.name) for requirement in parsed if requirement),
        }

    @property
    def used_indexes(self) -> AbstractSet[str]:
        """The names of the indexes that `[tool.uv.sources]` refers to."""
        sources = (source for name in self.source_names for source in self.all_sources(name))
        return {str(source["index"]) for source in sources if "index" in source}

    def included_by(self, start: Place) -> list[Place]:
        """Return the extra or group `start`, and every extra and group that it pulls in."""
        places = [start]
        for place in places:
            for entries in (entries for owner, entries in self.lists() if owner == place):
                extras = [
                    {"extra": e}
                    for _, requirement in matches(entries, self.name)
                    for e in requirement.extras
                ]
                groups = [{"group": e.get("include-group")} for e in entries if isinstance(e, dict)]
                places += [p for p in map(Place.of_source, extras + groups) if p not in places]
        return places

    def setting(self, key: str, default: Any = None) -> Any:
        """Return the value of a setting in `[tool.uv]`."""
        return self.table.get("tool", {}).get("uv", {}).get(key, default)

    def set(self, key: str, value: Any) -> None:
        """Change a setting in `[tool.uv]`. An empty value removes the setting."""
        if value:
            self.table.setdefault("tool", {}).setdefault("uv", {})[key] = value
        elif self.setting(key):
            del self.table["tool"]["uv"][key]

    def lists(self) -> list[tuple[Place, list[Any]]]:
        """Return each list of requirements, with its extra or group.

        `project.dependencies` is always first, and `tool.uv.dev-dependencies` is always last.
        """
        project = self.table.get("project", {})
        extras = project.get("optional-dependencies", {})
        groups = self.groups
        return [
            (Place(), project.get("dependencies", [])),
            *((Place(extra=canonicalize_name(name)), extras[name]) for name in extras),
            *((Place(group=canonicalize_name(name)), groups[name]) for name in groups),
            (Place(group="dev"), self.setting("dev-dependencies", [])),
        ]

    def own_list(self) -> list[Any]:
        """Return the dependency list of the selected extra or group, creating it if necessary.

        If neither is selected, this is `project.dependencies`.
        """
        place = self.place
        project = self.table["project"]
        existing = (entries for candidate, entries in self.lists()[1:-1] if candidate == place.part)
        if (entries := next(existing, None)) is not None:
            return entries
        if place.extra:
            owner, key = project.setdefault("optional-dependencies", {}), place.extra
        elif place.group:
            owner, key = self.table.setdefault("dependency-groups", {}), place.group
        else:
            owner, key = project, "dependencies"
        created: list[Any] = owner.setdefault(key, [])
        return created

    @property
    def groups(self) -> dict[str, list[Any]]:
        """The `[dependency-groups]` table."""
        groups: dict[str, list[Any]] = self.table.get("dependency-groups", {})
        return groups

    @property
    def optional_places(self) -> list[Place]:
        """The project's extras and dependency groups, except groups named after a GPU target."""
        _, *lists, (dev_group, dev_dependencies) = self.lists()
        places = [place for place, _ in lists]
        if dev_dependencies:
            places.append(dev_group)
        return [p for p in dict.fromkeys(places) if not is_target_group(p.group or "")]

    @property
    def conflicting(self) -> list[Place]:
        """The extras and groups that are listed in `tool.uv.conflicts`."""
        entries = (entry for conflict in self.root.setting("conflicts", []) for entry in conflict)
        named = {Place.of_source(entry) for entry in entries}
        return [place for place in self.optional_places if place in named]

    def own_requirements(self, name: str) -> list[Requirement]:
        """Return the requirements on `name` in the selected extra's or group's own list.

        If neither is selected, that list is `project.dependencies`.
        """
        lists = (entries for place, entries in self.lists() if place == self.place.part)
        return [found for entries in lists for _, found in matches(entries, name)]

    def requirements(self, name: str) -> list[Requirement]:
        """Return the project's entries for the package `name` that apply on Linux x86-64.

        They come from `project.dependencies` and the extra or group in `self.place`. If that has
        neither, they come from every dependency list.
        """
        relevant = (Place(), self.place.part)
        lists = (e for p, e in self.lists() if p in relevant or not self.place.is_optional)
        return [
            requirement for entries in lists for _, requirement in matches_on_linux(entries, name)
        ]

    def pins(self, name: str) -> list[str]:
        """Return the versions that `name` is pinned to with `==`."""
        specifiers = (
            clause for requirement in self.requirements(name) for clause in requirement.specifier
        )
        return [clause.version for clause in specifiers if clause.operator == "=="]

    def all_sources(self, name: str) -> list[Table]:
        """Return every entry for `name` in `[tool.uv.sources]`."""
        found = self.setting("sources", {}).get(self.source_key(name), [])
        return found if isinstance(found, list) else [found]

    def sources(self, name: str) -> list[Table]:
        """Return the `[tool.uv.sources]` entries for `name` in the selected extra or group.

        Project-wide entries are included. Entries that exclude Linux x86-64 are not.
        """
        return list(filter(self.is_at_place, self.all_sources(name)))

    @property
    def torch_sources(self) -> list[Table]:
        """The `[tool.uv.sources]` entries for torch that apply to the selected extra or group.

        A workspace member with no entries of its own inherits those of the workspace root.
        """
        entries = self.all_sources("torch") or self.root.all_sources("torch")
        return list(filter(self.is_at_place, entries))

    def is_at_place(self, source: Table) -> bool:
        """Return whether a source applies to the selected extra or group on Linux x86-64."""
        where = Place.of_source(source)
        is_on_linux = ROCM_PLATFORM in platforms_of(where.marker)
        return is_on_linux and where.part in (Place(), self.place.part)

    def source_key(self, name: str) -> str:
        """Return the key in `[tool.uv.sources]` for a normalized package name, or else `name`."""
        return next((k for k in self.setting("sources", {}) if canonicalize_name(k) == name), name)

    def index_named(self, name: str | None) -> Table:
        """Return the project's or workspace's index with this name, or an empty table."""
        indexes = [*self.setting("index", []), *self.root.setting("index", [])]
        return next((index for index in indexes if name and index.get("name") == name), {})

    def location_of(self, source: Table) -> str:
        """Return the index URL, file URL or path that a `[tool.uv.sources]` entry refers to."""
        index = self.index_named(source.get("index"))
        return str(index.get("url") or source.get("url") or source.get("path") or "")

    def ensure_index(self, url: str, name: str, *, is_flat: bool = False) -> str:
        """Return the name of the `[[tool.uv.index]]` at `url`, adding it as `name` if missing."""
        indexes = self.setting("index", [])
        for entry in (*indexes, *self.root.setting("index", [])):
            if entry.get("name") and str(entry.get("url")).rstrip("/") == url.rstrip("/"):
                return str(entry["name"])
        # Without `explicit`, uv silently falls back to PyPI when the directory is not mounted.
        new = {"name": name, "url": url, "explicit": True} | ({"format": "flat"} if is_flat else {})
        if self.index_named(name):
            new["name"] = f"{name}-{digest_of(url)[:6]}"
        self.set("index", [*indexes, new])
        return str(new["name"])

    def exclude(self, names: Iterable[str], *, admit: Iterable[str] = ()) -> None:
        """Add `names` to uv's `exclude-dependencies` setting, and remove the names in `admit`."""
        admitted = set(admit)
        remaining = [name for name in self.excluded if str(name) not in admitted]
        self.root.set(
            "exclude-dependencies", [*remaining, *(n for n in names if n not in remaining)]
        )

    @property
    def excluded(self) -> list[Any]:
        """The entries of exclude-dependencies."""
        return list(self.root.setting("exclude-dependencies", []))

    @property
    def target_groups(self) -> list[Target]:
        """The GPU targets that have their own dependency group, with the default group first."""
        conflicts = filter(is_target_conflict, self.setting("conflicts", []))
        names = [entry["group"] for conflict in conflicts for entry in conflict]
        names.sort(key=lambda name: name not in self.setting("default-groups", []))
        return list(map(Target.from_directory_name, dict.fromkeys(names)))


def is_own_index(entry: Table) -> bool:
    """Return whether hipbuild added this entry of `[[tool.uv.index]]` for a wheelhouse."""
    return str(entry.get("name")).startswith(OWN_INDEX_PREFIX)


def is_target_conflict(conflict: list[Table]) -> bool:
    """Return whether an entry of `tool.uv.conflicts` lists only groups named after GPU targets."""
    return all(is_target_group(entry.get("group", "")) for entry in conflict)


def matches(entries: list[Any], name: str) -> Iterator[tuple[int, Requirement]]:
    """Yield (position, requirement) for each requirement on `name` in a dependency list."""
    for position, entry in enumerate(entries):
        requirement = _parsed(entry) if isinstance(entry, str) else None
        if requirement and canonicalize_name(requirement.name) == name:
            yield position, requirement


def matches_on_linux(entries: list[Any], name: str) -> list[tuple[int, Requirement]]:
    """Return (position, requirement) for each requirement on `name` for Linux x86-64."""
    found = matches(entries, name)
    return [(position, r) for position, r in found if ROCM_PLATFORM in platforms_of(r.marker)]


@cache
def _parsed(entry: str) -> Requirement | None:
    try:
        return Requirement(entry)
    except InvalidRequirement:
        return None
