"""A plan, and the facts that it is made from. All are plain values."""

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

# uv's cache tells versions apart by this many characters. The hash must not be cut off.
_LONGEST_VERSION = 47


@dataclass(frozen=True, kw_only=True)
class RocmFacts:
    """What a plan needs to know of the chosen toolchain."""

    release: Version
    hip: Version
    identity: dict[str, str]
    """What stands for the compiler and for each required component in a key."""


@dataclass(frozen=True, kw_only=True)
class BuildMachine:
    """What a machine and its settings bring to one build."""

    python: Interpreter
    host: Host | None = None
    rocm: RocmFacts | None = None
    torch_hip: TorchHip | None = None
    """The HIP of the torch that the artifact will share a process with."""
    torch_view: TorchView | None = None
    """What the build sees of that Python's packages, if it is built against torch."""
    tools: Mapping[str, str | None] = field(default_factory=dict)
    """The versions of CMake, Ninja, patchelf and make."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """The machine's own libraries that the recipe requires, each with its identity."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """All of the user's variables that the build sees, the secret ones too."""
    secret_variables: Collection[str] = ()
    index: str | None = None
    """The URL of the recipe's own index for build requirements."""
    image: str | None = None
    runtime_paths: tuple[str, ...] = ()
    allows_network: bool = False
    has_launcher: bool = True
    cuda_layer: str | None = None
    """The hash of the CUDA compatibility layer, if the build uses it."""
    code_format: CodeFormat = field(default_factory=CodeFormat)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is decided before one build."""

    recipe: Resolved
    recipe_path: Path
    source: SourceFacts
    machine: BuildMachine
    patches: tuple[LoadedPatch, ...]
    scripts: tuple[CheckScript, ...]
    targets: tuple[Target, ...]
    values: Mapping[str, str]
    """The values of the recipe's placeholders."""
    secrets: Mapping[str, str]
    """The values of the declared secrets, by the names of their variables or options."""
    compresses: bool
    inputs: Inputs

    @cached_property
    def request_key(self) -> str:
        """The hash of the inputs. It finds an earlier build with no network."""
        return digest_of(self.inputs)

    def key(self, requirements: Pinned) -> str:
        """Return the build key, which adds the build requirements to the request key."""
        return digest_of([self.request_key, requirements.identity])

    def version(self, public: str, requirements: Pinned, torch: Version | None = None) -> str:
        """Return the artifact's whole version. `torch` is the release that a wheel links."""
        target = self.targets[0].processor.replace("-", "") if len(self.targets) == 1 else "multi"
        parts = {
            "rocm": "rocm",
            "release": self.rocm,
            "torch": f"torch.{torch}" if torch else None,
            "target": target if self.rocm else None,
            "hash": f"h{self.key(requirements)[:8]}",
        }

        def whole() -> str:
            return f"{public}+{'.'.join(filter(None, parts.values()))}"

        for least_needed in ("release", "target", "torch"):
            if self.recipe.kind == "wheel" and len(whole()) > _LONGEST_VERSION:
                del parts[least_needed]
        return whole()

    @property
    def rocm(self) -> str | None:
        """The release that an artifact with device code is labelled and indexed by."""
        if not (self.machine.rocm and self.recipe.verify.patterns):
            return None
        return f"{self.machine.rocm.release.major}.{self.machine.rocm.release.minor}"

    @property
    def torch(self) -> Torch | None:
        """The torch that the build compiles against."""
        return self.machine.python.torch if self.recipe.requires.torch else None

    @property
    def slug(self) -> str:
        """The name of the build's folder and log."""
        targets = self.targets[0].folder_name if len(self.targets) == 1 else "multi"
        targets = targets if self.machine.rocm else "any"
        return f"{canonicalize_name(self.recipe.name)}-{targets}-{self.request_key[:8]}"
