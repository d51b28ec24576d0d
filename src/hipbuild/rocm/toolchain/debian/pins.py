"""The pinned .deb files of the managed ROCm, from pins.json (see scripts/pin_toolchain.py)."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base.records import read_record

PINS_FILE = Path(__file__).with_name("pins.json")
# Subdirectories of the toolchain, for the libraries of private packages and for all others.
PRIVATE_DIR = "private"
LIBRARY_DIR = "usr/lib/x86_64-linux-gnu"


class DebianPackage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One pinned .deb file."""

    file: str
    """The path relative to the root of a Debian archive."""
    sha256: str
    size: int
    installed_size: int
    private: bool
    """Whether this is a dependency of ROCm or LLVM, such as glibc, that builds must not see."""
    paths: tuple[str, ...] = ()
    """The paths to unpack, or empty for all. No path is listed for more than one package."""


class Component(msgspec.Struct, frozen=True, kw_only=True):
    """The names of the Debian packages that make up one ROCm component, such as rocblas."""

    build: tuple[str, ...]
    runtime: tuple[str, ...]
    """Packages that are needed only at run time."""


class DebianPins(msgspec.Struct, frozen=True, kw_only=True):
    """The exact Debian packages that make up one version of the managed ROCm."""

    schema: Literal[1] = 1
    rocm: str
    hip: str
    snapshot: str
    """A timestamp at which Debian's snapshot archive has all of these packages."""
    compiler: tuple[str, ...]
    components: dict[str, Component]
    packages: dict[str, DebianPackage]

    def hashes(self) -> dict[str, str]:
        """Return the sha256 of each package, by its name."""
        return {name: package.sha256 for name, package in self.packages.items()}

    def packages_for(self, components: Sequence[str], *, runtime: bool = False) -> list[str]:
        """Return the names of the packages needed to build with the compiler and `components`.

        With `runtime`, include the packages that the components need only at run time.
        """
        names = list(self.compiler)
        for component in (self.components[name] for name in components if name in self.components):
            names += component.build + (component.runtime if runtime else ())
        return list(dict.fromkeys(names))


@functools.cache
def load_pins() -> DebianPins:
    """Return the list of pinned Debian packages that ships with this version of hipbuild."""
    return read_record(PINS_FILE, DebianPins)
