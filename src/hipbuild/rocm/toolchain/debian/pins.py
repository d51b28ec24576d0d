"""The exact files of the managed ROCm. scripts/pin_toolchain.py writes pins.json."""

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
    """Whether it is a dependency of ROCm or LLVM, which must be hidden from builds."""
    paths: tuple[str, ...] = ()
    """For a component's package, the paths to install. Each path belongs to only one package."""


class Component(msgspec.Struct, frozen=True, kw_only=True):
    """The names of the packages that make up one component."""

    build: tuple[str, ...]
    runtime: tuple[str, ...]
    """Packages that are needed only at run time."""


class DebianPins(msgspec.Struct, frozen=True, kw_only=True):
    """All the packages of one build of ROCm."""

    schema: Literal[1] = 1
    rocm: str
    hip: str
    snapshot: str
    """A time at which Debian's snapshot archive has every file."""
    compiler: tuple[str, ...]
    components: dict[str, Component]
    packages: dict[str, DebianPackage]

    def hashes(self) -> dict[str, str]:
        """Return the sha256 of each package, by its name."""
        return {name: package.sha256 for name, package in self.packages.items()}

    def packages_for(self, components: Sequence[str], *, runtime: bool = False) -> list[str]:
        """Return the names of the packages of the compiler and of `components`."""
        names = list(self.compiler)
        for component in (self.components[name] for name in components if name in self.components):
            names += component.build + (component.runtime if runtime else ())
        return list(dict.fromkeys(names))


@functools.cache
def load_pins() -> DebianPins:
    """Return the pins that come with this hipbuild."""
    return read_record(PINS_FILE, DebianPins)
