"""What an artifact says of its own making. It holds nothing that the build key does not."""

from pathlib import Path
from typing import Literal

import msgspec

from hipbuild.base.records import digest_of, encode_record
from hipbuild.package.sbom import describe_as_sbom
from hipbuild.plan.inputs import Inputs
from hipbuild.plan.model import Plan
from hipbuild.plan.pinned import Pinned

PROVENANCE_FILE = "hipbuild.json"
_SBOM_FILE = "sboms/hipbuild.cdx.json"


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    recipe: str
    rocm: str | None
    key: str
    request_key: str
    inputs: Inputs
    build_requirements: Pinned

    @property
    def is_consistent(self) -> bool:
        return digest_of(self.inputs) == self.request_key


def provenance_of(plan: Plan, pinned: Pinned) -> Provenance:
    return Provenance(
        recipe=plan.recipe.name,
        rocm=plan.rocm,
        key=plan.key(pinned),
        request_key=plan.request_key,
        inputs=plan.inputs,
        build_requirements=pinned.redacted(),
    )


def embed_provenance(
    folder: Path, plan: Plan, pinned: Pinned, *, name: str, version: str, libraries: set[str]
) -> None:
    """`libraries` are those that the artifact loads, and does not hold."""
    sbom = describe_as_sbom(plan, pinned, name=name, version=version, libraries=libraries)
    (folder / _SBOM_FILE).parent.mkdir(parents=True, exist_ok=True)
    (folder / _SBOM_FILE).write_bytes(encode_record(sbom))
    (folder / PROVENANCE_FILE).write_bytes(encode_record(provenance_of(plan, pinned)))
