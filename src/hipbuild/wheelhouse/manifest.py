"""The manifest: what a published file is, what made it, and what was found in it."""

from typing import Any

import msgspec

from hipbuild import files
from hipbuild.binaries import Needs
from hipbuild.builder import Packaged, Pinned, Plan
from hipbuild.checks import Check
from hipbuild.documents import now
from hipbuild.recipe import CheckScript, Kind, OptionValue, Verify, reads_torch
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
    kind: Kind = "wheel"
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
    checked_torch: str | None = None
    key: str
    request_key: str
    inputs: dict[str, Any]
    build_requirements: Pinned
    created: str
    hipbuild: str

    @property
    def promises(self) -> Verify:
        return msgspec.convert(self.inputs["recipe"]["verify"], Verify)


def manifest_for(made: Packaged, plan: Plan, requirements: Pinned, needs: Needs) -> Manifest:
    """Without its checks, which are still to end."""
    targets = tuple(map(str, plan.targets)) if plan.rocm else ()
    torch_hip = plan.values["runtime-hip"] if reads_torch(plan.recipe.templates()) else None
    return Manifest(
        file=made.path.name,
        sha256=files.sha256_of(made.path),
        size=made.path.stat().st_size,
        name=made.name,
        version=made.version,
        tag=made.tag,
        requires_python=made.requires_python,
        kind=plan.recipe.kind,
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
        checked_torch=plan.interpreter.torch.version if plan.interpreter.torch else None,
        key=plan.key(requirements.pins),
        request_key=plan.request_key,
        inputs=plan.inputs,
        build_requirements=requirements,
        created=now(),
        hipbuild=__version__,
    )
