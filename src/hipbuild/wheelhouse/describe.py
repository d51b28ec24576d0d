"""Make the manifest of a file."""

import hashlib
from email.parser import BytesHeaderParser

import msgspec

from hipbuild.base import files
from hipbuild.base.records import now
from hipbuild.base.redaction import redact
from hipbuild.binaries.needs import Needs
from hipbuild.package.packaged import Packaged
from hipbuild.package.provenance import Provenance, provenance_of
from hipbuild.plan.model import Plan
from hipbuild.plan.pinned import Pinned
from hipbuild.recipe.placeholders import reads_torch
from hipbuild.version import __version__
from hipbuild.wheelhouse.manifest import Manifest, Variant
from hipbuild.wheelhouse.store import core_metadata


def manifest_for(made: Packaged, plan: Plan, requirements: Pinned, needs: Needs) -> Manifest:
    """Return the manifest of what a build made, without its checks, which are still to end."""
    torch_hip = plan.values["runtime-hip"] if reads_torch(plan.recipe.templates()) else None
    variant = Variant(
        options=plan.inputs.options or {},
        source=plan.source.origin,
        targets=tuple(map(str, plan.targets)) if plan.rocm else (),
        torch=plan.torch.version if plan.torch else torch_hip,
    )
    return msgspec.structs.replace(
        manifest_of_file(made, variant, needs, provenance_of(plan, requirements)),
        patches=tuple(patch.path.name for patch in plan.patches),
        check_scripts=plan.scripts,
        checked_torch=plan.machine.python.torch.version if plan.machine.python.torch else None,
    )


def manifest_of_file(
    file: Packaged, variant: Variant, needs: Needs, provenance: Provenance | None
) -> Manifest:
    """Return the manifest of any file, from its content and its provenance."""
    metadata = core_metadata(file.path)
    headers = BytesHeaderParser().parsebytes(metadata or b"")
    origin = msgspec.structs.asdict(provenance) if provenance else {}
    origin.pop("schema", None)  # A manifest has a number of its own.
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
        **origin,
    )
