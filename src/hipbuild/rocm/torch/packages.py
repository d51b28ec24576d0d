"""Classify the packages and indexes that are related to torch."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.toml import parse_toml
from hipbuild.gpu.targets.target import Target

_IS_TORCH = re.compile(r"\s*torch(?![\w.-])", re.IGNORECASE)

EMPTY_LOCAL_VERSION = "+empty"
"""The version suffix of an empty `triton` wheel, installed so that PyPI's `triton` is not."""

Family = Literal["own", "companions", "foundations", "cuda"]


@functools.cache
def _table() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_name("packages.toml").read_text(encoding="utf-8"))


def pytorch_index(rocm: Version) -> str:
    """Return the URL of PyTorch's index for a release of ROCm."""
    return str(_table()["index"].format(major=rocm.major, minor=rocm.minor))


def multi_arch_index(torch_version: str) -> str:
    """Return the URL of AMD's index with the per-GPU code packages for this version of torch."""
    is_earlier = re.search(r"rocm\d\.", torch_version)
    return str(_table()["earlier-multi-arch-index" if is_earlier else "multi-arch-index"])


def device_extra(gpu: Target) -> str:
    """Return the name of the extra that installs AMD's code for a GPU, such as `device-gfx90a`."""
    return f"device-{gpu.processor}"


def needs_device_packages(names: Collection[str]) -> bool:
    """Return whether a torch with the dependencies `names` needs a `device-*` extra per GPU."""
    return "rocm-sdk-libraries" in names


def family_pattern(name: str) -> str | None:
    """Return a regex for the GPU architectures that a `rocm-sdk-libraries-gfx*` package supports.

    For example, `rocm-sdk-libraries-gfx110x-all` gives `gfx110.`. Any other package gives None.
    """
    family = re.match(r"rocm-sdk-libraries-(gfx[0-9a-fx]+)", name)
    return re.sub("x$", ".", family[1]) if family else None


def mentions_rocm(text: str) -> bool:
    """Return whether a version or a URL belongs to a ROCm build of torch."""
    return bool(re.search(r"(?i)rocm|(amd|radeon)\.com", text))


def is_rocm_url(url: str) -> bool:
    """Return whether a URL is that of a ROCm index, or of a file in one."""
    return bool(re.search(r"rocm[\d./-]|(amd|radeon)\.com", url))


def is_rocm_build(package: LockedPackage) -> bool:
    """Return whether a package's version or source shows that it is built for ROCm."""
    return "rocm" in package.version or is_rocm_url(package.source)


def is_torch_family(name: str | None) -> bool:
    """Return whether a package is torch, or must come from the same index as torch."""
    return name == "torch" or bool(name and among([name], "own", "companions"))


def cuda_builds(locked: Collection[LockedPackage], rocm_index: str | None) -> list[LockedPackage]:
    """Return the locked packages that are built for CUDA instead of ROCm.

    These are NVIDIA's packages, plus torch and its companions (such as torchvision) unless they are
    ROCm or CPU builds. A package from `rocm_index` counts as a ROCm build.
    """
    names = [package.name for package in locked]
    indexes = {
        package.source for package in locked if package.name == "torch" and is_rocm_build(package)
    }
    indexes.add((rocm_index or "").rstrip("/"))
    family = ["torch", *among(names, "companions")]
    nvidia = among(names, "cuda")

    def is_for_cuda(package: LockedPackage) -> bool:
        is_for_rocm = is_rocm_build(package) or package.source.rstrip("/") in indexes
        return package.name in family and not (is_for_rocm or "+cpu" in package.version)

    return sorted(
        (package for package in locked if package.name in nvidia or is_for_cuda(package)), key=str
    )


def patterns_of(family: Family) -> list[str]:
    """Return the glob patterns for a group of torch-related package names in packages.toml."""
    return list(_table()[family])


def among(names: Iterable[str], *families: Family) -> list[str]:
    """Return, sorted, the package `names` that are in any of these groups in packages.toml."""
    patterns = [pattern for family in families for pattern in patterns_of(family)]
    return sorted({name for name in names if any(fnmatchcase(name, p) for p in patterns)})


def asks_for_torch(requirement: str) -> bool:
    """Return whether a requirement is for torch itself."""
    return bool(_IS_TORCH.match(requirement))


def accepts_torch(requirement: Requirement, version: str) -> bool:
    """Return whether torch `version` satisfies `requirement`. A nightly counts as its release."""
    try:
        forms = (Version(version), Version(version).base_version)
    except InvalidVersion:
        return True
    return any(requirement.specifier.contains(form, prereleases=True) for form in forms)


def clashing_tritons(versions: Mapping[str, str]) -> list[str]:
    """Return the Triton packages in `versions` if there are several, which overwrite each other."""
    tritons = [name for name in among(versions, "own") if "triton" in name]
    with_files = [name for name in tritons if not versions[name].endswith(EMPTY_LOCAL_VERSION)]
    return with_files if len(with_files) > 1 else []


def overwriting_tritons(own: Sequence[str]) -> list[str]:
    """Return `["triton"]` if PyPI's `triton` would overwrite the Triton that torch depends on.

    `own` lists the packages that come with torch, such as `pytorch-triton-rocm`.
    """
    has_another = "triton" not in own and any("triton" in name for name in own)
    return ["triton"] if has_another else []
