"""A build as a CycloneDX 1.6 bill of materials. It has no time, so that the bytes repeat."""

import base64
import re
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from hipbuild.base.redaction import redact
from hipbuild.plan.model import Plan
from hipbuild.plan.pinned import Pinned
from hipbuild.source.patch import LoadedPatch

Entry = dict[str, Any]


def describe_as_sbom(
    plan: Plan, pinned: Pinned, *, name: str, version: str, libraries: set[str]
) -> Entry:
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


def _pedigree(plan: Plan, name: str, version: str) -> Entry:
    identity = str(plan.source.identity)
    kind, _, digest = identity.partition(":")
    upstream: Entry = {"type": "library", "name": name, "version": version}
    upstream["properties"] = [{"name": "hipbuild:source", "value": identity}]
    if kind == "sha256":
        upstream["hashes"] = [{"alg": "SHA-256", "content": digest}]
    return {
        "ancestors": [upstream],
        "commits": [{"uid": digest}] if kind == "git" else [],
        "patches": [{"type": "unofficial", "diff": {"text": _text(p)}} for p in plan.patches],
    }


def _text(patch: LoadedPatch) -> Entry:
    """Return a patch's text, less the credentials and queries of the URLs in it."""
    content = redact(patch.content.decode(errors="surrogateescape")).encode(
        errors="surrogateescape"
    )
    try:
        return {"contentType": "text/x-diff", "content": content.decode()}
    except UnicodeDecodeError:
        encoded = base64.b64encode(content).decode()
        return {"contentType": "text/x-diff", "encoding": "base64", "content": encoded}


def _tools(plan: Plan) -> Iterator[Entry]:
    yield {"type": "application", "name": "hipbuild"}
    if toolchain := plan.inputs.toolchain:
        yield {"type": "framework", "name": "ROCm", "version": toolchain["rocm"]}
        yield {"type": "framework", "name": "HIP", "version": toolchain["hip"]}
    if plan.machine.host:
        yield {
            "type": "application",
            "name": "C++ compiler",
            "version": plan.machine.host.compiler_version,
        }


def _build_requirements(pinned: Pinned) -> Iterator[Entry]:
    """`excluded` is CycloneDX's word for what is not needed at run time."""
    found = (re.match(r"([\w.-]+)(?:==([^\s;]+))?", pin) for pin in pinned.pins)
    for name, version in dict.fromkeys(match.groups() for match in found if match):
        pin = {"version": version, "purl": _purl("pypi", name, version)} if version else {}
        yield {"type": "library", "name": name, **pin, "scope": "excluded"}
