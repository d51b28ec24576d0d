"""The manifest: what a published file is, what made it, and what was found in it."""

from typing import Any

import msgspec

from hipbuild.binaries import Needs
from hipbuild.builder import Pinned
from hipbuild.checks import Check
from hipbuild.recipe import CheckScript, Kind, OptionValue, Verify


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    """Builds that differ in one of these are alternatives: the later is not the better."""

    options: dict[str, OptionValue]
    source: str
    targets: tuple[str, ...]
    torch: str | None
    """torch's version if it is built against torch, else its HIP's if the recipe reads that."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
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

    @property
    def promises(self) -> Verify | None:
        return msgspec.convert(self.inputs["recipe"]["verify"], Verify) if self.inputs else None
