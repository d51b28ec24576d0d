"""A toolchain that a build could use, whether it is installed or still to be downloaded."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from packaging.version import Version

from hipbuild.base.value_cache import ValueCache
from hipbuild.rocm.toolchain.identity import evidence_of, identity_of
from hipbuild.rocm.toolchain.model import Toolchain

State = Literal["absent", "moved", "ready"]


class Candidate(ABC):
    """A ROCm that can be chosen for a build. The defaults here assume it is fully installed."""

    rocm: Version
    hip: Version
    home: Path
    origin: str
    """`managed`, `shared`, or how it was found."""
    hides_components = False
    """Whether a build sees only the components that its recipe requires."""

    def __str__(self) -> str:
        return f"ROCm {self.rocm} (HIP {self.hip.major}.{self.hip.minor}) at {self.home}"

    @property
    def state(self) -> State:
        """The compiler's state. `provide` installs it if absent, and repairs it if it was moved."""
        return "ready"

    def download_size(self, _components: Sequence[str], /, *, runtime: bool = False) -> int:  # noqa: ARG002
        """Return how many bytes `provide` would download."""
        return 0

    def can_run(self, _components: Sequence[str], /) -> bool:
        """Return whether everything that these components need to run on a GPU is installed."""
        return True

    def view(self, components: Sequence[str], _directory: Path, /) -> Toolchain:
        """Install what is missing, and return a ROCm that exposes only what `identity` covers.

        The view may be created in the given directory, which must not exist yet. The caller removes
        the directory.
        """
        return self.provide(components)

    @abstractmethod
    def unavailable_components(self, components: Sequence[str]) -> list[str]:
        """Return the components that are missing and cannot be installed."""

    @abstractmethod
    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """Return the build key's values for the compiler and each component, without paths."""

    @abstractmethod
    def provide(
        self, components: Sequence[str], /, *, runtime: bool = False, lean: bool = False
    ) -> Toolchain:
        """Install the components that are missing, and return the toolchain.

        `runtime` also installs the libraries that the components call at run time. `lean` skips the
        parts that are needed only on a GPU: kernel files, and the largest of those libraries.
        """


class ExistingToolchain(Candidate):
    """An existing ROCm installation, which hipbuild never modifies."""

    def __init__(
        self, toolchain: Toolchain, origin: str, home: Path, value_cache: ValueCache
    ) -> None:
        self.rocm, self.hip = toolchain.rocm, toolchain.hip
        self.origin = origin
        self.home = home
        self._toolchain = toolchain
        self._value_cache = value_cache

    def unavailable_components(self, components: Sequence[str]) -> list[str]:
        """Return the components whose files are not found."""
        return [name for name in components if not evidence_of(self._toolchain, name)]

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """Return digests that cover the entire installation, since a build can see all of it."""
        return identity_of(self._toolchain, components, self._value_cache)

    def provide(self, _components: Sequence[str], /, **_options: bool) -> Toolchain:
        """Return the toolchain. Nothing is ever installed into it."""
        return self._toolchain
