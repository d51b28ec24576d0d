"""Make the manifest of a file."""

import hashlib
import zipfile
from email.parser import BytesHeaderParser
from pathlib import Path

import msgspec

from hipbuild import files
from hipbuild.binaries import Needs
from hipbuild.builder import Packaged, Pinned, Plan, Provenance, provenance_of
from hipbuild.documents import now
from hipbuild.recipe import reads_torch
from hipbuild.redaction import redact
from hipbuild.version import __version__
from hipbuild.wheelhouse.manifest import Manifest, Variant

_LARGEST_METADATA = 16 << 20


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
