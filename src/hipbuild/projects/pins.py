"""The builds that a lock or a list of requirements pins."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.utils import canonicalize_name

from hipbuild.base.errors import InputError
from hipbuild.base.toml import read_text, read_toml
from hipbuild.projects.pyproject import Pyproject
from hipbuild.projects.requirements_file import texts_with_included
from hipbuild.wheelhouse.manifest import project_of
from hipbuild.wheelhouse.status import StoredBuild

_WHEEL = re.compile(r"(?<![\w.%+!-])\w[\w.]*-\d[\w.!+%]*(?:-[\w.]+){3,4}\.whl")
# As in `name[extra] == 1.0`, `name (==1.0)`, `name>=1,==1.0` and pixi's `name = "==1.0"`.
_EXACT = re.compile(
    r"(?<![\w.-])(?P<name>\w[\w.-]*)\s*(?:\[[^\]\n]*\])?\s*\(?\s*(?:[<>!~]=?\s*[\w.*]+\s*,\s*)*"
    r"""(?:=\s*(?:\{\s*version\s*=\s*)?["'])?===?\s*(?P<version>v?\d[\w.!+*-]*)"""
)
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_FIND_LINKS = re.compile(r"^\s*(?:-f|--find-links)[ =]+(.+)", re.MULTILINE)
_TOML_LINE = re.compile(r"^(\[\[|[\w-]+ = )", re.MULTILINE)


class _LockedPackage(msgspec.Struct):
    """An entry of uv.lock, which has a `source`, or of pylock.toml."""

    name: str
    version: str | None = None
    source: dict[str, Any] = {}
    index: str | None = None
    directory: dict[str, Any] = {}
    archive: dict[str, Any] = {}
    wheels: list[dict[str, Any]] = []


class _Lock(msgspec.Struct):
    package: list[_LockedPackage] = []
    packages: list[_LockedPackage] = []


@dataclass(frozen=True)
class Pin:
    """A version of a package, or one of its files."""

    name: str
    version: str
    file: str | None = None
    is_copy: bool = False
    """The project has the file, and does not get it from a wheelhouse."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def admits(self, build: StoredBuild) -> bool:
        """Tell whether an installer could take `build` for this pin."""
        if self.file or build.name != self.name:
            return build.file == self.file
        with suppress(InvalidSpecifier):
            return Specifier(f"=={self.version}").contains(build.version, prereleases=True)
        return False


def is_toml_lock(path: Path) -> bool:
    """Tell a lock in TOML from a list of requirements, whose name may end in .lock too."""
    is_named_so = path.suffix == ".lock" or bool(re.fullmatch(r"pylock.*\.toml", path.name))
    return is_named_so and bool(_TOML_LINE.search(read_text(path, code="bad-project")))


def texts_of(path: Path) -> list[str]:
    """Return the text of a file and of those that it includes, without comments."""
    joined = (re.sub(r"\\\r?\n", "", text) for text in texts_with_included(path))
    return [_COMMENT.sub("", text) for text in joined]


def pins_in(path: Path) -> list[Pin]:
    """Return the pins in a lock, a uv project's own file, or any that writes them as pip does."""
    if is_toml_lock(path):
        return _pins_in_lock(path)
    if path.suffix == ".py" or (path.name == "pyproject.toml" and not _is_pixis(path)):
        project = Pyproject.read(path if path.suffix == ".py" else path.parent)
        written = (str(entry) for _, entries in project.lists() for entry in entries)
        return list(pins_in_text("\n".join(written)))
    text = "\n".join(texts_of(path))
    folders = (path.parent / name.strip() for name in _FIND_LINKS.findall(text))
    copies = [_pin_of(file.name, is_copy=True) for each in folders for file in each.glob("*-*.whl")]
    pins = list(pins_in_text(text))
    versions = {(pin.name, pin.version) for pin in pins}
    return pins + [copy for copy in copies if (copy.name, copy.version) in versions]


def _is_pixis(pyproject: Path) -> bool:
    return "[tool.pixi" in read_text(pyproject, code="bad-project")


def pins_in_text(text: str) -> Iterator[Pin]:
    """Yield each wheel that `text` names, and each exact version."""
    for line in text.splitlines():
        for file in _WHEEL.findall(line):
            yield _pin_of(file, is_copy=f"files/{project_of(file)}/" not in line)
        for found in _EXACT.finditer(line):
            yield Pin(canonicalize_name(found["name"]), found["version"])


def _pins_in_lock(path: Path) -> list[Pin]:
    try:
        lock = msgspec.convert(read_toml(path, code="bad-project"), _Lock)
    except msgspec.ValidationError as error:
        raise InputError("bad-project", f"{path} is damaged: {error}", hint="lock again") from error
    pins: list[Pin] = []
    for package in (*lock.package, *lock.packages):
        if package.directory or package.source.keys() & {"editable", "virtual", "directory"}:
            continue  # It is the project itself, or a folder of it.
        places = (package.source, package.archive, *package.wheels)
        text = "\n".join(str(value) for place in places for value in place.values())
        wheels = [pin for pin in pins_in_text(text) if pin.file]
        is_copy = not (package.index or "registry" in package.source)
        is_copy = is_copy and all(pin.is_copy for pin in wheels)
        pins += dict.fromkeys(replace(pin, is_copy=is_copy) for pin in wheels)
        if package.version and not wheels:
            pins.append(Pin(canonicalize_name(package.name), package.version))
    return pins


def _pin_of(quoted: str, *, is_copy: bool) -> Pin:
    file = unquote(quoted)
    return Pin(project_of(file), file.split("-")[1], file, is_copy)
