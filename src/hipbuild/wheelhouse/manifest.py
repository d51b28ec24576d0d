"""The manifest: what a published file is, what made it, and what was found in it."""

import re
from collections.abc import Sequence
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from hipbuild.base.records import digest_of
from hipbuild.checks.result import Check
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.recipe.model import Kind, OptionValue, Verify
from hipbuild.recipe.scripts import CheckScript
from hipbuild.wheelhouse.inputs import Inputs
from hipbuild.wheelhouse.pinned import Pinned

# A record's fields become paths and links.
_PROJECT = re.compile(r"\w[\w-]*")
_FILE = re.compile(r"\w[^/\\\x00]*")
_TAG = re.compile(r"\w[\w.]*-\w[\w.]*-\w[\w.]*")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_TARGET = re.compile(r"[a-z][a-z0-9-]*(:[a-z]+[+-])*")
_TORCH_PIN = re.compile(r"torch==(\d+\.\d+)\.\*")
_FIRST_WITH_TORCH_INDEX = 6


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    """What makes two builds alternatives, of which the later is not the better."""

    options: dict[str, OptionValue]
    source: str
    targets: tuple[str, ...]
    torch: str | None
    """torch's version if it is built against torch, else its HIP's if the recipe reads that."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """A published file's record. One that is garbled cannot be read."""

    schema: Literal[1] = 1
    file: str
    sha256: str
    size: int
    name: str
    version: str
    tag: str
    requires_python: str | None
    requires: tuple[str, ...] = ()
    metadata_sha256: str | None = None
    kind: Kind = "wheel"
    recipe: str | None = None
    """None for a wheel that hipbuild did not build. That has no key and no inputs either."""
    patches: tuple[str, ...] = ()
    rocm: str | None = None
    """None for a wheel without device code, which suits every ROCm."""
    targets: tuple[str, ...]
    variant: Variant
    needs: Needs
    checks: tuple[Check, ...] = ()
    context: str | None = None
    """A hash of what those checks depended on."""
    check_scripts: tuple[CheckScript, ...] = ()
    """The recipe's, so that a later `verify` needs no recipe."""
    checked_torch: str | None = None
    key: str | None = None
    request_key: str | None = None
    inputs: Inputs = Inputs()
    build_requirements: Pinned = Pinned()
    had_network: bool | None = None
    """Whether the build's steps could reach one."""
    created: str
    hipbuild: str

    def __post_init__(self) -> None:
        hip = self.inputs.hip
        if bool(self.recipe) != bool(self.inputs.recipe) or (self.recipe and self.rocm and not hip):
            raise ValueError("`inputs` is garbled")
        check_identity(self.file, self.name, self.tag, self.kind, self.sha256)
        versions = (self.version, self.rocm, hip, self.needs.glibc, self.needs.glibcxx)
        check_values((*self.targets, *self.variant.targets), versions)

    @property
    def code_digest(self) -> str | None:
        """A hash of the inputs that say what to build, without those of the target and machine."""
        inputs = self.inputs
        source = (inputs.source, inputs.subdirectory, inputs.fetched, inputs.patches)
        parts = (*source, inputs.recipe, inputs.options, inputs.environment)
        return digest_of([part or None for part in parts])[:16] if self.recipe else None

    @property
    def promises(self) -> Verify | None:
        """What its recipe says of its contents, if hipbuild built it."""
        return self.inputs.recipe.verify if self.inputs.recipe else None

    @property
    def pinned_torch(self) -> str | None:
        """The one release of torch that it is for, which then has a part in its index's name."""
        pins = filter(None, map(_TORCH_PIN.fullmatch, self.requires))
        pin = next(pins, None) if self.needs.of("torch") else None
        # A wheel of 0.1.0 stays in the index that it had, and so does one of another builder.
        return pin[1] if pin and (self.inputs.packaging or 0) >= _FIRST_WITH_TORCH_INDEX else None


def is_project_name(name: str) -> bool:
    """Return whether a folder of this name can be a project's."""
    return bool(_PROJECT.fullmatch(name)) and canonicalize_name(name) == name


def project_of(file: str) -> str:
    """Return the project that an artifact's file name begins with."""
    return canonicalize_name(file.partition("-")[0])


def check_identity(file: str, name: str, tag: str, kind: Kind, sha256: str) -> None:
    """Raise ValueError for a garbled field. In a model's `__post_init__`, msgspec reports that."""
    is_wheel = kind == "wheel"
    ending = f"-{tag}.whl" if is_wheel else f"-{tag}.tar.zst"
    is_valid = {
        "file": _FILE.fullmatch(file),
        "name": is_project_name(name) and name == project_of(file),
        "tag": file.endswith(ending) and (not is_wheel or _TAG.fullmatch(tag)),
        "sha256": _SHA256.fullmatch(sha256),
    }
    if garbled := [field for field in is_valid if not is_valid[field]]:
        raise ValueError(f"`{garbled[0]}` is garbled")


def check_values(targets: Sequence[str], versions: Sequence[str | None]) -> None:
    """Raise ValueError for a garbled target or version."""
    if not all(map(_TARGET.fullmatch, targets)):
        raise ValueError("`targets` is garbled")
    for version in versions:
        if version is not None:
            Version(version)
