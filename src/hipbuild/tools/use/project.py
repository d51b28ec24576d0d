"""The interface through which `hipbuild use` edits a project, and the command's result types."""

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
    """The project's dependency groups for individual GPU targets, with the default group first."""
    diff: str = ""
    new_files: tuple[Path, ...] = ()
    cuda: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    """The shell commands that install the project's dependencies."""
    export: str | None = None
    """The command that writes a requirements.txt for pip."""
    lines_to_add: str | None = None
    """The lines that the user must add to a conda or pixi manifest, which hipbuild never edits."""


def no_binary_error(file: Path, setting: str, name: str) -> InputError:
    """Return the error for a project whose settings forbid installing `name` from a wheel."""
    message = f"{setting} in {file} does not allow installing {name} from a wheel"
    return InputError("bad-project", message, hint=f"exclude {name} from that setting")


class UserProject(ABC):
    """A project that `use` can read, edit and resolve. Each file format has a subclass.

    All methods apply to the part of the project that is meant for AMD GPUs: an extra, a dependency
    group, a platform, or the whole project. Changes stay in memory. `save` records them in the
    `edits` attribute, which writes them to disk later.
    """

    edits: ProjectEdits
    wheelhouse: Path | str | None = None
    """The path or URL of the wheelhouse that the project already uses as an index, if any."""
    target_groups: Sequence[Target] = ()
    can_have_target_groups = False
    uses_site_torch = False
    sync: tuple[str, Path] | None = None
    """The project's `uv sync` command, and the venv that the command installs into."""

    @property
    @abstractmethod
    def python(self) -> Interpreter:
        """The Python that the project is installed for."""

    @property
    @abstractmethod
    def declared_torch(self) -> TorchHip | None:
        """The version and HIP version of the ROCm torch that the unedited project specifies."""

    @property
    @abstractmethod
    def torch_index(self) -> str | None:
        """The URL of the index that the project gets torch from, if it specifies one."""

    @abstractmethod
    def requirements(self, name: str) -> list[Requirement]:
        """Return the project's requirements on a package, including any pending edits."""

    @abstractmethod
    def constraints(self, name: str) -> list[Requirement]:
        """Return the constraints on a package. They limit its version, but do not install it."""

    @abstractmethod
    def replaced(self, name: str) -> list[Requirement]:
        """Return the requirements that the user had written before `use` pinned a package."""

    @abstractmethod
    def pins(self) -> Mapping[str, Sequence[str]]:
        """Return the pinned versions of each package that must come from a specific source.

        In a uv project, these are the packages in `[tool.uv.sources]`. In a requirements file, they
        are the pins that `use` wrote and the pins that have a local version.
        """

    @abstractmethod
    def via(self, name: str) -> Via:
        """Return how the project refers to a wheelhouse package: by file path, or by index."""

    @abstractmethod
    def add_wheel(
        self, picks: Sequence[Pick], extras: Collection[str], via: Via, reader: Reader
    ) -> list[str]:
        """Pin a package to the chosen wheels: one for all GPUs, or one per GPU.

        Return the file path or index URL that each wheel will be installed from.
        """

    @abstractmethod
    def add_generated_wheel(self, name: str, version: str) -> None:
        """Generate an empty wheel in vendor/, and pin `name` to it in place of the real package."""

    @abstractmethod
    def add_torch(self, index: TorchIndex, torch: TorchSet) -> None:
        """Make the project install torch and its related packages from `index`."""

    @abstractmethod
    def add_site_torch(self) -> None:
        """Make the project use the torch that its interpreter has, as from `module load`."""

    @abstractmethod
    def remove(self, names: Sequence[str], /, *, is_everything: bool, with_torch: bool) -> None:
        """Undo the edits that `use` made for the packages in `names`, and save the project.

        `is_everything` undoes the edits for all wheels, and `with_torch` also those for torch.
        """

    @abstractmethod
    def save(self, picks: Sequence[Pick]) -> None:
        """Record the new contents of the project's files in `self.edits`, without writing them.

        `picks` are the wheels that this run has added.
        """

    @abstractmethod
    def resolve(self, *, is_edited: bool) -> Resolution | None:
        """Return the packages that the project would install, or None if that is unknown.

        `is_edited` is False for the call before the edits are written, and True afterwards.
        """

    def user_bounds(self, name: str) -> SpecifierSet:
        """Return the version range that the user's own requirements allow for a package.

        This includes requirements that `use` has replaced with a pin. A local version, such as
        `1.0+rocm7.2`, identifies a single build, so it is not treated as a bound.
        """
        pins = self.pins().get(name, ())
        requirements = [*self.requirements(name), *self.constraints(name)]
        current = [clause for requirement in requirements for clause in requirement.specifier]
        bounds = [clause for clause in current if name == "torch" or clause.version not in pins]
        if pins:
            bounds += [clause for original in self.replaced(name) for clause in original.specifier]
        return SpecifierSet(",".join(str(bound) for bound in bounds if "+" not in bound.version))

    def with_own_indexes(self, uv: Uv) -> Uv:
        """Return the uv runner, extended with any indexes that the project uses for everything."""
        return uv

    def require_indirect(self, _installed: Collection[LockedPackage], /) -> bool:
        """Add direct requirements for indirect dependencies that must come from torch's index.

        Return whether any were added. Only uv projects need this.
        """
        return False

    def update_lock(self) -> None:  # noqa: B027
        """Update the project's lock file, if it has one."""

    @abstractmethod
    def result(self) -> UseResult:
        """Return a `UseResult` with the format-specific fields, such as the install commands."""
