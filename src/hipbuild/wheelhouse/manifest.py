"""The manifest: what a published file is, what made it, and what was found in it."""

from typing import Any

import msgspec

from hipbuild.builder import Pinned
from hipbuild.checks import Check, Needs
from hipbuild.recipe import OptionValue


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    """Builds that differ in one of these are alternatives: the later is not the better."""

    options: dict[str, OptionValue]
    source: str
    targets: tuple[str, ...]
    torch: str | None
    """The HIP version of torch, where the recipe reads it."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    file: str
    sha256: str
    size: int
    name: str
    version: str
    tag: str
    requires_python: str | None
    recipe: str
    rocm: str | None
    """None for a wheel without device code, which suits every ROCm."""
    targets: tuple[str, ...]
    variant: Variant
    needs: Needs
    checks: tuple[Check, ...]
    key: str
    request_key: str
    inputs: dict[str, Any]
    build_requirements: Pinned
    created: str
    hipbuild: str
