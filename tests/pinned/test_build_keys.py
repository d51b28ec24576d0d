"""The same inputs keep their build key. A change that moves one must raise PACKAGING_REVISION.

What comes from the machine is replaced, so that the keys are the same everywhere. To renew
build_keys.json, delete it and run this.
"""

import hashlib
import json
import os
from pathlib import Path

import pytest
from support.wheels import make_wheel, manifest

GOLDEN = Path(__file__).with_name("build_keys.json")
OF_THE_MACHINE = ("tools", "host")
PROGRAM = """\
schema = 1
name = "My.Tool"
kind = "binary"
source.path = "tool"
requires = { hip = ">=6", gcc = 9 }
cmake.define = { TOOL_USE_HIP = true, TOOL_GPU_ARCHS = "{targets}" }
verify.device-code = ["*"]
"""
WHEEL = """\
[options]
level.default = 2
code = { default = "", secret = true }
[[override]]
when.option.level = 3
wheel.env = { LEVEL = "{option.level}", CODE = "{option.code}", URL = "https://example.org/a?b" }
wheel.exclude = ["tiny/environment.json"]
wheel.requires = ["helper"]
"""


def digest(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()


def check(name, artifact):
    record = manifest(artifact)
    inputs, requirements = record["inputs"], record["build_requirements"]
    pins = [" ".join([pin, *requirements["hashes"][pin]]) for pin in requirements["pins"]]
    assert record["request_key"] == digest(inputs)
    assert record["key"] == digest([record["request_key"], pins])
    assert artifact["version"].endswith(f".h{record['key'][:8]}")

    portable = inputs | {part: sorted(inputs[part]) for part in OF_THE_MACHINE}
    found = {"key": digest(portable), "inputs": portable}
    golden = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    if name not in golden:
        GOLDEN.write_text(json.dumps(golden | {name: found}, indent=2) + "\n")
        pytest.fail(f"{GOLDEN} has gained the key of {name}: review it, and commit it")
    assert found == golden[name]


def test_a_plain_wheel(hipbuild, plain):
    check("plain", hipbuild.wheel(plain.recipe()))


def test_a_wheel_with_options_a_patch_variables_and_requirements(
    hipbuild, plain, index, monkeypatch
):
    make_wheel(index, "helper", "1", {"helper.py": ""})
    Path("hipbuild.toml").write_text('pass-env = ["FLAVOUR"]\nsecret-env = ["LICENCE"]\n')
    monkeypatch.setenv("FLAVOUR", "mild")
    monkeypatch.setenv("LICENCE", "made-up-licence")
    recipe = plain.recipe(WHEEL + plain.patch("hi"))
    check("rich", hipbuild.wheel(recipe, "-olevel=3", "-ocode=made-up-code"))


def test_a_program_for_two_targets(hipbuild, tool):
    Path("tool.toml").write_text(PROGRAM)
    for path in Path().rglob("*"):  # Beside a Makefile, the order of their times is in the key.
        os.utime(path, (1, 1))
    check("program", hipbuild.binary("tool.toml", "--fat", arch="gfx90a gfx1100"))
