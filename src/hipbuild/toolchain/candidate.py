"""A toolchain that a build could use. It may be on disk, or still to be downloaded."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from packaging.version import Version

from hipbuild import process
from hipbuild.documents import parse_toml
from hipbuild.files import sha256_of
from hipbuild.toolchain.model import Toolchain

State = Literal["absent", "moved", "ready"]

_LARGEST_WRAPPER = 1 << 16
_CMAKE_PARENTS = ("lib*/cmake", "lib/*-linux-gnu/cmake", "share/cmake")


class Candidate(Protocol):
    @property
    def rocm(self) -> Version: ...

    @property
    def hip(self) -> Version: ...

    @property
    def home(self) -> Path: ...

    @property
    def origin(self) -> str:
        """`managed`, `shared`, or how it was found."""

    @property
    def state(self) -> State:
        """`provide` installs an absent compiler, and mends a moved one."""

    def lacks(self, components: Sequence[str]) -> list[str]:
        """Those that it neither has nor can install."""

    def download_size(self, components: Sequence[str], /) -> int: ...

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """What stands for the compiler and each component in a build key. It holds no path."""

    def provide(self, components: Sequence[str], /, *, runtime: bool = False) -> Toolchain:
        """Install what is missing, with `runtime` also what only loading needs."""


def describe(candidate: Candidate) -> str:
    hip = f"{candidate.hip.major}.{candidate.hip.minor}"
    return f"ROCm {candidate.rocm} (HIP {hip}) at {candidate.home}"


@dataclass(frozen=True)
class Existing:
    """A ROCm that is used as it is."""

    toolchain: Toolchain
    origin: str
    home: Path
    state: State = "ready"

    @property
    def rocm(self) -> Version:
        return self.toolchain.rocm

    @property
    def hip(self) -> Version:
        return self.toolchain.hip

    def lacks(self, components: Sequence[str]) -> list[str]:
        return [name for name in components if not self._evidence_of(name)]

    def download_size(self, _components: Sequence[str], /) -> int:
        return 0

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        clang = self.toolchain.clang
        banner = process.run([clang, "--version"]).stdout
        # A wrapper or a rebuilt compiler has the same banner. A real one is too large to hash.
        size = clang.stat().st_size
        return {
            "rocm": str(self.rocm),
            "hip": str(self.hip),
            "compiler": banner.partition("\n")[0],
            "program": sha256_of(clang) if size < _LARGEST_WRAPPER else str(size),
            "device-libs": _digest(sorted(self.toolchain.device_libs.glob("*.bc"))),
        } | {name: _digest(self._evidence_of(name)) for name in components}

    def provide(self, _components: Sequence[str], /, *, runtime: bool = False) -> Toolchain:  # noqa: ARG002
        return self.toolchain

    def _evidence_of(self, component: str) -> list[Path]:
        """Files that show the component to be there, and that change with its version."""
        package = [f"{parent}/{component}/*[cC]onfig*.cmake" for parent in _CMAKE_PARENTS]
        for prefix in self.toolchain.prefixes:
            for pattern in _special_components().get(component, package):
                if files := sorted(filter(Path.is_file, prefix.glob(pattern))):
                    return files
        return []


@functools.cache
def _special_components() -> dict[str, list[str]]:
    return parse_toml(Path(__file__).with_name("components.toml").read_text(encoding="utf-8"))


def _digest(files: Sequence[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
