"""The manifest: what a published file is, what made it, and what was found in it."""

import hashlib
import zipfile
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any

import msgspec

from hipbuild import files
from hipbuild.binaries import Needs
from hipbuild.builder import Packaged, Pinned, Plan, Provenance, provenance_of
from hipbuild.checks import Check
from hipbuild.documents import now
from hipbuild.recipe import CheckScript, Kind, OptionValue, Verify, reads_torch
from hipbuild.redaction import redact
from hipbuild.version import __version__

_LARGEST_METADATA = 16 << 20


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
    created: str
    hipbuild: str

    @property
    def promises(self) -> Verify | None:
        return msgspec.convert(self.inputs["recipe"]["verify"], Verify) if self.inputs else None


def manifest_for(made: Packaged, plan: Plan, requirements: Pinned, needs: Needs) -> Manifest:
    """Without its checks, which are still to end."""
    torch_hip = plan.values["runtime-hip"] if reads_torch(plan.recipe.templates()) else None
    variant = Variant(
        options=plan.inputs["options"],
        source=plan.source.origin,
        targets=tuple(map(str, plan.targets)) if plan.rocm else (),
        torch=plan.torch.version if plan.torch else torch_hip,
    )
    return msgspec.structs.replace(
        manifest_of_file(made, variant, needs, provenance_of(plan, requirements)),
        patches=tuple(patch.path.name for patch in plan.patches),
        check_scripts=plan.scripts,
        checked_torch=plan.interpreter.torch.version if plan.interpreter.torch else None,
    )


def manifest_of_file(
    file: Packaged, variant: Variant, needs: Needs, provenance: Provenance | None
) -> Manifest:
    metadata = core_metadata(file.path)
    headers = BytesHeaderParser().parsebytes(metadata or b"")
    return Manifest(
        file=file.path.name,
        sha256=files.sha256_of(file.path),
        size=file.path.stat().st_size,
        name=file.name,
        version=file.version,
        tag=file.tag,
        requires_python=str(headers.get("Requires-Python", "")).strip() or None,
        requires=tuple(redact(str(text)) for text in headers.get_all("Requires-Dist", ())),
        metadata_sha256=hashlib.sha256(metadata).hexdigest() if metadata else None,
        kind="wheel" if file.path.suffix == ".whl" else "binary",
        targets=variant.targets,
        variant=variant,
        needs=needs,
        created=now(),
        hipbuild=__version__,
        **(msgspec.structs.asdict(provenance) if provenance else {}),
    )


def core_metadata(artifact: Path) -> bytes | None:
    """A wheel's METADATA, with which an installer resolves without the wheel (PEP 658)."""
    if artifact.suffix != ".whl":
        return None
    with zipfile.ZipFile(artifact) as wheel:
        for member in wheel.infolist():
            folder, _, name = member.filename.partition("/")
            if folder.endswith(".dist-info") and name == "METADATA":
                return wheel.read(member) if member.file_size <= _LARGEST_METADATA else None
    return None
