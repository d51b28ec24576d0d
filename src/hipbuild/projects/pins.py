"""The builds that a lock or a list of requirements pins."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.utils import canonicalize_name

from hipbuild.base.toml import read_text, read_toml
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
    """Tell a lock in TOML from a list of requirements, which may be named requirements.lock."""
    is_lock = path.suffix == ".lock" and not path.name.startswith("requirements")
    return is_lock or bool(re.fullmatch(r"pylock.*\.toml", path.name))


def texts_of(path: Path) -> list[str]:
    """Return the text of a file and of those that it includes, without comments."""
    if path.suffix == ".py":  # A script's requirements stand in a comment.
        return [read_text(path, code="bad-project")]
    joined = (re.sub(r"\\\r?\n", "", text) for text in texts_with_included(path))
    return [_COMMENT.sub("", text) for text in joined]


def pins_in(path: Path) -> list[Pin]:
    """Return the pins in uv.lock, pylock.toml, or any file that writes them as pip does."""
    if not is_toml_lock(path):
        return [pin for text in texts_of(path) for pin in pins_in_text(text)]
    table, pins = read_toml(path, code="bad-project"), []
    for key in ("package", "packages"):
        packages = table.get(key)
        for package in packages if isinstance(packages, list) else ():
            pins += _locked(package) if isinstance(package, dict) else []
    return pins


def pins_in_text(text: str) -> Iterator[Pin]:
    """Yield each wheel that `text` names, and each exact version."""
    for line in text.splitlines():
        yield from _wheels_in(line)
        for found in _EXACT.finditer(line):
            yield Pin(canonicalize_name(found["name"]), found["version"])


def _locked(package: dict[str, Any]) -> list[Pin]:
    # A package's dependencies name the sources of other packages.
    own = str([package.get(key) for key in ("source", "wheels", "archive")])
    name, version = canonicalize_name(str(package.get("name"))), package.get("version")
    return list(dict.fromkeys(_wheels_in(own))) or ([Pin(name, str(version))] if version else [])


def _wheels_in(text: str) -> Iterator[Pin]:
    for file in map(unquote, _WHEEL.findall(text)):
        is_copy = f"files/{project_of(file)}/" not in text and "registry" not in text
        yield Pin(project_of(file), file.split("-")[1], file, is_copy)
