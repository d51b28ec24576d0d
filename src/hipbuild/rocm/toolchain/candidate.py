"""A toolchain that a build could use. It may be on disk, or still to be downloaded."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from packaging.version import Version

from hipbuild.base.memo import Memo
from hipbuild.rocm.toolchain.identity import evidence_of, identity_of
from hipbuild.rocm.toolchain.model import Toolchain

State = Literal["absent", "moved", "ready"]


class Candidate(ABC):
    """A ROCm that can be chosen. Unless a subclass says otherwise, all of it is on disk."""

    rocm: Version
    hip: Version
    home: Path
    origin: str
    """`managed`, `shared`, or how it was found."""
    hides_components = False
    """A build sees only the components that it requires."""

    def __str__(self) -> str:
        return f"ROCm {self.rocm} (HIP {self.hip.major}.{self.hip.minor}) at {self.home}"

    @property
    def state(self) -> State:
        """The state of its compiler. `provide` installs an absent one, and mends a moved one."""
        return "ready"

    def download_size(self, _components: Sequence[str], /, *, runtime: bool = False) -> int:  # noqa: ARG002
        """Return how many bytes `provide` would download."""
        return 0

    def can_run(self, _components: Sequence[str], /) -> bool:
        """Tell whether it has all that these components need on a GPU."""
        return True

    def view(self, components: Sequence[str], _folder: Path, /) -> Toolchain:
        """Install what is missing, and return a ROCm that shows no more than `identity` covers.

        It may be made in the folder, which must not exist yet, and which the caller removes.
        """
        return self.provide(components)

    @abstractmethod
    def lacks(self, components: Sequence[str]) -> list[str]:
        """Return the components that it neither has nor can install."""

    @abstractmethod
    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """Return what stands for the compiler and each component in a key. It holds no path."""

    @abstractmethod
    def provide(
        self, components: Sequence[str], /, *, runtime: bool = False, lean: bool = False
    ) -> Toolchain:
        """Install what is missing, with `runtime` also the libraries that these components call.

        `lean` leaves out what only a GPU needs: kernel files, and the large of those libraries.
        """


class ExistingToolchain(Candidate):
    """A ROCm that is used as it is."""

    def __init__(self, toolchain: Toolchain, origin: str, home: Path, memo: Memo) -> None:
        self.rocm, self.hip = toolchain.rocm, toolchain.hip
        self.origin = origin
        self.home = home
        self._toolchain = toolchain
        self._memo = memo

    def lacks(self, components: Sequence[str]) -> list[str]:
        """Return the components of which it has no files."""
        return [name for name in components if not evidence_of(self._toolchain, name)]

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """Return digests of its files. They cover the whole, since a build sees the whole."""
        return identity_of(self._toolchain, components, self._memo)

    def provide(self, _components: Sequence[str], /, **_extent: bool) -> Toolchain:
        """Return the toolchain. Nothing is ever installed into it."""
        return self._toolchain
