"""The manifest of a stored artifact: its identity, its build inputs and its check results."""

import hashlib
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from hipbuild.base import files
from hipbuild.base.records import digest_of, now
from hipbuild.base.redaction import redact
from hipbuild.checks.result import Check
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.recipe.model import Kind, OptionValue, Verify
from hipbuild.recipe.scripts import CheckScript
from hipbuild.version import __version__
from hipbuild.wheelhouse.inputs import Inputs, Provenance
from hipbuild.wheelhouse.pinned import Pinned

# These fields are validated because they become paths and links, and may come from other machines.
FileName = Annotated[str, msgspec.Meta(pattern=r"^\w[^/\\\x00]*\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
_TargetId = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9-]*(:[a-z]+[+-])*\Z")]
_TAG = re.compile(r"\w[\w.]*-\w[\w.]*-\w[\w.]*")
_TORCH_PIN = re.compile(r"torch==(\d+\.\d+)\.\*")
_FIRST_WITH_TORCH_INDEX = 6  # The packaging revision that introduced per-torch indexes.
_MAX_METADATA_BYTES = 16 << 20


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    """The configuration of a build: its options, source location, GPU targets and torch.

    Builds with different configurations are alternatives, not updates of each other.
    """

    options: dict[str, OptionValue]
    source: str
    targets: tuple[_TargetId, ...]
    torch: str | None
    """The torch version built against, or torch's HIP version if the recipe uses only that."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The immutable JSON record of a stored artifact. Decoding fails if a field is invalid."""

    schema: Literal[1] = 1
    file: FileName
    sha256: Sha256
    size: int
    name: str
    version: str
    tag: str
    requires_python: str | None
    requires: tuple[str, ...] = ()
    metadata_sha256: str | None = None
    kind: Kind = "wheel"
    recipe: str | None = None
    """The recipe's name. None for a third-party wheel, which also has no build key or inputs."""
    patches: tuple[str, ...] = ()
    rocm: str | None = None
    """The ROCm release built for. None for a wheel without GPU code, which works with any."""
    targets: tuple[_TargetId, ...]
    variant: Variant
    needs: Needs
    checks: tuple[Check, ...] = ()
    context: str | None = None
    """A hash of everything that the results in `checks` depended on."""
    check_scripts: tuple[CheckScript, ...] = ()
    """The recipe's check scripts, stored so that `verify` can run without the recipe."""
    checked_torch: str | None = None
    key: str | None = None
    request_key: str | None = None
    inputs: Inputs = Inputs()
    build_requirements: Pinned = Pinned()
    had_network: bool | None = None
    """Whether the build steps had network access."""
    vouched: dict[str, str] = {}
    """The source files that the recipe exempts from the wavefront size check, with the reasons."""
    warnings: tuple[str, ...] = ()
    """Warnings about the source, which are repeated whenever the artifact is reused."""
    created: str
    hipbuild: str

    def __post_init__(self) -> None:
        hip = self.inputs.hip
        if bool(self.recipe) != bool(self.inputs.recipe) or (self.recipe and self.rocm and not hip):
            raise ValueError("`inputs` is invalid")
        versions = (self.version, self.rocm, hip, self.needs.glibc, self.needs.glibcxx)
        check_fields(self.file, self.name, self.tag, self.kind, versions)

    @property
    def code_digest(self) -> str | None:
        """A hash of the source, recipe and options, excluding target and machine inputs."""
        inputs = self.inputs
        source = (inputs.source, inputs.subdirectory, inputs.fetched, inputs.patches)
        parts = (*source, inputs.recipe, inputs.options, inputs.environment)
        return digest_of([part or None for part in parts])[:16] if self.recipe else None

    @property
    def verify_table(self) -> Verify | None:
        """The recipe's `[verify]` table, or None for a third-party wheel."""
        return self.inputs.recipe.verify if self.inputs.recipe else None

    @property
    def pinned_torch(self) -> str | None:
        """The torch X.Y version that the wheel is pinned to, which is part of its index name."""
        pins = filter(None, map(_TORCH_PIN.fullmatch, self.requires))
        pin = next(pins, None) if self.needs.of("torch") else None
        # Wheels built by hipbuild 0.1.0 and third-party wheels stay in their original index.
        return pin[1] if pin and (self.inputs.packaging or 0) >= _FIRST_WITH_TORCH_INDEX else None


def is_project_name(name: str) -> bool:
    """Return whether `name` is a normalized project name that is safe as a directory name."""
    return bool(re.fullmatch(r"\w[\w-]*", name)) and canonicalize_name(name) == name


def project_of(file: str) -> str:
    """Return the normalized project name from an artifact's file name."""
    return canonicalize_name(file.partition("-")[0])


def check_fields(
    file: str, name: str, tag: str, kind: Kind, versions: Sequence[str | None]
) -> None:
    """Raise ValueError if a record's name, tag or `versions` are malformed.

    The name and tag must also agree with the file name `file`. When this is called from a Struct's
    `__post_init__`, msgspec turns the error into a validation error.
    """
    if not is_project_name(name) or name != project_of(file):
        raise ValueError("`name` is invalid")
    is_wheel = kind == "wheel"
    suffix = f"-{tag}.whl" if is_wheel else f"-{tag}.tar.zst"
    if not file.endswith(suffix) or (is_wheel and not _TAG.fullmatch(tag)):
        raise ValueError("`tag` is invalid")
    for version in versions:
        if version is not None:
            Version(version)


@dataclass(frozen=True, kw_only=True)
class Packaged:
    """A wheel or an archive, with the components of its file name."""

    path: Path
    name: str
    version: str
    tag: str


def manifest_of_file(
    file: Packaged, variant: Variant, needs: Needs, provenance: Provenance | None
) -> Manifest:
    """Create an artifact's manifest from its contents and its embedded build record, if any."""
    from email.parser import BytesHeaderParser  # noqa: PLC0415 (slow, and rarely needed)

    metadata = core_metadata(file.path)
    headers = BytesHeaderParser().parsebytes(metadata or b"")
    origin = msgspec.structs.asdict(provenance) if provenance else {}
    origin.pop("schema", None)  # The manifest has its own schema number.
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


def core_metadata(artifact: Path) -> bytes | None:
    """Return a wheel's METADATA file (for PEP 658), or None if it is missing or too large."""
    if artifact.suffix != ".whl":
        return None
    with zipfile.ZipFile(artifact) as wheel:
        for member in wheel.infolist():
            directory, _, name = member.filename.partition("/")
            if directory.endswith(".dist-info") and name == "METADATA":
                return wheel.read(member) if member.file_size <= _MAX_METADATA_BYTES else None
    return None
