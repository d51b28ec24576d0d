"""The interface that each kind of project implements for `use`, and the command's result."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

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
    """The per-target dependency groups, with the default group first."""
    diff: str = ""
    new_files: tuple[Path, ...] = ()
    cuda: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    """The commands that install the project."""
    export: str | None = None
    """The command that writes a requirements.txt for pip."""
    lines_to_add: str | None = None
    """The lines for the user to add, if hipbuild does not edit this kind of file."""


def no_binary_error(file: Path, setting: str, name: str) -> InputError:
    """Return the error for a project whose settings forbid installing `name` from a wheel."""
    message = f"{setting} in {file} does not allow installing {name} from a wheel"
    return InputError("bad-project", message, hint=f"exclude {name} from that setting")


class UserProject(ABC):
    """A project that `use` can read, edit and resolve. Each file format has a subclass.

    All methods apply to the project's ROCm part: the extra, group or platform that the wheels are
    added to. Edits stay in memory until `save` has passed them to `edits`.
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
        """The URL of the project's torch index."""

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
        """Return whether the project installs this wheel (or its others) by path or by index."""

    @abstractmethod
    def add_wheel(
        self, picks: Sequence[Pick], extras: Collection[str], via: Via, reader: Reader
    ) -> list[str]:
        """Pin a package to one wheel for all GPUs, or one per GPU. Return each wheel's source."""

    @abstractmethod
    def add_generated_wheel(self, name: str, version: str) -> None:
        """Pin an empty wheel, which is written to the vendor directory."""

    @abstractmethod
    def add_torch(self, index: TorchIndex, torch: TorchSet) -> None:
        """Pin torch, its own dependencies and its companion packages to an index."""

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

    def user_bounds(self, name: str) -> SpecifierSet:
        """Return the user's version bounds for a package, including any that a pin replaced.

        A version with a local part identifies a single build, so it never counts as a bound.
        """
        pins = self.pins().get(name, ())
        requirements = [*self.requirements(name), *self.constraints(name)]
        current = [clause for requirement in requirements for clause in requirement.specifier]
        bounds = [clause for clause in current if name == "torch" or clause.version not in pins]
        if pins:
            bounds += [clause for original in self.replaced(name) for clause in original.specifier]
        return SpecifierSet(",".join(str(bound) for bound in bounds if "+" not in bound.version))

    def with_own_indexes(self, uv: Uv) -> Uv:
        """Return a uv that also searches the project's general indexes."""
        return uv

    def require_indirect(self, _installed: Collection[LockedPackage], /) -> bool:
        """Require indirect dependencies directly, if the format needs it. Return True if so."""
        return False

    def update_lock(self) -> None:  # noqa: B027
        """Update the project's lock file, if it has one."""

    @abstractmethod
    def result(self) -> UseResult:
        """Return the part of the result that depends on the file format."""
