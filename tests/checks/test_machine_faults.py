"""A recipe's own check that the machine hinders is not-run, and withdraws nothing."""

import os
import shutil
from pathlib import Path

import pytest
from support.gpus import check_named, statuses

from hipbuild.toolchain.host import find_host

OWN_CHECK = '[[check]]\nname = "own"\nscript = "own.py"\nruns = "per-target"\n'
# A stand-in for triton/runtime/build.py, with its way of finding and calling a compiler.
TRITON_BUILD = """\
import os, shutil, subprocess

def _build(header):
    cc = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if cc is None:
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")
    with open("main.c", "w") as source:
        source.write(f"#include <{header}>\\n")
    subprocess.check_call([cc, "-fsyntax-only", "main.c"])
"""
USE_TRITON = "from triton.runtime.build import _build\n_build({!r})\n"


@pytest.fixture
def triton(tmp_path, monkeypatch):
    (folder := tmp_path / "site/triton/runtime").mkdir(parents=True)
    (folder / "build.py").write_text(TRITON_BUILD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.delenv("CC", raising=False)


@pytest.fixture
def build(hipbuild, plain):
    def run(script):
        Path("own.py").write_text(script)
        return hipbuild.wheel(plain.recipe(OWN_CHECK, device_code='"jit"'))

    return run


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize(
    ("script", "cure"),
    [
        (USE_TRITON.format("Python.h"), "python3-dev"),
        (f"import os\nos.environ['CC'] = 'gone'\n{USE_TRITON.format('stdio.h')}", "that works"),
        ("import os\nos.kill(os.getpid(), 9)", "ended from outside"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "make room"),
        ("raise SystemExit('HSA_NO_SCRATCH_RECLAIM=1 must be set')", "firmware"),
    ],
    ids=["no Python.h", "a broken CC", "killed", "a full disk", "RCCL"],
)
def test_a_fault_of_the_machine_names_its_cure(hipbuild, build, script, cure):
    check = check_named(build(script), "own")
    assert (check["status"], cure in check["detail"]) == ("not-run", True)
    assert hipbuild.ok("index", "list")["artifacts"][0]["state"] == "current"


def test_a_check_that_ran_out_of_time_is_tried_again(build, monkeypatch):
    script = "import os, time\ntime.sleep(int(os.environ.get('SLOW', 0)))"
    with monkeypatch.context() as slow:
        slow.setenv("SLOW", "60")
        slow.setenv("HIPBUILD_CHECK_TIMEOUT", "2")
        check = check_named(build(script), "own")
    assert (check["status"], "raise the setting check-timeout" in check["detail"]) == (
        "not-run",
        True,
    )
    again = build(script)
    assert (again["cached"], statuses(again)["own"]) == (True, "passed")


@pytest.mark.usefixtures("triton")
def test_triton_is_given_a_compiler_of_another_name(hipbuild, build, tmp_path, monkeypatch):
    artifact = build(USE_TRITON.format("stdio.h"))
    compiler = shutil.which(find_host(None).cc)
    (programs := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(programs))

    def verified():
        return check_named(hipbuild.ok("verify", artifact["path"])["artifacts"][0], "own")

    assert verified()["detail"].endswith("install gcc there, or set CC")
    (programs / "gcc-13").write_text(f'#!/bin/sh\nPATH={os.defpath} exec {compiler} "$@"\n')
    (programs / "gcc-13").chmod(0o755)
    assert verified()["status"] == "passed"


def test_no_part_of_a_secret_is_in_a_result(hipbuild, build, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2hunter2")
    artifact = build("import os\nprint('.' * 490, os.environ['HF_TOKEN'])")
    assert check_named(artifact, "own")["detail"].endswith(". ***")
    assert "hunter2" not in hipbuild("verify", artifact["path"]).out
