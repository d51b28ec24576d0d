"""Find the HIP version of the torch that an artifact will be loaded with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.version import Version

from hipbuild.base import events
from hipbuild.base.lockfile import read_lock
from hipbuild.base.toml import read_toml
from hipbuild.gpu.targets.releases import hip_major_of
from hipbuild.rocm.torch.installed import Torch

_ROCM_LOCAL_VERSION = re.compile(r"[+/]rocm-?(?:rel-)?(\d+)\.(\d+)")


@dataclass(frozen=True, kw_only=True)
class TorchHip:
    """The HIP version that a torch uses. `evidence` names that torch, for messages."""

    major: int
    minor: int | None
    evidence: str
    release: str | None = None
    """The version of torch itself."""

    @property
    def version(self) -> Version | None:
        """The HIP version as major.minor, or None if the minor version is unknown."""
        return None if self.minor is None else Version(f"{self.major}.{self.minor}")

    def __str__(self) -> str:
        minor = "x" if self.minor is None else self.minor
        return f"{self.evidence} uses HIP {self.major}.{minor}"


def find_torch_hip(torch: Torch | None, python: Path, project: Path) -> TorchHip | None:
    """Return the HIP version of the installed torch, or else of the torch the project requires."""
    if torch and not torch.hip:
        events.warn(f"torch {torch.version} of {python} is not a ROCm build")
    return installed_torch_hip(torch, python) or declared_torch_hip(project)


def installed_torch_hip(torch: Torch | None, python: Path) -> TorchHip | None:
    """Return the HIP version of the torch installed for `python`, if it is a ROCm build."""
    if not (torch and torch.hip):
        return None
    major, minor = torch.hip
    evidence = f"torch {torch.version} of {python}"
    return TorchHip(major=major, minor=minor, evidence=evidence, release=torch.version)


def declared_torch_hip(project: Path) -> TorchHip | None:
    """Return the HIP version of the torch that a project requires, if it can be determined.

    It is read from torch's entry in uv.lock, or else from the index URLs in pyproject.toml.
    """
    lock = project / "uv.lock"
    for package in read_lock(lock):
        hip = torch_hip_of(package.version, package.source, f"the torch in {lock}")
        if hip and package.name == "torch":
            return hip
    hips = (hip_from_version_or_url(url, evidence) for url, evidence in _torch_indexes(project))
    return next(filter(None, hips), None)


def torch_hip_of(version: str | None, source: str, evidence: str) -> TorchHip | None:
    """Return a torch's HIP version from its version (2.9.0+rocm6.4), or else from its URL."""
    hip = hip_from_version_or_url(f"{version} {source}", evidence)
    return replace(hip, release=version) if hip else None


def hip_from_version_or_url(text: str, evidence: str) -> TorchHip | None:
    """Return the HIP version implied by text such as `+rocm6.4` or `/rocm6.4`, if any."""
    match = _ROCM_LOCAL_VERSION.search(unquote(text))
    if not match:
        return None
    major, minor = int(match[1]), int(match[2])
    hip = hip_major_of(major)
    return TorchHip(major=hip, minor=minor if hip == major else None, evidence=evidence)


def _torch_indexes(project: Path) -> Iterator[tuple[str, str]]:
    file = project / "pyproject.toml"
    if file.is_file():
        for uv in _tables(read_toml(file, code="bad-project"), "tool", "uv"):
            indexes = _tables(uv, "index")
            for source in _tables(uv, "sources", "torch"):
                named = [index for index in indexes if index.get("name") == source.get("index")]
                for table in (*named, source):
                    yield str(table.get("url")), f"the torch that {file} asks for"
            general = [index.get("url") for index in indexes if not index.get("explicit")]
            for url in map(str, (*general, uv.get("index-url"), uv.get("extra-index-url"))):
                if "/simple" not in url:  # A wheelhouse's own index has rocm7.2 in its URL too.
                    yield url, f"the torch index in {file}"


def _tables(table: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    """Return the TOML tables at the nested key path `keys`, flattening arrays of tables.

    Values of other types are ignored, since uv reports them.
    """
    if not keys:
        return [table]
    value = table.get(keys[0])
    items = value if isinstance(value, list) else [value]
    return [found for item in items if isinstance(item, dict) for found in _tables(item, *keys[1:])]
