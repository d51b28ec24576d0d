"""Cache the build requirements that `fetch` installs, as wheels that can be installed offline.

uv's cache is not enough: it is keyed by index URL, and skips packages from local directories. So
each package is repacked from the venv, whether it came from a wheel, an sdist or git.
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
from hipbuild.base.settings.cache_directories import private_cache
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.wheelhouse.pinned import Pinned, name_of

if TYPE_CHECKING:
    from importlib import metadata

# Files that uv adds to .dist-info. Some of them record where the package came from.
_INSTALLER_FILES = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json")


@dataclass(frozen=True)
class FetchedWheels:
    """A cache of build requirements as wheels, keyed by pinned requirement."""

    cache_dir: Path
    interpreter: Interpreter

    def find(self, pinned: Pinned, pin: str) -> Path | None:
        """Return the cached wheel for a pin, if one is compatible with this Python and machine."""
        for wheel in sorted(self._directory(pinned, pin).glob("*.whl")):
            tags = parse_tag("-".join(wheel.stem.split("-")[2:]))
            # An interrupted copy of the cache may have truncated it.
            if not self._tags.isdisjoint(tags) and zipfile.is_zipfile(wheel):
                return wheel
        return None

    def keep(self, pinned: Pinned, pin: str, venv: Path) -> None:
        """Save the package that `pin` installed in `venv` to the cache, as a wheel."""
        from importlib import metadata

        site = venv / "lib/python{}.{}/site-packages".format(*self.interpreter.version)
        for package in metadata.distributions(name=name_of(pin), path=[str(site)]):
            if self._matches(Requirement(pin), package):
                stem = f"{name_of(pin).replace('-', '_')}-{Version(package.version)}"
                directory = self._directory(pinned, pin)
                _pack(package, venv, site, directory / f"{stem}-{self._tag_of(package)}.whl")

    def _directory(self, pinned: Pinned, pin: str) -> Path:
        name = digest_of(pinned.identity_of(pin))[:16]
        return private_cache(self.cache_dir) / "requirements" / name

    def _matches(self, pin: Requirement, package: metadata.Distribution) -> bool:
        """Return whether an installed package is the one that the requirement `pin` selects.

        Two pins can have the same name, with markers that select only one of them.
        """
        if not (pin.url and pin.marker):
            return pin.specifier.contains(package.version, prereleases=True)
        release = "{}.{}".format(*self.interpreter.version)
        return pin.marker.evaluate({"python_version": release, "python_full_version": release})

    def _tag_of(self, package: metadata.Distribution) -> str:
        """Return the package's tags, in the form used in a wheel's file name."""
        from email import message_from_string

        lines = message_from_string(package.read_text("WHEEL") or "").get_all("Tag", [])
        declared = {tag for line in lines for tag in parse_tag(line)}
        if declared.isdisjoint(self._tags):  # The package is installed, so its tags must be wrong.
            return str(self.interpreter.supported_tags()[0])
        columns = zip(*(str(tag).split("-") for tag in declared), strict=True)
        return "-".join(".".join(sorted(set(column))) for column in columns)

    @cached_property
    def _tags(self) -> set[Tag]:
        return set(self.interpreter.supported_tags())


def _pack(package: metadata.Distribution, venv: Path, site: Path, wheel: Path) -> None:
    """Repack an installed distribution as a wheel that reproduces that installation."""
    installed = [Path(os.path.normpath(site / name)) for name in package.files or ()]
    infos = (path.parent for path in installed if path.match("*.dist-info/RECORD"))
    info = next(info for info in infos if info.parent == site)
    members = {
        str(path.relative_to(site))
        if path.is_relative_to(site)
        else f"{info.stem}.data/data/{path.relative_to(venv)}": path
        for path in installed
        if not (path.parent == info and path.name in _INSTALLER_FILES)
    }
    with files.temporary_path_for(wheel) as temp_file:
        with zipfile.ZipFile(temp_file, "w", strict_timestamps=False) as archive:
            for name, path in members.items():
                archive.write(path, name)
            record = f"{info.name}/RECORD"
            rows = (name.replace('"', '""') for name in (*members, record))
            archive.writestr(record, "".join(f'"{name}",,\n' for name in rows))
        files.move_into_place(temp_file, wheel)
