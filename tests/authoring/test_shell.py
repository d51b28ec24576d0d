"""`hipbuild shell`."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import call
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
    assert "hipbuild shell tiny --arch gfx90a\n" in hipbuild.last.err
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
    (tree / "made.txt").write_text("a try\n")
    (tree / "tiny/data").write_bytes(b"\0mine")
    hipbuild.wheel_fails(4, failed)
    generated = re.search(r"generated files are saved in (.*)", hipbuild.last.err)[1]
    assert "+a try" in Path(generated).read_text()
    others = re.search(r"look for them in (.*)", hipbuild.last.err)[1]
    assert Path(others, "tiny/data").read_bytes() == b"\0mine"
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


def tree_of(hipbuild, *arguments):
    return Path(hipbuild("shell", "--json", *arguments, "--", "true").json["path"])


def test_an_edit_made_while_rebuild_runs_stays_an_edit(hipbuild, plain):
    recipe = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "sh ../meanwhile; false"')
    hipbuild.wheel_fails(4, recipe)
    meanwhile = "sed -i s/hello/mended/ tiny/__init__.py; date > output.txt"
    (tree_of(hipbuild, recipe).parent / "meanwhile").write_text(meanwhile)
    hipbuild("shell", recipe, "--", "rebuild")
    assert hipbuild.ok("shell", recipe, "--save-patch=p")["files"] == ["tiny/__init__.py"]


UNUSUAL_EDITS = r"""
sed -i s/hello/mended/ tiny/__init__.py
echo mine > made.txt
chmod +x 'a script'
touch 'é empty'
rm hollow
echo true > new.sh; chmod +x new.sh
ln -s tiny link
ln -sfn backend.py old-link
printf '\0two' > data
"""


def test_a_patch_holds_modes_and_links_and_names_what_it_cannot(hipbuild, plain):
    prepare = r"echo true > 'a script'; touch hollow; ln -s tiny old-link; printf '\0' > data"
    call("sh", "-ec", prepare, cwd=plain.folder)
    script = "date > made.txt; ./a?script && ./new.sh && test -f *empty -a -L link -a ! -e hollow"
    recipe = plain.recipe(f'[wheel]\nenv.TINY_SCRIPT = "{script}"')
    hipbuild.wheel_fails(4, recipe)
    ran = hipbuild("shell", recipe, "--save-patch=fix.patch", "--", "sh", "-ec", UNUSUAL_EDITS)
    assert re.findall("left out: (.*)", ran.err) == [
        "made.txt is generated by the build; edit its source",
        "data is binary or too large",
        "old-link is or was a link, and only a new link can be saved",
    ]
    with recipe.open("a") as file:
        file.write(ran.out)
    assert greeting(hipbuild.wheel(recipe)) == "mended"


def test_which_tree_is_opened(hipbuild, plain, failed):
    first = tree_of(hipbuild, "tiny", "--arch=gfx90a")
    assert re.search(rf"{failed} for gfx90a that failed at 20.* UTC, in {first}", hipbuild.last.err)
    (first / "notes.txt").write_text("mine")
    Path("own.toml").write_text('schema = 1\nextends = "tiny.toml"\nwheel.env.A = "1"')
    assert hipbuild.fails(2, "shell", "own.toml")["code"] == "no-failed-build"
    hipbuild.wheel_fails(4, "own.toml")
    second = tree_of(hipbuild, "own.toml")
    other = re.search(r"there are edits in .*: hipbuild shell (.*)", hipbuild.last.err)[1]
    assert tree_of(hipbuild, other) == tree_of(hipbuild, failed) == first != second
    assert tree_of(hipbuild, "tiny") == second

    plain.greet("mended")
    hipbuild.wheel(failed)
    for recipe, is_obsolete in ((failed, True), ("own.toml", False)):
        tree_of(hipbuild, recipe)
        assert ("a later build of this recipe has succeeded" in hipbuild.last.err) == is_obsolete
