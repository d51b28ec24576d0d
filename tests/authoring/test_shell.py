"""`hipbuild shell`."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.wheels import greeting, member, members

pytestmark = pytest.mark.usefixtures("cache")

FAILS_UNTIL_MENDED = """[wheel]
env.FOR = "{targets}"
env.TINY_SCRIPT = "date > made.txt; grep -q mended tiny/__init__.py"
"""
EDITS = r"""
sed -i s/hello/mended/ tiny/__init__.py
printf 'no newline\r\nat the end' > 'tiny/é new.txt'
printf '\0binary' > tiny/object.bin
rm cpu.cpp
"""


@pytest.fixture
def failed(hipbuild, plain):
    recipe = plain.recipe(FAILS_UNTIL_MENDED)
    hipbuild.wheel_fails(4, recipe)
    assert "hipbuild shell tiny" in hipbuild.last.err
    return recipe


def test_edits_become_a_patch_that_mends_the_build(hipbuild, plain, failed):
    assert hipbuild.fails(2, "shell", failed, "--save-patch=fix.patch")["code"] == "no-edits"
    assert hipbuild("shell", failed, "--", "rebuild").status == 1
    assert hipbuild("shell", failed, "--", "sh", "-ec", f"{EDITS}rebuild").status == 0
    ran = hipbuild("shell", failed, "--save-patch", "my patches/fix.patch")
    assert ran.out.startswith(
        "# my patches/fix.patch changes cpu.cpp, tiny/__init__.py, tiny/é new.txt."
    )
    assert hipbuild.fails(2, "shell", failed, "--save-patch", failed)["code"] == "name-clash"

    with failed.open("a") as file:
        file.write(ran.out)
    artifact = hipbuild.wheel(failed)
    assert (greeting(artifact), member(artifact, "é new.txt")) == (
        "mended",
        b"no newline\r\nat the end",
    )
    assert "tiny/object.bin" not in members(artifact)
    assert "hello" in (plain.folder / "tiny/__init__.py").read_text()


def test_in_a_terminal_it_has_the_builds_environment_and_survives_ctrl_c(
    hipbuild, failed, monkeypatch
):
    hipbuild.wheel_fails(4, failed, arch="gfx942")
    monkeypatch.setenv("SHELL", "/bin/sh")
    monkeypatch.setenv("STRAY", "stray")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "hipbuild", "shell", failed, "--arch=MI210"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as child:
        os.write(ours, b'kill -INT $PPID; echo "$FOR ${STRAY-unset}" * > ../../seen; exit 7\n')
    os.close(ours)
    os.close(theirs)
    assert child.returncode == 7
    seen = Path(os.environ["HIPBUILD_CACHE_DIR"], "builds/seen").read_text()
    assert seen.startswith("gfx90a unset CMakeLists.txt")


def test_building_again_loses_no_edit(hipbuild, failed):
    tree = Path(hipbuild("shell", "--json", failed, "--", "true").json["path"])
    (tree / "tiny/__init__.py").write_text("an hour's work\n")
    hipbuild.wheel_fails(4, failed)
    saved = re.search(r"your edits to the failed one are saved in (.*)", hipbuild.last.err)[1]
    assert "+an hour's work" in Path(saved).read_text()


def test_a_patch_that_does_not_apply_can_be_made_again(hipbuild, plain):
    assert hipbuild.fails(2, "shell", plain.recipe())["code"] == "no-failed-build"
    plain.greet("upstream")
    hipbuild.wheel_fails(4, recipe := plain.recipe(plain.patch("hi")))
    assert (
        hipbuild(
            "shell",
            recipe,
            "--save-patch=new.patch",
            "--",
            "sed",
            "-i",
            "s/upstream/hi/",
            "tiny/__init__.py",
        ).status
        == 0
    )
    Path("new.patch").replace("fix.patch")
    assert greeting(hipbuild.wheel(recipe)) == "hi"
