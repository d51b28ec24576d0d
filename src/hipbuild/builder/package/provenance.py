"""Write the provenance record and the SBOM that are embedded in an artifact.

Both contain only information that the build key covers, so the artifact stays reproducible.
"""

import base64
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hipbuild.base.records import encode_record
from hipbuild.base.redaction import redact
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.source.patch import LoadedPatch
from hipbuild.wheelhouse.inputs import PROVENANCE_FILE, Provenance
from hipbuild.wheelhouse.pinned import Pinned

_SBOM_FILE = "sboms/hipbuild.cdx.json"
_JsonObject = dict[str, Any]


def provenance_of(plan: Plan, pinned: Pinned) -> Provenance:
    """Return the provenance of the artifact that `plan` builds with these build requirements."""
    return Provenance(
        recipe=plan.recipe.name,
        rocm=plan.rocm,
        key=plan.key(pinned),
        request_key=plan.request_key,
        inputs=plan.inputs,
        build_requirements=pinned.redacted(),
    )


def embed_provenance(
    directory: Path, plan: Plan, pinned: Pinned, *, name: str, version: str, libraries: set[str]
) -> None:
    """Write the provenance and the SBOM. `libraries` are the artifact's external libraries."""
    sbom = _describe_as_sbom(plan, pinned, name=name, version=version, libraries=libraries)
    (directory / _SBOM_FILE).parent.mkdir(parents=True, exist_ok=True)
    (directory / _SBOM_FILE).write_bytes(encode_record(sbom))
    (directory / PROVENANCE_FILE).write_bytes(encode_record(provenance_of(plan, pinned)))


def _describe_as_sbom(
    plan: Plan, pinned: Pinned, *, name: str, version: str, libraries: set[str]
) -> _JsonObject:
    """Return a CycloneDX 1.6 bill of materials. It has no timestamp, to be reproducible."""
    key, is_wheel = plan.key(pinned), plan.recipe.kind == "wheel"
    purl = _purl("pypi" if is_wheel else "generic", name, version)
    properties = [("hipbuild:recipe", plan.recipe.name), ("hipbuild:key", key)]
    properties += (("hipbuild:target", target) for target in plan.inputs.targets or ())
    artifact = {
        "type": "library" if is_wheel else "application",
        "bom-ref": purl,
        "name": name,
        "version": version,
        "purl": purl,
        "pedigree": _pedigree(plan, name, version.partition("+")[0]),
        "properties": [{"name": title, "value": value} for title, value in properties],
    }
    loaded = [
        {"type": "library", "bom-ref": f"so:{soname}", "name": soname, "scope": "required"}
        for soname in sorted(libraries)
    ]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"{purl}#{key}").urn,
        "version": 1,
        "metadata": {"component": artifact, "tools": {"components": list(_tools(plan))}},
        "components": [*loaded, *_build_requirements(pinned.redacted())],
        "dependencies": [{"ref": purl, "dependsOn": [entry["bom-ref"] for entry in loaded]}],
    }


def _purl(kind: str, name: str, version: str) -> str:
    return f"pkg:{kind}/{quote(name)}@{quote(version)}"


def _pedigree(plan: Plan, name: str, version: str) -> _JsonObject:
    identity = str(plan.source.identity)
    kind, _, digest = identity.partition(":")
    upstream: _JsonObject = {"type": "library", "name": name, "version": version}
    upstream["properties"] = [{"name": "hipbuild:source", "value": identity}]
    if kind == "sha256":
        upstream["hashes"] = [{"alg": "SHA-256", "content": digest}]
    return {
        "ancestors": [upstream],
        "commits": [{"uid": digest}] if kind == "git" else [],
        "patches": [
            {"type": "unofficial", "diff": {"text": _patch_attachment(p)}} for p in plan.patches
        ],
    }


def _patch_attachment(patch: LoadedPatch) -> _JsonObject:
    """Return a patch's text, with credentials and queries removed from its URLs."""
    text = patch.content.decode(errors="surrogateescape")
    content = redact(text).encode(errors="surrogateescape")
    try:
        return {"contentType": "text/x-diff", "content": content.decode()}
    except UnicodeDecodeError:
        encoded = base64.b64encode(content).decode()
        return {"contentType": "text/x-diff", "encoding": "base64", "content": encoded}


def _tools(plan: Plan) -> Iterator[_JsonObject]:
    yield {"type": "application", "name": "hipbuild"}
    if toolchain := plan.inputs.toolchain:
        yield {"type": "framework", "name": "ROCm", "version": toolchain["rocm"]}
        yield {"type": "framework", "name": "HIP", "version": toolchain["hip"]}
    if plan.machine.host:
        version = plan.machine.host.compiler_version
        yield {"type": "application", "name": "C++ compiler", "version": version}


def _build_requirements(pinned: Pinned) -> Iterator[_JsonObject]:
    # `excluded` is CycloneDX's scope for components that are not needed at run time.
    found = (re.match(r"([\w.-]+)(?:==([^\s;]+))?", pin) for pin in pinned.pins)
    for name, version in dict.fromkeys(match.groups() for match in found if match):
        pin = {"version": version, "purl": _purl("pypi", name, version)} if version else {}
        yield {"type": "library", "name": name, **pin, "scope": "excluded"}
