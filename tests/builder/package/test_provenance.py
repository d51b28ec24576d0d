"""The provenance and SBOM inside an artifact."""

import json
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from support.command import commit_all
from support.wheels import make_wheel, manifest, member, unpacked


def valid(text):
    validator = JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(text) is None
    assert validator.validate_str(text.replace('"type": "', '"type": "x', 1))
    return json.loads(text)


def test_a_wheel_has_its_provenance_and_an_sbom(hipbuild, hip_project, index):
    make_wheel(index, "helper", "2.0", {})
    hip_project.require("helper")
    commit = commit_all(hip_project.folder)
    tables = f'[wheel]\nenv.ARCHS = "{{targets}}"\n{hip_project.patch("patched")}'
    artifact = hipbuild.wheel(hip_project.recipe(tables, source='git = "tiny"'))

    provenance = json.loads(member(artifact, ".dist-info/hipbuild.json"))
    assert provenance.items() <= manifest(artifact).items()
    inputs = provenance["inputs"]
    assert (inputs["source"], inputs["toolchain"]["rocm"]) == (f"git:{commit}", "7.2.4")
    assert inputs["recipe"]["wheel"]["env"] == {"ARCHS": "{targets}"}
    assert manifest(artifact)["patches"] == ["fix.patch"]

    sbom = valid(member(artifact, ".dist-info/sboms/hipbuild.cdx.json").decode())
    subject = sbom["metadata"]["component"]
    assert subject["purl"] == f"pkg:pypi/tiny@{artifact['version'].replace('+', '%2B')}"
    assert subject["pedigree"]["commits"] == [{"uid": commit}]
    (patch,) = subject["pedigree"]["patches"]
    assert patch["diff"]["text"]["content"] == Path("fix.patch").read_text()
    scopes = {component["name"]: component["scope"] for component in sbom["components"]}
    assert (scopes["libamdhip64.so.7"], scopes["helper"]) == ("required", "excluded")
    assert ("ROCm", "7.2.4") in [
        (t["name"], t.get("version")) for t in sbom["metadata"]["tools"]["components"]
    ]


def test_an_archive_has_its_provenance_and_an_sbom(hipbuild, plain, tmp_path):
    _, digest = plain.sdist(Path())
    Path("p.toml").write_text(
        'schema = 1\nname = "p"\nkind = "binary"\nsource.path = "tiny-1.0.tar.gz"\n'
        'verify.device-code = "none"\nbinary.files.share = ["backend.py"]\n'
    )
    artifact = hipbuild.binary("p.toml")
    records = unpacked(artifact, tmp_path / "out") / "share/hipbuild/p"
    assert json.loads((records / "hipbuild.json").read_text())["key"] == manifest(artifact)["key"]
    subject = valid((records / "sboms/hipbuild.cdx.json").read_text())["metadata"]["component"]
    assert subject["pedigree"]["ancestors"][0]["hashes"] == [{"alg": "SHA-256", "content": digest}]
