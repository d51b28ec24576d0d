"""pyproject.toml as data: what a uv project requires, and where it takes that from."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from hipbuild.base import events
from hipbuild.base.errors import InputError
from hipbuild.base.toml import read_toml
from hipbuild.gfx.target import Target
from hipbuild.projects.document import Table

OWN_INDEX_PREFIX = "hipbuild-"

_OWN_MARKER = re.compile(r"python_version [=!]= '3\.\d+'( and )?")
_TARGET_GROUP = re.compile(r"gfx[0-9a-f]{2,}(-\d*-?generic)?(_[a-z]+-(on|off))*")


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
    workspace: dict[str, list[str]] = {}


class _Tools(msgspec.Struct):
    uv: _Uv | None = None


class _Shape(msgspec.Struct, rename="kebab"):
    """The parts that are edited. The rest is uv's to judge."""

    project: _Project = msgspec.field(default_factory=_Project)
    dependency_groups: dict[str, list[str | Table]] = {}
    tool: _Tools | None = None


@dataclass(frozen=True)
class Pyproject:
    """A uv project's pyproject.toml. Its methods change `table`, and nothing on disk."""

    folder: Path
    table: Table
    content: bytes
    """The file as it was read."""
    workspace: "Pyproject | None" = None

    @classmethod
    def read(cls, folder: Path) -> "Pyproject":
        """Read the project in `folder` with its workspace, and refuse one that cannot be edited."""
        file = folder / "pyproject.toml"
        table = read_toml(file, code="bad-project") if file.exists() else {}
        if "project" not in table:
            what = f"{file} has no [project]" if file.exists() else f"there is no {file}"
            hint = "start one with `uv init`, or name it, or a workspace's member, with --project"
            raise InputError("bad-project", f"this is no uv project: {what}", hint=hint)
        project = cls._checked(folder, table)
        if "dependencies" in table["project"].get("dynamic", ()):
            hint = "take `dependencies` out of project.dynamic, and list them in [project]"
            raise InputError("bad-project", f"the dependencies of {file} are dynamic", hint=hint)
        # As uv does, it looks at the nearest one alone.
        above = (f for f in folder.parents if os.access(f / "pyproject.toml", os.R_OK))
        top = next(above, None)
        if top and project.setting("workspace") is None:
            outer = cls._checked(top, read_toml(top / "pyproject.toml", code="bad-project"))
            if outer._has_member(folder):
                return replace(project, workspace=outer)
        return project

    @classmethod
    def _checked(cls, folder: Path, table: Table) -> "Pyproject":
        file = folder / "pyproject.toml"
        content = file.read_bytes()
        try:
            SpecifierSet(msgspec.convert(table, _Shape).project.requires_python)
            content.decode()
        except (msgspec.ValidationError, InvalidSpecifier, UnicodeDecodeError) as error:
            hint = "mend that, and save it as UTF-8, so that `uv lock` can read it"
            raise InputError("bad-project", f"{file}: {error}", hint=hint) from error
        return cls(folder, table, content)

    def _has_member(self, folder: Path) -> bool:
        def matches(key: str) -> bool:
            patterns = self.setting("workspace", {}).get(key, ())
            wanted = (os.path.normpath(f"{glob.escape(str(self.folder))}/{p}") for p in patterns)
            return any(fnmatch.fnmatchcase(str(folder), pattern) for pattern in wanted)

        return matches("members") and not matches("exclude")

    @property
    def root(self) -> "Pyproject":
        """The workspace, or else the project. It has the lock, the venv and most settings."""
        return self.workspace or self

    @property
    def requires_python(self) -> SpecifierSet:
        """The versions of Python that the project allows."""
        return SpecifierSet(self.table["project"].get("requires-python", ""))

    def setting(self, key: str, default: Any = None) -> Any:
        """Return a key of `[tool.uv]`."""
        return self.table.get("tool", {}).get("uv", {}).get(key, default)

    def set(self, key: str, value: Any) -> None:
        """Set a key of `[tool.uv]`. An empty value removes it."""
        if value:
            self.table.setdefault("tool", {}).setdefault("uv", {})[key] = value
        elif self.setting(key):
            del self.table["tool"]["uv"][key]

    def requirements(self, name: str) -> list[Requirement]:
        """Return the requirements for `name` among all dependencies, extras and groups."""
        return [found for entries in self._lists() for _, found in _matches(entries, name)]

    def pins(self, name: str) -> list[str]:
        """Return the versions that `name` is pinned to with `==`."""
        specifiers = (each for found in self.requirements(name) for each in found.specifier)
        return [each.version for each in specifiers if each.operator == "=="]

    def require(self, name: str, version: str | None, extras: Iterable[str] = ()) -> None:
        """Require `name`, and pin it wherever the project has it. Extras and markers stay."""
        groups = self.table.get("dependency-groups", {})
        moved = _remove([groups.get(t.folder_name, []) for t in self.target_groups], name)
        for entries in self._lists():
            for place, found in _matches(entries, name):
                pinned = _pinned(found, version, extras)
                if pinned != found:
                    entries[place] = str(pinned)
        if not self.requirements(name):
            new = _pinned(moved or Requirement(name), version, extras)
            self.table["project"].setdefault("dependencies", []).append(str(new))

    def require_by_target(
        self, name: str, versions: dict[Target, str], extras: Iterable[str]
    ) -> None:
        """Pin `name` in a dependency group for each target, and nowhere else."""
        model = next(iter(self.requirements(name)), Requirement(name))
        for extra, entries in self.table["project"].get("optional-dependencies", {}).items():
            if any(_matches(entries, name)):
                events.warn(f"{name} moves from the extra {extra} to the groups for targets")
        groups = self.table.setdefault("dependency-groups", {})
        lists = [groups.setdefault(target.folder_name, []) for target in versions]
        _remove([each for each in self._lists() if not any(each is own for own in lists)], name)
        for entries, version in zip(lists, versions.values(), strict=True):
            place = next((place for place, _ in _matches(entries, name)), len(entries))
            entries[place : place + 1] = [str(_pinned(model, version, extras))]

    def drop(self, name: str) -> Requirement | None:
        """Remove each requirement for `name`, and return the first."""
        return _remove(self._lists(), name)

    def sources(self, name: str) -> list[Table]:
        """Return the entries for `name` in `[tool.uv.sources]`."""
        found = self.setting("sources", {}).get(self._source_key(name), [])
        return found if isinstance(found, list) else [found]

    def route(self, name: str, sources: Sequence[Table]) -> None:
        """Replace the sources of `name`."""
        if list(sources) != self.sources(name):
            self._refuse_conditions(name)
            value = sources[0] if len(sources) == 1 else list(sources)
            merged = self.setting("sources", {}) | {self._source_key(name): value}
            self.set("sources", {key: source for key, source in merged.items() if source})

    def _refuse_conditions(self, name: str) -> None:
        # One pin and one source would reach the other platforms and extras too.
        for source in self.sources(name):
            is_for_others = "group" in source and not _TARGET_GROUP.fullmatch(str(source["group"]))
            marker = _OWN_MARKER.sub("", str(source.get("marker", "")))
            if is_for_others or marker or "extra" in source:
                raise InputError(
                    "bad-project",
                    f"the project takes {name} from a source that depends on an extra, a group or "
                    "the platform, and hipbuild would lose that",
                    detail=str(source),
                    hint=f"remove {name} from [tool.uv.sources], or keep that by hand and "
                    "leave it out of this command",
                )

    def index_url(self, name: str | None) -> str | None:
        """Return the URL of the project's index of this name, if it has one."""
        urls = (each.get("url") for each in self.setting("index", []) if each.get("name") == name)
        return next(urls, None)

    def index_with(self, url: str, name: str) -> str:
        """Return the name of the index at `url`, which is added as `name` if it is not there."""
        indexes = self.setting("index", [])
        for entry in indexes:
            if entry.get("name") and str(entry.get("url")).rstrip("/") == url.rstrip("/"):
                return str(entry["name"])
        # Explicit, or uv would turn to PyPI in silence when the folder is not mounted.
        new = {"name": name, "url": url, "explicit": True}
        known = any(entry.get("name") == name for entry in indexes)
        renewed = [entry | new if entry.get("name") == name else entry for entry in indexes]
        self.set("index", renewed if known else [*indexes, new])
        return name

    def exclude(self, names: Iterable[str], *, admit: Sequence[str] = ()) -> None:
        """Add `names` to exclude-dependencies, and take `admit` out of it."""
        kept = [name for name in self.excluded if name not in admit]
        self.root.set("exclude-dependencies", [*kept, *(n for n in names if n not in kept)])

    @property
    def excluded(self) -> list[Any]:
        """The entries of exclude-dependencies."""
        return list(self.root.setting("exclude-dependencies", []))

    @property
    def target_groups(self) -> list[Target]:
        """The targets whose dependency groups exclude each other, the default first."""
        conflicts = filter(_are_targets, self.setting("conflicts", []))
        names = [entry["group"] for conflict in conflicts for entry in conflict]
        names.sort(key=lambda name: name not in self.setting("default-groups", []))
        return list(map(Target.from_folder_name, dict.fromkeys(names)))

    def tidy(self, targets: Sequence[Target]) -> None:
        """Make the groups for targets exclude each other, and drop what nothing uses any more."""
        sources = [each for name in self.setting("sources", {}) for each in self.sources(name)]
        routed = [source.get("index") for source in sources]
        indexes = self.setting("index", [])
        unused = [each for each in indexes if is_own_index(each) and each["name"] not in routed]
        self.set("index", [each for each in indexes if each not in unused])
        if known := [t.folder_name for t in dict.fromkeys([*self.target_groups, *targets])]:
            self._arrange_groups(known)

    def _arrange_groups(self, known: list[str]) -> None:
        groups = self.table.get("dependency-groups", {})
        defaults = self.setting("default-groups", ["dev"] if "dev" in groups else [])
        if isinstance(defaults, str):
            raise InputError(
                "bad-project",
                f'default-groups is "{defaults}", and the groups for two targets cannot both be on',
                hint="list the default groups by name, or build one wheel for all with --fat",
            )
        filled = [name for name in known if groups.get(name)]
        for name in set(known) - set(filled):
            groups.pop(name, None)
        if not groups:
            self.table.pop("dependency-groups", None)
        conflicts = self.setting("conflicts", [])
        if {target.folder_name for target in self.target_groups} != set(filled):
            own = [[{"group": name} for name in filled]] if len(filled) > 1 else []
            self.set("conflicts", [*(each for each in conflicts if not _are_targets(each)), *own])
        kept = [name for name in defaults if name not in known or name in filled[:1]]
        self.set("default-groups", [*kept, *(name for name in filled[:1] if name not in kept)])

    def _source_key(self, name: str) -> str:
        return next((k for k in self.setting("sources", {}) if canonicalize_name(k) == name), name)

    def _lists(self) -> list[list[Any]]:
        project = self.table["project"]
        extras = project.get("optional-dependencies", {}).values()
        groups = self.table.get("dependency-groups", {}).values()
        for_development = self.setting("dev-dependencies", [])
        return [project.get("dependencies", []), *extras, *groups, for_development]


def is_own_index(entry: Table) -> bool:
    """Tell whether hipbuild added this entry of `[[tool.uv.index]]` for a wheelhouse."""
    return str(entry.get("name")).startswith(OWN_INDEX_PREFIX)


def _are_targets(conflict: list[Table]) -> bool:
    return all(_TARGET_GROUP.fullmatch(entry.get("group", "")) for entry in conflict)


def _matches(entries: list[Any], name: str) -> Iterator[tuple[int, Requirement]]:
    for place, entry in enumerate(entries):
        if isinstance(entry, str):
            with suppress(InvalidRequirement):
                requirement = Requirement(entry)
                if canonicalize_name(requirement.name) == name:
                    yield place, requirement


def _remove(lists: list[list[Any]], name: str) -> Requirement | None:
    removed: list[Requirement] = []
    for entries in lists:
        found = dict(_matches(entries, name))
        removed += found.values()
        for place in reversed(found):
            del entries[place]
    return removed[0] if removed else None


def _pinned(model: Requirement, version: str | None, extras: Iterable[str]) -> Requirement:
    requirement = Requirement(str(model))
    requirement.extras |= set(extras)
    if version:
        requirement.url, requirement.specifier = None, SpecifierSet(f"=={version}")
    return requirement
