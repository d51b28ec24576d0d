"""The data types for a build plan and its inputs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from hipbuild.base.records import digest_of
from hipbuild.builder.plan.code_format import CodeFormat
from hipbuild.builder.source.chosen import SourceFacts
from hipbuild.builder.source.patch import LoadedPatch
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.resolve import Resolved
from hipbuild.recipe.scripts import CheckScript
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.toolchain.host import Host
from hipbuild.rocm.torch.hip import TorchHip
from hipbuild.rocm.torch.installed import Torch
from hipbuild.rocm.torch.view import TorchView
from hipbuild.wheelhouse.inputs import Inputs
from hipbuild.wheelhouse.pinned import Pinned

# uv's cache uses only this many characters of a version, and they must include the hash.
_MAX_VERSION_LENGTH = 47


@dataclass(frozen=True, kw_only=True)
class RocmFacts:
    """The properties of the chosen toolchain that a plan depends on."""

    release: Version
    hip: Version
    identity: dict[str, str]
    """Identifiers of the compiler and of each required ROCm component, for the build key."""


@dataclass(frozen=True, kw_only=True)
class BuildMachine:
    """The inputs of a build that come from the machine and its settings."""

    python: Interpreter
    host: Host | None = None
    rocm: RocmFacts | None = None
    torch_hip: TorchHip | None = None
    """The HIP version of the torch that the artifact will be loaded with."""
    torch_view: TorchView | None = None
    """The target Python's packages that a build against torch may import."""
    tools: Mapping[str, str | None] = field(default_factory=dict)
    """The versions of CMake, Ninja, patchelf and make."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """The system libraries that the recipe requires, each with an identifier for the build key."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """The user's environment variables that are passed to the build, including secrets."""
    secret_variables: Collection[str] = ()
    index: str | None = None
    """The URL of the package index that the recipe specifies for its build requirements."""
    image: str | None = None
    runtime_paths: tuple[str, ...] = ()
    allows_network: bool = False
    has_launcher: bool = True
    cuda_layer: str | None = None
    """The hash of the CUDA compatibility layer, if the build uses it."""
    code_format: CodeFormat = field(default_factory=CodeFormat)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that is decided before a build starts."""

    recipe: Resolved
    recipe_path: Path
    source: SourceFacts
    machine: BuildMachine
    patches: tuple[LoadedPatch, ...]
    scripts: tuple[CheckScript, ...]
    targets: tuple[Target, ...]
    values: Mapping[str, str]
    """The values of the recipe's placeholders, such as {targets}, by name."""
    secrets: Mapping[str, str]
    """The values of the declared secrets, by variable or option name."""
    compresses: bool
    inputs: Inputs

    @cached_property
    def request_key(self) -> str:
        """A hash of all build inputs except the resolved build requirements.

        It can be computed without resolving anything, so it finds an earlier build offline.
        """
        return digest_of(self.inputs)

    def key(self, requirements: Pinned) -> str:
        """Return the build key: a hash of the plan's inputs and the pinned build requirements."""
        return digest_of([self.request_key, requirements.identity])

    def version(self, public: str, requirements: Pinned, torch: Version | None = None) -> str:
        """Return the artifact's full version, such as `1.0+rocm.7.2.gfx90a.h1a2b3c4d`.

        `torch` is the torch version that the wheel links against. If a wheel's version would be too
        long, optional parts are dropped, least important first.
        """
        target = self.targets[0].processor.replace("-", "") if len(self.targets) == 1 else "multi"
        parts = {
            "rocm": "rocm",
            "release": self.rocm,
            "torch": f"torch.{torch}" if torch else None,
            "target": target if self.rocm else None,
            "hash": f"h{self.key(requirements)[:8]}",
        }

        def full_version() -> str:
            return f"{public}+{'.'.join(filter(None, parts.values()))}"

        for optional_part in ("release", "target", "torch"):
            if self.recipe.kind == "wheel" and len(full_version()) > _MAX_VERSION_LENGTH:
                del parts[optional_part]
        return full_version()

    @property
    def rocm(self) -> str | None:
        """The ROCm major.minor version, such as "7.2", or None if the build has no device code."""
        if not (self.machine.rocm and self.recipe.verify.patterns):
            return None
        return f"{self.machine.rocm.release.major}.{self.machine.rocm.release.minor}"

    @property
    def torch(self) -> Torch | None:
        """The torch that the build compiles against."""
        return self.machine.python.torch if self.recipe.requires.torch else None

    @property
    def slug(self) -> str:
        """The name of the build's directory and log file."""
        targets = self.targets[0].directory_name if len(self.targets) == 1 else "multi"
        targets = targets if self.machine.rocm else "any"
        return f"{canonicalize_name(self.recipe.name)}-{targets}-{self.request_key[:8]}"
