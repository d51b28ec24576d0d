"""A toolchain that a build could use. It may be on disk, or still to be downloaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from packaging.version import Version

from hipbuild.base.memo import Memo
from hipbuild.toolchain.identity import evidence_of, identity_of
from hipbuild.toolchain.model import Toolchain

State = Literal["absent", "moved", "ready"]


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

    def view(self, components: Sequence[str], folder: Path, /) -> Toolchain:
        """Install what is missing, and return a ROCm that shows no more than `identity` covers.

        It may be made in `folder`, which must not exist yet, and which the caller removes.
        """


def describe(candidate: Candidate) -> str:
    hip = f"{candidate.hip.major}.{candidate.hip.minor}"
    return f"ROCm {candidate.rocm} (HIP {hip}) at {candidate.home}"


@dataclass(frozen=True)
class Existing:
    """A ROCm that is used as it is."""

    toolchain: Toolchain
    origin: str
    home: Path
    memo: Memo
    state: State = "ready"

    @property
    def rocm(self) -> Version:
        return self.toolchain.rocm

    @property
    def hip(self) -> Version:
        return self.toolchain.hip

    def lacks(self, components: Sequence[str]) -> list[str]:
        return [name for name in components if not evidence_of(self.toolchain, name)]

    def download_size(self, _components: Sequence[str], /) -> int:
        return 0

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        return identity_of(self.toolchain, components, self.memo)

    def provide(self, _components: Sequence[str], /, *, runtime: bool = False) -> Toolchain:  # noqa: ARG002
        return self.toolchain

    def view(self, _components: Sequence[str], _folder: Path, /) -> Toolchain:
        """Return the whole of it, since its identity covers the whole."""
        return self.toolchain
