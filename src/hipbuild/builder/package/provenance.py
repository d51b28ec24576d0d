"""What an artifact says of its own making. It holds nothing that the build key does not."""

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
_Entry = dict[str, Any]


def provenance_of(plan: Plan, pinned: Pinned) -> Provenance:
    """Return the provenance of what `plan` builds with these build requirements."""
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
    """Write the provenance and the SBOM. The artifact loads `libraries`, and does not hold them."""
    sbom = _describe_as_sbom(plan, pinned, name=name, version=version, libraries=libraries)
    (folder / _SBOM_FILE).parent.mkdir(parents=True, exist_ok=True)
    (folder / _SBOM_FILE).write_bytes(encode_record(sbom))
    (folder / PROVENANCE_FILE).write_bytes(encode_record(provenance_of(plan, pinned)))


def _describe_as_sbom(
    plan: Plan, pinned: Pinned, *, name: str, version: str, libraries: set[str]
) -> _Entry:
    """Return a CycloneDX 1.6 bill of materials. It has no time, so that the bytes repeat."""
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


def _pedigree(plan: Plan, name: str, version: str) -> _Entry:
    identity = str(plan.source.identity)
    kind, _, digest = identity.partition(":")
    upstream: _Entry = {"type": "library", "name": name, "version": version}
    upstream["properties"] = [{"name": "hipbuild:source", "value": identity}]
    if kind == "sha256":
        upstream["hashes"] = [{"alg": "SHA-256", "content": digest}]
    return {
        "ancestors": [upstream],
        "commits": [{"uid": digest}] if kind == "git" else [],
        "patches": [{"type": "unofficial", "diff": {"text": _text(p)}} for p in plan.patches],
    }


def _text(patch: LoadedPatch) -> _Entry:
    """Return a patch's text, less the credentials and queries of the URLs in it."""
    text = patch.content.decode(errors="surrogateescape")
    content = redact(text).encode(errors="surrogateescape")
    try:
        return {"contentType": "text/x-diff", "content": content.decode()}
    except UnicodeDecodeError:
        encoded = base64.b64encode(content).decode()
        return {"contentType": "text/x-diff", "encoding": "base64", "content": encoded}


def _tools(plan: Plan) -> Iterator[_Entry]:
    yield {"type": "application", "name": "hipbuild"}
    if toolchain := plan.inputs.toolchain:
        yield {"type": "framework", "name": "ROCm", "version": toolchain["rocm"]}
        yield {"type": "framework", "name": "HIP", "version": toolchain["hip"]}
    if plan.machine.host:
        version = plan.machine.host.compiler_version
        yield {"type": "application", "name": "C++ compiler", "version": version}


def _build_requirements(pinned: Pinned) -> Iterator[_Entry]:
    # `excluded` is CycloneDX's word for what is not needed at run time.
    found = (re.match(r"([\w.-]+)(?:==([^\s;]+))?", pin) for pin in pinned.pins)
    for name, version in dict.fromkeys(match.groups() for match in found if match):
        pin = {"version": version, "purl": _purl("pypi", name, version)} if version else {}
        yield {"type": "library", "name": name, **pin, "scope": "excluded"}
