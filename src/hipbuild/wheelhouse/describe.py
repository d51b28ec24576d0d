"""Make the manifest of a file."""

import hashlib
from email.parser import BytesHeaderParser

import msgspec

from hipbuild.base import files
from hipbuild.base.records import now
from hipbuild.base.redaction import redact
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.version import __version__
from hipbuild.wheelhouse.manifest import Manifest, Variant
from hipbuild.wheelhouse.packaged import Packaged
from hipbuild.wheelhouse.provenance import Provenance
from hipbuild.wheelhouse.store import core_metadata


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
