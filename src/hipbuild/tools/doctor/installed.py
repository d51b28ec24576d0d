"""The distributions on a Python's path, and their binaries. Nothing of them is imported."""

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

_MAY_HOLD_CODE = re.compile(r"\.(so(\.\d+)*|hsaco|co|dll|pyd)$")


@dataclass(frozen=True)
class InstalledPackage:
    """An installed distribution, under its canonical name."""

    name: str
    distribution: metadata.Distribution

    def __str__(self) -> str:
        return f"{self.name} {self.distribution.version}"

    @property
    def checkout(self) -> Path | None:
        """The folder of its source, if it is an editable install."""
        with suppress(ValueError, KeyError, TypeError):
            origin = json.loads(self.distribution.read_text("direct_url.json") or "")
            return local_path(origin["url"]) if origin["dir_info"]["editable"] else None
        return None

    @property
    def is_built_by_hipbuild(self) -> bool:
        """Whether it carries hipbuild's record of how it was made."""
        return bool(self.distribution.read_text(PROVENANCE_FILE))

    @property
    def root(self) -> Path:
        """The directory that it is installed in, such as site-packages."""
        return Path(str(self.distribution.locate_file("")))

    def binary_paths(self) -> list[Path]:
        """Return its files that may be binaries. Raise OSError if they cannot be listed."""
        try:
            paths = self._files(self.root)
            return sorted({path for path in paths if _MAY_HOLD_CODE.search(path.name)})
        except (UnicodeError, csv.Error) as error:
            raise OSError("the list of its files is damaged") from error

    def as_artifact(self) -> OpenArtifact:
        """Read it as the checks read a wheel. Raise OSError where that cannot be done."""
        root, paths = self.root, self.binary_paths()
        version = None
        with suppress(InvalidVersion, TypeError):
            version = Version(self.distribution.version)
        wheel = Wheel(name=self.name, version=version, requirements=tuple(self._requirements()))
        return OpenArtifact(root=root, binaries=tuple(binaries_among(paths, root)), wheel=wheel)

    def _files(self, root: Path) -> Iterator[Path]:
        if checkout := self.checkout:
            yield from files.files_below(checkout, _is_no_source)
        if record := self.distribution.read_text("RECORD"):
            yield from (root / row[0] for row in csv.reader(record.splitlines()) if row)
        else:  # Spack's and a distribution's packages have no record of their files.
            for top in (self.distribution.read_text("top_level.txt") or "").split():
                yield from (*root.glob(f"{top}.*"), *files.files_below(root / top))

    def _requirements(self) -> Iterator[Requirement]:
        for text in self.distribution.requires or ():
            with suppress(InvalidRequirement):
                requirement = Requirement(text)
                if not requirement.marker:
                    yield requirement


def packages_on(path: Sequence[str]) -> list[InstalledPackage]:
    """Return the packages on `path`: of several with one name, the one that is imported."""
    found: dict[str, InstalledPackage] = {}
    for distribution in metadata.distributions(path=list(path)):
        with suppress(OSError, ValueError, TypeError, AttributeError):  # A broken leftover.
            for name in map(canonicalize_name, distribution.metadata.get_all("Name") or ()):
                found.setdefault(name, InstalledPackage(name, distribution))
    return sorted(found.values(), key=lambda package: package.name)


def binaries_among(paths: Sequence[Path], root: Path) -> Iterator[Binary]:
    """Yield those of `paths` that are binaries, named from `root`."""
    for path in paths:
        name = str(path.relative_to(root) if path.is_relative_to(root) else path)
        with suppress(FileNotFoundError, IsADirectoryError, ValueError):
            if binary := read_binary(path, name):
                yield binary.without_kernels()


def _is_no_source(folder: Path) -> bool:
    is_output = any((folder / mark).exists() for mark in ("pyvenv.cfg", "CMakeCache.txt"))
    return is_output or folder.name.startswith((".", "build"))
