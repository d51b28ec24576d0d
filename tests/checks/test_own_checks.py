"""A recipe's own check withdraws a build only if it reports a wrong answer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import REPOSITORY
from support.gpus import check_named, statuses

from hipbuild.checks.process_result import CheckProcessResult
from hipbuild.checks.scripts import judge_own_check
from hipbuild.recipe.scripts import CheckScript
from hipbuild.rocm.toolchain.host import find_host

OWN_CHECK = '[[check]]\nname = "own"\nscript = "own.py"\nruns = "per-target"\n'
RUN_CHECK = REPOSITORY / "src/hipbuild/checks/remote/run_check.py"
LIBRARY = """\
import sys
def assert_close(): raise AssertionError("not close")
def start(): raise AssertionError("Torch not compiled with CUDA enabled")
def abort(): sys.exit(1)
"""
# How Triton finds a C compiler.
NEEDS_A_COMPILER = """\
import os, shutil, subprocess
cc = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
if cc is None:
    raise RuntimeError("Failed to find C compiler.")
subprocess.check_call([cc, "--version"])
"""


@pytest.fixture
def build(hipbuild, plain):
    def run(script):
        Path("own.py").write_text(script)
        return hipbuild.wheel(plain.recipe(OWN_CHECK, device_code='"jit"'))

    return run


@pytest.mark.parametrize(
    ("script", "is_wrong_answer"),
    [
        ("sys.exit(1)", True),
        ("sys.exit(True)", True),
        ("sys.exit(3)", True),
        ("sys.exit('41 is not 42')", True),
        ("exit(1)", True),
        ("def main(): raise SystemExit(1)\nmain()", True),
        ("assert 41 == 42", True),
        ("library.assert_close()", True),
        ("try: assert 41 == 42\nexcept AssertionError: sys.exit(1)", True),
        ("sys.exit(0)", False),
        ("sys.exit()", False),
        ("sys.exit(77)", False),
        ("sys.exit(-11)", False),
        ("sys.exit(139)", False),
        ("import nowhere", False),
        ("try: import nowhere\nexcept ImportError: sys.exit('install it')", False),
        ("library.start()", False),
        ("try: library.start()\nexcept AssertionError: sys.exit(1)", False),
        ("library.abort()", False),
        ("import ctypes\nctypes.CDLL(None).exit(1)", False),
        ("import os\nos.kill(os.getpid(), 11)", False),
        ("raise RuntimeError('HIP error')", False),
        ("open('/dev/full', 'wb', 0).write(b'x')", False),
        ("undefined_name", False),
        ("(", False),
    ],
)
def test_only_a_deliberate_failure_is_a_wrong_answer(tmp_path, script, is_wrong_answer):
    (tmp_path / "library.py").write_text(LIBRARY)
    (file := tmp_path / "check.py").write_text(f"import library, sys\n{script}")
    wrapped, direct = (
        subprocess.run([sys.executable, *first, file], capture_output=True, text=True, check=False)
        for first in ([RUN_CHECK], [])
    )
    ran = CheckProcessResult(wrapped.returncode, wrapped.stdout, wrapped.stderr, seconds=1)
    check = judge_own_check(CheckScript(name="own", runs="once"), ran)
    assert check.withdraws == is_wrong_answer
    assert "hipbuild-verdict" not in check.detail
    assert wrapped.returncode == direct.returncode


def test_an_inconclusive_failure_does_not_withdraw_a_live_build(hipbuild, build, monkeypatch):
    wheel = build("import os, sys, time\nexec(os.environ.get('ACT', ''))")["path"]

    def after(act):
        monkeypatch.setenv("ACT", act)
        message = hipbuild.fails(5, "verify", wheel, "--arch=gfx90a")["message"]
        return message, hipbuild.ok("index", "list")["artifacts"][0]["state"]

    for act, cause in {
        "import nowhere": "No module named 'nowhere'",
        "os.kill(os.getpid(), 11)": "crashed",
        "os.kill(os.getpid(), 9)": "killed externally",
    }.items():
        message, state = after(act)
        assert (cause in message, state) == (True, "current")
    monkeypatch.setenv("HIPBUILD_CHECK_TIMEOUT", "2")
    message, state = after("time.sleep(60)")
    assert ("increase the check-timeout setting" in message, state) == (True, "current")


def test_an_inconclusive_failure_holds_a_new_build_until_it_passes(
    hipbuild, plain, tmp_path, monkeypatch
):
    Path("own.py").write_text("import later")
    recipe = plain.recipe(OWN_CHECK, device_code='"jit"')
    assert hipbuild.wheel_fails(5, recipe)["code"] == "check-failed"
    assert hipbuild.ok("index", "list")["artifacts"][0]["state"] == "held"
    (tmp_path / "later.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    again = hipbuild.wheel(recipe)
    assert (again["cached"], statuses(again)["own"]) == (True, "passed")
    assert hipbuild.ok("index", "list")["artifacts"][0]["state"] == "current"


def test_cc_is_set_for_triton_if_only_a_versioned_compiler_exists(
    hipbuild, build, tmp_path, monkeypatch
):
    monkeypatch.delenv("CC", raising=False)
    artifact = build(NEEDS_A_COMPILER)
    compiler = shutil.which(find_host(None).cc)
    (programs := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(programs))
    assert "Failed to find C compiler" in hipbuild.fails(5, "verify", artifact["path"])["message"]
    (programs / "gcc-13").write_text(f'#!/bin/sh\nPATH={os.defpath} exec {compiler} "$@"\n')
    (programs / "gcc-13").chmod(0o755)
    assert statuses(hipbuild.ok("verify", artifact["path"])["artifacts"][0])["own"] == "passed"


def test_a_secret_is_redacted_before_the_detail_is_truncated(hipbuild, build, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2hunter2")
    artifact = build("import os\nprint('.' * 490, os.environ['HF_TOKEN'])")
    assert check_named(artifact, "own")["detail"].endswith(". ***")
    assert "hunter2" not in hipbuild("verify", artifact["path"]).out
