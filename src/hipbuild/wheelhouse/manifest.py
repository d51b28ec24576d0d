"""The manifest: what a published file is, what made it, and what was found in it."""

from typing import Literal

import msgspec

from hipbuild.binaries.needs import Needs
from hipbuild.checks.result import Check
from hipbuild.plan.inputs import Inputs
from hipbuild.plan.pinned import Pinned
from hipbuild.recipe.model import Kind, OptionValue, Verify
from hipbuild.recipe.scripts import CheckScript
from hipbuild.wheelhouse.fields import check_fields


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    """Builds that differ in one of these are alternatives: the later is not the better."""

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
        versions = (self.rocm, hip, self.needs.glibc, self.needs.glibcxx)
        check_fields(self, (*self.targets, *self.variant.targets), *versions)

    @property
    def promises(self) -> Verify | None:
        """What its recipe says of its contents, if hipbuild built it."""
        return self.inputs.recipe.verify if self.inputs.recipe else None
