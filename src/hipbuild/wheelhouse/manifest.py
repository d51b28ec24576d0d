"""The manifest: what a published file is, what made it, and what was found in it."""

from typing import Any

import msgspec

from hipbuild.binaries import Needs
from hipbuild.builder import Pinned
from hipbuild.checks import Check
from hipbuild.recipe import CheckScript, Kind, OptionValue, Verify
from hipbuild.wheelhouse.fields import check_fields


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    """Builds that differ in one of these are alternatives: the later is not the better."""

    options: dict[str, OptionValue]
    source: str
    targets: tuple[str, ...]
    torch: str | None
    """torch's version if it is built against torch, else its HIP's if the recipe reads that."""


class _RecipeInput(msgspec.Struct, frozen=True):
    verify: Verify


class _ToolchainInput(msgspec.Struct, frozen=True):
    hip: str


class Inputs(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """Those of a build's inputs that are read back. The others are only compared and shown."""

    recipe: _RecipeInput
    toolchain: _ToolchainInput | None
    placeholders: dict[str, str]
    runtime_paths: tuple[str, ...]
    torch: str | None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """A published file's record. One that is garbled cannot be read."""

    schema: int = 1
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
    inputs: dict[str, Any] = {}
    build_requirements: Pinned = Pinned()
    had_network: bool | None = None
    """Whether the build's steps could reach one."""
    created: str
    hipbuild: str

    def __post_init__(self) -> None:
        inputs = self._typed_inputs
        hip = inputs.toolchain.hip if inputs and inputs.toolchain else None
        if bool(self.recipe) != bool(inputs) or (inputs and self.rocm and not hip):
            raise ValueError("`inputs` is garbled")
        versions = (self.rocm, hip, self.needs.glibc, self.needs.glibcxx)
        check_fields(self, (*self.targets, *self.variant.targets), *versions)

    @property
    def _typed_inputs(self) -> Inputs | None:
        try:
            return msgspec.convert(self.inputs, Inputs) if self.inputs else None
        except msgspec.ValidationError as error:
            raise ValueError(f"`inputs` is garbled: {error}") from error

    @property
    def promises(self) -> Verify | None:
        """What its recipe says of its contents, if hipbuild built it."""
        return inputs.recipe.verify if (inputs := self._typed_inputs) else None
