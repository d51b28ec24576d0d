"""The inputs that determine an artifact's bytes, and the build record embedded in an artifact."""

from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from hipbuild.base.records import digest_of
from hipbuild.recipe.model import OptionValue
from hipbuild.recipe.resolve import Resolved
from hipbuild.wheelhouse.pinned import Pinned

# Increase this when a change to hipbuild produces different bytes from the same inputs.
PACKAGING_REVISION = 8
PROVENANCE_FILE = "hipbuild.json"


class Inputs(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """The inputs of a build. They contain no path, time or user name.

    Their hash is the manifest's `request_key`. A field that is missing from an older record stays
    unset, so that the record keeps its hash. For a third-party wheel, every field is unset.
    """

    packaging: int | UnsetType = UNSET
    source: str | UnsetType | None = UNSET
    subdirectory: str | UnsetType | None = UNSET
    version: str | UnsetType | None = UNSET
    tag: str | UnsetType | None = UNSET
    fetched: dict[str, str | None] | UnsetType = UNSET
    patches: tuple[str, ...] | UnsetType = UNSET
    recipe: Resolved | UnsetType = UNSET
    options: dict[str, OptionValue] | UnsetType = UNSET
    placeholders: dict[str, str] | UnsetType = UNSET
    targets: tuple[str, ...] | UnsetType = UNSET
    toolchain: dict[str, str] | UnsetType | None = UNSET
    launcher: dict[str, bool] | UnsetType | None = UNSET
    code_object_version: int | UnsetType = UNSET
    cuda_layer: str | UnsetType = UNSET
    torch: str | UnsetType | None = UNSET
    torch_requirements: dict[str, str] | UnsetType | None = UNSET
    tools: dict[str, str | None] | UnsetType = UNSET
    network: bool | UnsetType = UNSET
    host: dict[str, str | None] | UnsetType | None = UNSET
    image: str | UnsetType | None = UNSET
    libraries: dict[str, str] | UnsetType = UNSET
    environment: dict[str, str] | UnsetType = UNSET
    runtime_paths: tuple[str, ...] | UnsetType = UNSET

    @property
    def hip(self) -> str | None:
        """The toolchain's HIP version, or None if the build used no toolchain."""
        return self.toolchain.get("hip") if self.toolchain else None

    def differences_from(self, other: "Inputs") -> list[str]:
        """Return the names of the inputs that differ, as they are spelled in JSON records."""
        ours, theirs = msgspec.to_builtins(self), msgspec.to_builtins(other)
        return [name for name in ours if theirs.get(name) != ours[name]]


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """The build record that is embedded in an artifact."""

    schema: Literal[1] = 1
    recipe: str
    rocm: str | None
    key: str
    request_key: str
    inputs: Inputs
    build_requirements: Pinned

    @property
    def is_consistent(self) -> bool:
        """Whether `request_key` equals the hash of `inputs`."""
        return digest_of(self.inputs) == self.request_key
