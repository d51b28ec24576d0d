"""List a Python environment's installed packages and their binaries, without importing them."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hipbuild.base import files
from hipbuild.base.network.urls import local_path
from hipbuild.checks.artifact import OpenArtifact
from hipbuild.checks.wheel_format import Wheel
from hipbuild.gpu.binaries.binary import Binary, read_binary
from hipbuild.wheelhouse.inputs import PROVENANCE_FILE

_BINARY_SUFFIX = re.compile(r"\.(so(\.\d+)*|hsaco|co|dll|pyd)$")


@dataclass(frozen=True)
class InstalledPackage:
    """A distribution installed in a Python environment. `name` is its normalized name."""

    name: str
    distribution: metadata.Distribution

    def __str__(self) -> str:
        return f"{self.name} {self.distribution.version}"

    @property
    def checkout(self) -> Path | None:
        """The source directory of an editable install, or None for other installs."""
        with suppress(ValueError, KeyError, TypeError):
            origin = json.loads(self.distribution.read_text("direct_url.json") or "")
            return local_path(origin["url"]) if origin["dir_info"]["editable"] else None
        return None

    @property
    def is_built_by_hipbuild(self) -> bool:
        """Whether the package contains hipbuild's provenance file."""
        return bool(self.distribution.read_text(PROVENANCE_FILE))

    @property
    def root(self) -> Path:
        """The directory that the package is installed in, such as site-packages."""
        return Path(str(self.distribution.locate_file("")))

    def binary_paths(self) -> list[Path]:
        """Return the package's files whose suffix suggests a binary, such as .so or .hsaco.

        Raise OSError if the package's files cannot be listed.
        """
        try:
            paths = self._files(self.root)
            return sorted({path for path in paths if _BINARY_SUFFIX.search(path.name)})
        except (UnicodeError, csv.Error) as error:
            raise OSError("its list of installed files is corrupt") from error

    def as_artifact(self) -> OpenArtifact:
        """Wrap the installed package so that the checks for wheels can run on it.

        Raise OSError if its files cannot be read.
        """
        root = self.root
        paths = self.binary_paths()
        version = None
        with suppress(InvalidVersion, TypeError):
            version = Version(self.distribution.version)
        wheel = Wheel(name=self.name, version=version, requirements=tuple(self._requirements()))
        return OpenArtifact(root=root, binaries=tuple(binaries_among(paths, root)), wheel=wheel)

    def _files(self, root: Path) -> Iterator[Path]:
        if checkout := self.checkout:
            yield from files.files_below(checkout, _should_skip)
        if record := self.distribution.read_text("RECORD"):
            yield from (root / row[0] for row in csv.reader(record.splitlines()) if row)
        else:  # Packages from Spack or a Linux distribution have no RECORD file.
            for top in (self.distribution.read_text("top_level.txt") or "").split():
                yield from (*root.glob(f"{top}.*"), *files.files_below(root / top))

    def _requirements(self) -> Iterator[Requirement]:
        for text in self.distribution.requires or ():
            with suppress(InvalidRequirement):
                requirement = Requirement(text)
                if not requirement.marker:
                    yield requirement


def packages_on(path: Sequence[str]) -> list[InstalledPackage]:
    """Return the packages on a `sys.path`. For duplicate names the first wins, as on import."""
    found: dict[str, InstalledPackage] = {}
    for distribution in metadata.distributions(path=list(path)):
        with suppress(OSError, ValueError, TypeError, AttributeError):  # Skip broken metadata.
            for name in map(canonicalize_name, distribution.metadata.get_all("Name") or ()):
                found.setdefault(name, InstalledPackage(name, distribution))
    return sorted(found.values(), key=lambda package: package.name)


def binaries_among(paths: Sequence[Path], root: Path) -> Iterator[Binary]:
    """Parse the files in `paths` that are binaries, naming each by its path relative to `root`."""
    for path in paths:
        name = str(path.relative_to(root) if path.is_relative_to(root) else path)
        with suppress(FileNotFoundError, IsADirectoryError, ValueError):
            if binary := read_binary(path, name):
                yield binary.without_kernels()


def _should_skip(directory: Path) -> bool:
    is_generated = any((directory / marker).exists() for marker in ("pyvenv.cfg", "CMakeCache.txt"))
    return is_generated or directory.name.startswith((".", "build"))
