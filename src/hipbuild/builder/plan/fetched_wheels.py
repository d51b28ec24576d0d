"""The build requirements that `fetch` has installed, kept as wheels that need no index.

uv's own cache finds a package only by the address of its index, and never holds one from a
folder. So each is packed again from the venv, whether it came as a wheel, an sdist or from git.
"""

from __future__ import annotations

import os
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.tags import Tag, parse_tag
from packaging.version import Version

from hipbuild.base import files
from hipbuild.base.records import digest_of
from hipbuild.base.settings.cache_folders import private_cache
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.wheelhouse.pinned import Pinned, name_of

if TYPE_CHECKING:
    from importlib import metadata

# What uv adds to a .dist-info. Some of it tells where the package came from.
_OF_THE_INSTALLER = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json")


@dataclass(frozen=True)
class FetchedWheels:
    """The wheels in the cache, by their pins."""

    cache_dir: Path
    interpreter: Interpreter

    def find(self, pinned: Pinned, pin: str) -> Path | None:
        """Return the wheel of a pin, if one was fetched that suits the Python and this machine."""
        for wheel in sorted(self._directory(pinned, pin).glob("*.whl")):
            tags = parse_tag("-".join(wheel.stem.split("-")[2:]))
            # An interrupted copy of the cache may have truncated it.
            if not self._tags.isdisjoint(tags) and zipfile.is_zipfile(wheel):
                return wheel
        return None

    def keep(self, pinned: Pinned, pin: str, venv: Path) -> None:
        """Pack the package that the venv has for a pin into the cache."""
        from importlib import metadata

        site = venv / "lib/python{}.{}/site-packages".format(*self.interpreter.version)
        for package in metadata.distributions(name=name_of(pin), path=[str(site)]):
            if self._is_meant(Requirement(pin), package):
                stem = f"{name_of(pin).replace('-', '_')}-{Version(package.version)}"
                folder = self._directory(pinned, pin)
                _pack(package, venv, site, folder / f"{stem}-{self._tag_of(package)}.whl")

    def _directory(self, pinned: Pinned, pin: str) -> Path:
        name = digest_of(pinned.identity_of(pin))[:16]
        return private_cache(self.cache_dir) / "requirements" / name

    def _is_meant(self, pin: Requirement, package: metadata.Distribution) -> bool:
        """Tell apart two pins of one name, whose markers let only one of them be installed."""
        if not (pin.url and pin.marker):
            return pin.specifier.contains(package.version, prereleases=True)
        release = "{}.{}".format(*self.interpreter.version)
        return pin.marker.evaluate({"python_version": release, "python_full_version": release})

    def _tag_of(self, package: metadata.Distribution) -> str:
        """Return the tags that the package states, as a wheel's name has them."""
        from email import message_from_string

        lines = message_from_string(package.read_text("WHEEL") or "").get_all("Tag", [])
        stated = {tag for line in lines for tag in parse_tag(line)}
        if stated.isdisjoint(self._tags):  # It is installed here, so it states them wrongly.
            return str(self.interpreter.supported_tags()[0])
        columns = zip(*(str(tag).split("-") for tag in stated), strict=True)
        return "-".join(".".join(sorted(set(column))) for column in columns)

    @cached_property
    def _tags(self) -> set[Tag]:
        return set(self.interpreter.supported_tags())


def _pack(package: metadata.Distribution, venv: Path, site: Path, wheel: Path) -> None:
    """Make a wheel that installs the same files in the same places."""
    installed = [Path(os.path.normpath(site / name)) for name in package.files or ()]
    infos = (path.parent for path in installed if path.match("*.dist-info/RECORD"))
    info = next(info for info in infos if info.parent == site)
    members = {
        str(path.relative_to(site))
        if path.is_relative_to(site)
        else f"{info.stem}.data/data/{path.relative_to(venv)}": path
        for path in installed
        if not (path.parent == info and path.name in _OF_THE_INSTALLER)
    }
    with files.draft_of(wheel) as draft:
        with zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
            for name, path in members.items():
                archive.write(path, name)
            record = f"{info.name}/RECORD"
            rows = (name.replace('"', '""') for name in (*members, record))
            archive.writestr(record, "".join(f'"{name}",,\n' for name in rows))
        files.move_into_place(draft, wheel)
