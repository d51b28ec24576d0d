"""The manifest: what a published file is, what made it, and what was found in it."""

from typing import Any

import msgspec

from hipbuild import files
from hipbuild.binaries import Needs
from hipbuild.builder import Packaged, Pinned, Plan
from hipbuild.checks import Check
from hipbuild.documents import now
from hipbuild.recipe import CheckScript, OptionValue, reads_torch
from hipbuild.version import __version__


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
    recipe: str
    rocm: str | None
    """None for a wheel without device code, which suits every ROCm."""
    targets: tuple[str, ...]
    variant: Variant
    needs: Needs
    checks: tuple[Check, ...]
    context: str | None = None
    """A hash of what those checks depended on."""
    check_scripts: tuple[CheckScript, ...] = ()
    """The recipe's, so that a later `verify` needs no recipe."""
    key: str
    request_key: str
    inputs: dict[str, Any]
    build_requirements: Pinned
    created: str
    hipbuild: str


def manifest_for(wheel: Packaged, plan: Plan, requirements: Pinned, needs: Needs) -> Manifest:
    """Without its checks, which are still to end."""
    targets = tuple(map(str, plan.targets)) if plan.rocm else ()
    torch_hip = plan.values["runtime-hip"] if reads_torch(plan.recipe.templates()) else None
    return Manifest(
        file=wheel.path.name,
        sha256=files.sha256_of(wheel.path),
        size=wheel.path.stat().st_size,
        name=wheel.name,
        version=wheel.version,
        tag=wheel.tag,
        requires_python=wheel.requires_python,
        recipe=plan.recipe.name,
        rocm=plan.rocm,
        targets=targets,
        variant=Variant(
            options=dict(plan.options),
            source=plan.source.origin,
            targets=targets,
            torch=plan.torch.version if plan.torch else torch_hip,
        ),
        needs=needs,
        checks=(),
        check_scripts=plan.scripts,
        key=plan.key(requirements.pins),
        request_key=plan.request_key,
        inputs=plan.inputs,
        build_requirements=requirements,
        created=now(),
        hipbuild=__version__,
    )
