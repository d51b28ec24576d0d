"""What an artifact says of its making, and what it must not say."""

import json
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from support.command import commit_all
from support.wheels import make_wheel, manifest, member, unpacked

from hipbuild.redaction import redactor_for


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


def test_so_has_an_archive(hipbuild, plain, tmp_path):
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


def test_no_credential_is_published_or_logged(hipbuild, plain, index, server, cache, monkeypatch):
    make_wheel(index, "helper", "2.0", {})
    server.credentials = "me:hunter-1"
    private = server.url.replace("//", "//me:hunter-1@")
    monkeypatch.setenv("PIP_INDEX_URL", f"{private}/simple")
    monkeypatch.setenv("HF_TOKEN", "hunter-2")
    monkeypatch.setenv("MIRROR", "https://me:hunter-3@example.org/")
    monkeypatch.setenv("HIPBUILD_PASS_ENV", "HF_TOKEN MIRROR")
    Path("check.py").write_text("import os\nprint('with', os.environ['HF_TOKEN'])")

    helper = f"{private}/simple/helper/helper-2.0-py3-none-any.whl"

    def recipe(script):
        return plain.recipe(
            '[options.url]\ndefault = ""\n'
            '[[check]]\nname = "own"\nscript = "check.py"\nruns = "once"\n'
            f'[wheel]\nrequires = ["helper @ {helper}"]\n'
            'exclude = ["tiny/environment.json"]\nenv.A = "{option.url}"\n'
            f'env.B = "https://example.org/x?token=hunter-4"\nenv.TINY_SCRIPT = "{script}"'
        )

    option = "-ourl=https://me:hunter-5@example.org/"
    hipbuild.wheel_fails(4, recipe("echo error: $HF_TOKEN $MIRROR $A $B; false"), option)
    shown = hipbuild.last.out + hipbuild.last.err
    assert "error: *** https://example.org/ " in shown
    artifact = hipbuild.wheel(recipe("env"), option)
    assert "with ***" in str(manifest(artifact)["checks"])
    texts = [member(artifact, name) for name in ("hipbuild.json", "cdx.json")] + [shown.encode()]
    kept = [*Path("wheels").rglob("*"), *cache.glob("logs/*")]
    assert not [t for t in texts + [p.read_bytes() for p in kept if p.is_file()] if b"hunter" in t]
    monkeypatch.setenv("HF_TOKEN", "renewed")
    assert hipbuild.wheel(recipe("env"), option.replace("hunter-5", "renewed"))["cached"]
    assert not hipbuild.wheel(recipe("env"), f"{option}?version=2")["cached"]


def test_only_what_looks_like_a_secret_is_hidden():
    variables = {"SSH_AUTH_SOCK": "/run/agent", "GIT_AUTHOR_NAME": "Tester", "USE_TOKEN": "1"}
    variables |= {"AWS_SECRET_ACCESS_KEY": "abcdef", "PROXY": "http://me:p%40ssword@proxy"}
    text = "/run/agent Tester 1 abcdef p@ssword"
    assert redactor_for(variables)(text) == "/run/agent Tester 1 *** ***"
