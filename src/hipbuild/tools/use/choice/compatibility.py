"""Check whether a wheel is compatible with a GPU and with a torch."""

from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from hipbuild.gpu.targets.compatibility import may_run, modes_of
from hipbuild.gpu.targets.releases import hip_major_of
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.torch.hip import TorchHip
from hipbuild.rocm.torch.packages import accepts_torch, asks_for_torch
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.status import (
    release_of,
)


def torch_requirements(manifest: Manifest) -> Iterator[Requirement]:
    """Yield a wheel's unconditional requirements on torch."""
    for text in filter(asks_for_torch, manifest.requires):
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            if not requirement.marker:
                yield requirement


def runs_on(code: Target, gpu: Target) -> bool:
    """Return whether code for the target `code` runs on `gpu`, with any xnack or sramecc mode."""
    return all(may_run(code, mode) for mode in modes_of(gpu))


def torch_conflict(manifest: Manifest, index: str, torch: TorchHip) -> str | None:
    """Return why a wheel is incompatible with `torch`, or None if it is compatible.

    `index` names the wheelhouse index that lists the wheel, which gives its ROCm version.
    """
    release = release_of(index)
    if release and hip_major_of(release.major) != torch.major:
        return f"it was built for ROCm {release}, but {torch}"
    for requirement in torch_requirements(manifest):
        if torch.release and not accepts_torch(requirement, torch.release):
            return f"it requires {requirement}, but the project has torch {torch.release}"
    named_for = None if manifest.inputs.torch else manifest.variant.torch
    is_exact = manifest.verify_table and not manifest.verify_table.name_falls_back
    if named_for and is_exact and torch.version and Version(named_for) != torch.version:
        return f"its library is named for HIP {named_for}, but {torch}"
    return None
