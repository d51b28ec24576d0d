"""Read the lock files of Python projects: uv.lock, a script's lock, and pylock.toml."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError
from hipbuild.base.redaction import redact
from hipbuild.base.toml import read_toml


@dataclass(frozen=True)
class LockedPackage:
    """A package in a lock file. Two are equal if they have the same name, version and source."""

    name: str
    version: str
    """The version, or "" if the lock has none, as for a directory with a dynamic version."""
    source: str
    """The URL or path of its index, file or directory, without credentials."""
    is_from_index: bool = field(default=False, compare=False)
    is_directory: bool = field(default=False, compare=False)
    files: tuple[str, ...] = field(default=(), compare=False)
    """The URLs, paths or names of its wheels."""
    dependencies: frozenset[str] = field(default=frozenset(), compare=False)
    """The names of its dependencies, including those of all its extras."""
    marker: str | None = field(default=None, compare=False)
    """The environment marker. Only set for packages that come from `uv export`."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class _Dependency(msgspec.Struct):
    name: str


class _Entry(msgspec.Struct, rename="kebab"):
    """A package table in a lock file.

    uv.lock uses `source`, while pylock.toml uses `index`, `archive` or `directory`.
    """

    name: str
    version: str = ""
    source: dict[str, Any] = {}
    index: str = ""
    archive: dict[str, Any] = {}
    directory: dict[str, Any] = {}
    wheels: list[dict[str, Any]] = []
    dependencies: list[_Dependency] = []
    optional_dependencies: dict[str, list[_Dependency]] = {}


class _Lock(msgspec.Struct):
    package: list[_Entry] = []
    packages: list[_Entry] = []


def read_lock(path: Path) -> list[LockedPackage]:
    """Return the packages in a lock file, or an empty list if the file does not exist."""
    if not path.exists():
        return []
    try:
        lock = msgspec.convert(read_toml(path, code="bad-project"), _Lock)
    except msgspec.ValidationError as error:
        hint = "restore the file, or delete it and lock the project again"
        raise InputError("bad-project", f"{path} is damaged: {error}", hint=hint) from error
    return [_package(entry) for entry in (*lock.package, *lock.packages)]


def _package(entry: _Entry) -> LockedPackage:
    uv_source = " ".join(map(str, entry.source.values()))
    source = uv_source or entry.index or _location(entry.archive) or _location(entry.directory)
    locations = map(_location, (entry.source, entry.archive, *entry.wheels))
    groups = (entry.dependencies, *entry.optional_dependencies.values())
    directory_keys = entry.source.keys() & {"editable", "virtual", "directory"}
    return LockedPackage(
        canonicalize_name(entry.name),
        entry.version,
        redact(source),
        is_from_index=bool(entry.index or "registry" in entry.source),
        is_directory=bool(entry.directory or directory_keys),
        files=tuple(filter(None, locations)),
        dependencies=frozenset(dependency.name for group in groups for dependency in group),
    )


def _location(table: dict[str, Any]) -> str:
    return next((str(table[key]) for key in ("url", "path", "filename") if key in table), "")
