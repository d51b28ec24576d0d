"""Select a project's ROCm torch, and keep PyPI's CUDA builds and Triton from replacing it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.network.uv import Uv
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.torch import packages
from hipbuild.rocm.torch.hip import TorchHip, installed_torch_hip
from hipbuild.tools.use.choice.compatibility import torch_requirements
from hipbuild.tools.use.choice.torch_index import TorchIndex
from hipbuild.tools.use.choice.wheels import Pick
from hipbuild.tools.use.project import UserProject


@dataclass(frozen=True)
class TorchSelection:
    """Chooses a ROCm torch for a project, and pins it and its related packages."""

    project: UserProject
    index_url: str | None
    """The value of --torch-index."""
    get_uv: Callable[[], Uv]
    """Creates the uv runner on demand, to avoid reading the index configuration needlessly."""
    upgrade: bool = field(kw_only=True)

    @cached_property
    def index(self) -> TorchIndex | None:
        """The index that --torch-index specifies."""
        url = self.index_url
        return TorchIndex(url, self.project.python, self.get_uv()) if url else None

    @cached_property
    def hip(self) -> TorchHip | None:
        """The version and HIP version of the torch that the project will use, if it has one."""
        if self.index:
            return self.index.hip_of(self._select_version(self.index, picks=()))
        python = self.project.python
        installed = installed_torch_hip(python.torch, python.executable)
        declared = None if self.project.uses_site_torch else self.project.declared_torch
        # The project's files take priority, since a venv may be out of date. But an installed torch
        # reports its HIP version more exactly than a local version does.
        is_same = installed and declared and installed.release == declared.release
        return installed if is_same else declared or installed

    def add(self, index: TorchIndex, picks: Sequence[Pick], gpus: Sequence[Target]) -> None:
        """Pin a torch from `index` that satisfies the chosen wheels and has code for `gpus`."""
        project = self.project
        version = self._select_version(index, picks)
        own = packages.among(project.pins(), "own")
        devices = set(map(packages.device_extra, gpus))
        devices -= {name.removeprefix("rocm-sdk-") for name in own}
        has_devices = devices <= self._extras or not packages.needs_device_packages(own)
        # A project that is already set up must not need the network.
        is_current = version == self._current_version(index) and not project.uses_site_torch
        if not (is_current and own and has_devices):
            required = filter(project.requirements, packages.patterns_of("companions"))
            companions = list(filter(index.has, required))
            project.add_torch(index, index.resolve(version, gpus, self._extras, companions))

    def replace_cuda_builds(
        self, installed: Collection[LockedPackage], gpus: Sequence[Target]
    ) -> bool:
        """Pin torch, torchvision and the like to the ROCm index if they resolved to CUDA builds.

        A resolver picks a CUDA build when PyPI has a newer version than the ROCm index. Return
        whether anything was pinned.
        """
        project = self.project
        url = project.torch_index
        names = {package.name for package in packages.cuda_builds(installed, url)}
        companions = packages.among(names, "companions")
        declared = project.declared_torch
        if not (url and (self.index or declared) and (companions or "torch" in names)):
            return False
        uv = project.with_own_indexes(self.get_uv())
        index = self.index or TorchIndex(url, project.python, uv)
        available = list(filter(index.has, companions))
        current = next((package.version for package in installed if package.name == "torch"), None)
        version = declared.release if declared and "torch" in names else current
        if not (version and (available or "torch" in names) and index.has(f"torch=={version}")):
            return False
        project.add_torch(index, index.resolve(version, gpus, self._extras, available))
        return True

    def displace_triton(self, installed: Collection[LockedPackage]) -> bool:
        """Pin an empty `triton` wheel if both `triton` and torch's `triton-rocm` are required.

        The two packages contain the same files. pip cannot exclude a package, and uv cannot exclude
        it from just one extra, group or platform. Return whether the version of `triton` changed.
        """
        versions = {package.name: package.version for package in installed}
        own = [name for name in packages.among(versions, "own") if name.endswith("triton-rocm")]
        if not (own and "triton" in versions):
            return False
        version = Version(versions[own[0]]).public + packages.EMPTY_LOCAL_VERSION
        self.project.add_generated_wheel("triton", version)
        return version != versions["triton"]

    def _current_version(self, index: TorchIndex) -> str | None:
        """Return the version of torch that the project already installs from this index."""
        declared = self.project.declared_torch
        return declared.release if declared and index.is_at(self.project.torch_index) else None

    def _select_version(self, index: TorchIndex, picks: Sequence[Pick]) -> str:
        """Choose the version of torch to install from `index`.

        Without --upgrade, keep the project's current version if it satisfies the chosen wheels.
        Otherwise take the newest version that both the project and those wheels allow.
        """
        requirements = [req for pick in picks for req in torch_requirements(pick.manifest)]
        current = None if self.upgrade else self._current_version(index)
        if current and all(packages.accepts_torch(req, current) for req in requirements):
            return current
        bounds = [self.project.user_bounds("torch"), *(req.specifier for req in requirements)]
        return index.newest(bounds)

    @property
    def _extras(self) -> set[str]:
        return {extra for torch in self.project.requirements("torch") for extra in torch.extras}
