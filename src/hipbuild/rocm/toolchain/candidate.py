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
    """A ROCm toolchain that can be chosen for a build, and may not be installed yet.

    The default method implementations are for a toolchain that is fully installed.
    """

    rocm: Version
    hip: Version
    home: Path
    origin: str
    """Where the toolchain comes from.

    This is `managed` if hipbuild installs it for this user, and `shared` if hipbuild installed it
    in a read-only directory. Otherwise it says how the ROCm was found, such as `ROCM_PATH`.
    """
    hides_components = False
    """Whether a build sees only the components that its recipe requires."""

    def __str__(self) -> str:
        return f"ROCm {self.rocm} (HIP {self.hip.major}.{self.hip.minor}) at {self.home}"

    @property
    def state(self) -> State:
        """Whether the compiler is `ready`, `absent`, or `moved` since it was installed.

        `provide` installs an absent compiler, and repairs a moved one.
        """
        return "ready"

    def download_size(self, _components: Sequence[str], /, *, runtime: bool = False) -> int:  # noqa: ARG002
        """Return how many bytes must be downloaded to install the given components."""
        return 0

    def can_run(self, _components: Sequence[str], /) -> bool:
        """Return whether the given components have everything installed to run on a GPU."""
        return True

    def view(self, components: Sequence[str], _directory: Path, /) -> Toolchain:
        """Install any missing `components`, and return the toolchain as a build should see it.

        A subclass may hide all other components, by creating a tree of symlinks in the given
        directory. That directory must not exist yet, and the caller removes it.
        """
        return self.provide(components)

    @abstractmethod
    def unavailable_components(self, components: Sequence[str]) -> list[str]:
        """Return the components that are missing and cannot be installed."""

    @abstractmethod
    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """Return path-independent values that identify the compiler and each of `components`.

        They become part of the build key.
        """

    @abstractmethod
    def provide(
        self, components: Sequence[str], /, *, runtime: bool = False, lean: bool = False
    ) -> Toolchain:
        """Install any missing `components`, and return the toolchain.

        With `runtime`, also install the libraries that the components call at run time. With
        `lean`, skip what is needed only on a GPU: precompiled kernels, and the largest run-time
        libraries.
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
        """Return the `components` that this installation does not have."""
        return [name for name in components if not evidence_of(self._toolchain, name)]

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """Return digests of the whole installation for the build key. A build can see all of it."""
        return identity_of(self._toolchain, components, self._value_cache)

    def provide(self, _components: Sequence[str], /, **_options: bool) -> Toolchain:
        """Return the toolchain as it is, without installing anything."""
        return self._toolchain
