"""What the driver of `use` needs from each kind of project, and what it reports."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from hipbuild.base.errors import InputError
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.network.uv import Uv
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.torch.hip import TorchHip
from hipbuild.tools.use.choice.torch_index import TorchIndex, TorchSet
from hipbuild.tools.use.choice.wheels import Pick
from hipbuild.tools.use.comparison import Resolution
from hipbuild.tools.use.edits import ProjectEdits
from hipbuild.wheelhouse.reader import Reader

Via = Literal["path", "index"]


@dataclass(frozen=True, kw_only=True)
class UsedWheel:
    """A wheel that a project now installs. `source` is a path, or the URL of an index."""

    name: str
    version: str
    targets: tuple[str, ...]
    group: str | None
    via: Via
    source: str


@dataclass(frozen=True, kw_only=True)
class UseResult:
    """What `use` changed in a project, or would change."""

    project: Path
    packages: tuple[UsedWheel, ...] = ()
    groups: tuple[str, ...] = ()
    """The dependency groups for targets, the default first."""
    diff: str = ""
    new_files: tuple[Path, ...] = ()
    cuda: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    """The commands that install it."""
    export: str | None = None
    """The command that writes a requirements.txt for pip."""
    lines_to_add: str | None = None
    """For a file that hipbuild does not edit."""


def no_binary_error(file: Path, setting: str, name: str) -> InputError:
    """Return the error for a project that resolves, but that no installer would give the wheel."""
    message = f"{setting} in {file} does not allow a wheel of {name}"
    return InputError("bad-project", message, hint=f"change it so that it does not cover {name}")


class UserProject(ABC):
    """Reads, edits and resolves one file format.

    All methods apply to the project's ROCm part: the extra, group or platform that gets the
    wheels. Edits stay in memory until `save` has passed them to `edits`.
    """

    edits: ProjectEdits
    wheelhouse: Path | str | None = None
    """The wheelhouse whose index the project uses."""
    target_groups: Sequence[Target] = ()
    can_have_target_groups = False
    uses_site_torch = False
    sync: tuple[str, Path] | None = None
    """The command that installs the project, and the venv that it installs into."""

    @property
    @abstractmethod
    def python(self) -> Interpreter:
        """The Python that the project is installed for."""

    @property
    @abstractmethod
    def declared_torch(self) -> TorchHip | None:
        """The ROCm torch that the project's files selected before any edit."""

    @property
    @abstractmethod
    def torch_index(self) -> str | None:
        """The URL that the project gets torch from."""

    @abstractmethod
    def requirements(self, name: str) -> list[Requirement]:
        """Return the current requirements for a package."""

    @abstractmethod
    def constraints(self, name: str) -> list[Requirement]:
        """Return the constraints on a package. They limit its version, but do not install it."""

    @abstractmethod
    def replaced(self, name: str) -> list[Requirement]:
        """Return the requirements that the user had written before `use` pinned a package."""

    @abstractmethod
    def pins(self) -> Mapping[str, Sequence[str]]:
        """Return the packages that are tied to one source, with their pinned versions."""

    @abstractmethod
    def via(self, name: str) -> Via:
        """Return how the project gets this wheel, or its other wheels."""

    @abstractmethod
    def add_wheel(
        self, picks: Sequence[Pick], extras: Collection[str], via: Via, reader: Reader
    ) -> list[str]:
        """Pin one package, with a wheel for all GPUs or one for each. Return each one's source."""

    @abstractmethod
    def add_generated_wheel(self, name: str, version: str) -> None:
        """Pin an empty wheel, which is written to the vendor directory."""

    @abstractmethod
    def add_torch(self, index: TorchIndex, torch: TorchSet) -> None:
        """Pin torch and the packages that come with it to an index."""

    @abstractmethod
    def add_site_torch(self) -> None:
        """Keep the torch that `python` already has."""

    @abstractmethod
    def remove(self, names: Sequence[str], /, *, is_everything: bool, with_torch: bool) -> None:
        """Undo what `use` did for the named wheels or for all wheels, and for torch. Then save."""

    @abstractmethod
    def save(self, picks: Sequence[Pick]) -> None:
        """Pass the edited files to `edits`. `picks` are the wheels that this run has added."""

    @abstractmethod
    def resolve(self, *, is_edited: bool) -> Resolution | None:
        """Return what would be installed, or None if that cannot be determined."""

    def with_own_indexes(self, uv: Uv) -> Uv:
        """Return a uv that also searches the project's general indexes."""
        return uv

    def require_indirect(self, _installed: Collection[LockedPackage], /) -> bool:
        """Add any requirements that the format needs for these packages. Return whether it did."""
        return False

    def update_lock(self) -> None:  # noqa: B027
        """Update the project's lock, if it has one."""

    @abstractmethod
    def result(self) -> UseResult:
        """Return the part of the result that depends on the file format."""
