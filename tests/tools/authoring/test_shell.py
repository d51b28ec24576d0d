"""`hipbuild shell`."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.wheels import greeting, member, members

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("cache")]

FAILS_UNTIL_MENDED = """[wheel]
env.FOR = "{targets}"
env.TINY_SCRIPT = "date > made.txt; grep -q mended tiny/__init__.py"
"""
EDITS = r"""
sed -i s/hello/mended/ tiny/__init__.py
printf 'no newline\r\nat the end' > 'tiny/é new.txt'
printf '\0binary' > tiny/data.bin
cp /bin/true tiny/program
rm cpu.cpp
"""


@pytest.fixture
def failed(hipbuild, plain):
    recipe = plain.recipe(FAILS_UNTIL_MENDED)
    hipbuild.wheel_fails(4, recipe)
    assert "hipbuild shell tiny --arch gfx90a\n" in hipbuild.last.err
    return recipe


def test_edits_become_a_patch_that_fixes_the_build(hipbuild, plain, failed):
    assert hipbuild.fails(2, "shell", failed, "--save-patch=fix.patch")["code"] == "no-edits"
    assert hipbuild("shell", failed, "--", "rebuild").status == 1
    assert hipbuild("shell", failed, "--", "sh", "-ec", f"{EDITS}rebuild").status == 0
    ran = hipbuild("shell", failed, "--save-patch", "my patches/fix.patch")
    assert ran.out.startswith(
        "# my patches/fix.patch changes cpu.cpp, tiny/__init__.py, tiny/data.bin, tiny/é new.txt."
    )
    assert hipbuild.fails(2, "shell", failed, "--save-patch", failed)["code"] == "name-clash"

    with failed.open("a") as file:
        file.write(ran.out)
    artifact = hipbuild.wheel(failed)
    assert (greeting(artifact), member(artifact, "é new.txt")) == (
        "mended",
        b"no newline\r\nat the end",
    )
    assert member(artifact, "data.bin") == b"\0binary"
    assert "tiny/program" not in members(artifact)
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


def rescued(hipbuild):
    """Return the directory in which the last build saved the edits."""
    named = re.search(r"(?:edits to .* saved in|not in the patch; see) (.*)", hipbuild.last.err)[1]
    return Path(named.removesuffix("edits.patch"))


def test_building_again_saves_all_edits_and_keeps_them_private(hipbuild, failed):
    tree = tree_of(hipbuild, failed)
    others = ("source/made.txt", "source/notes.log", "home/notes", "venv/pyvenv.cfg")
    for name in ("source/tiny/__init__.py", *others):
        (tree.parent / name).write_text("an hour's work\n")
    hipbuild.wheel_fails(4, failed)
    saved = rescued(hipbuild)
    assert "+an hour's work" in (saved / "edits.patch").read_text()
    assert {(saved / name).read_text() for name in others} == {"an hour's work\n"}
    assert saved.stat().st_mode & 0o077 == 0
    hipbuild.wheel_fails(4, failed)
    assert not re.search("your edits|not in the patch", hipbuild.last.err)
    hipbuild.ok("cache", "prune", "--all")
    assert (saved / "edits.patch").exists()


def test_prune_removes_a_rebuilt_tree_but_keeps_an_edited_one(hipbuild, failed):
    tree = tree_of(hipbuild, failed)
    hipbuild("shell", failed, "--", "sh", "-c", "touch backend.py; rebuild")
    hipbuild.ok("cache", "prune", "--all")
    assert not tree.exists()
    hipbuild.wheel_fails(4, failed)
    hipbuild("shell", failed, "--", "sh", "-c", "echo mine > ../home/notes; rebuild")
    hipbuild.ok("cache", "prune", "--all")
    assert (tree.parent / "home/notes").exists()


def test_edits_are_kept_when_git_is_not_installed(hipbuild, plain, monkeypatch):
    Path("no-git").mkdir()
    for name in ("sh", "date", "grep", "true"):
        Path("no-git", name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(Path("no-git").absolute()))
    hipbuild.wheel_fails(4, recipe := plain.recipe(FAILS_UNTIL_MENDED))
    tree = tree_of(hipbuild, recipe)
    (tree / "tiny/__init__.py").write_text("mine")
    (tree / "cpu.cpp").unlink()
    assert "git" in hipbuild.fails(3, "shell", recipe, "--save-patch=fix.patch")["message"]
    hipbuild.ok("cache", "prune", "--all")
    hipbuild.wheel_fails(4, recipe)
    assert (rescued(hipbuild) / "source/tiny/__init__.py").read_text() == "mine"
    assert (rescued(hipbuild) / "deleted.txt").read_text() == "source/cpu.cpp\n"


def test_a_stash_is_kept(hipbuild, plain):
    commit_all(plain.folder)
    recipe = plain.recipe(FAILS_UNTIL_MENDED, source='git = "tiny"')
    hipbuild.wheel_fails(4, recipe)
    tree = tree_of(hipbuild, recipe)
    call("git", "status", cwd=tree)
    hipbuild.wheel_fails(4, recipe)
    assert "not in the patch" not in hipbuild.last.err
    (tree / "cpu.cpp").write_text("put aside")
    call("git", "stash", cwd=tree)
    hipbuild.wheel_fails(4, recipe)
    assert call("git", "show", "stash:cpu.cpp", cwd=rescued(hipbuild) / "source") == "put aside"


@pytest.mark.parametrize("edited", ["tiny/__init__.py", "../kernel.txt"])
def test_a_patch_can_be_saved_for_a_project_in_a_subdirectory(hipbuild, plain, edited):
    repository = Path("repository").absolute()
    shutil.copytree(plain.folder, repository / "python")
    (repository / "kernel.txt").write_text("hello\n")
    recipe = plain.recipe(
        f'[wheel]\nenv.TINY_SCRIPT = "grep mended {edited}"',
        source=f'path = "{repository}"\nsubdirectory = "python"',
    )
    hipbuild.wheel_fails(4, recipe)
    edit = ("sed", "-i", "s/hello/mended/", edited)
    ran = hipbuild("shell", recipe, "--save-patch", recipe.parent / "patches/a.patch", "--", *edit)
    assert f"changes {edited}." in ran.out
    assert ran.out.endswith('file = "patches/a.patch"\n')
    with recipe.open("a") as file:
        file.write(ran.out)
    hipbuild.wheel(recipe)


@pytest.mark.parametrize("content", [None, "", "[]", "{}"])
def test_edits_survive_a_missing_or_damaged_baseline(hipbuild, failed, content):
    tree = tree_of(hipbuild, failed)
    (tree / "made.txt").write_text("mine")
    (baseline := tree.parent / "private/baseline.json").unlink()
    if content is not None:
        baseline.write_text(content)
    hipbuild.ok("cache", "prune", "--all")
    assert (tree / "made.txt").read_text() == "mine"
    hipbuild.wheel_fails(4, failed)
    assert b"+mine" in (rescued(hipbuild) / "edits.patch").read_bytes()


def test_a_variable_that_is_not_utf_8_reaches_the_shell(hipbuild, plain, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + os.fsdecode(b":/opt/caf\xe9"))
    hipbuild.wheel_fails(4, recipe := plain.recipe(FAILS_UNTIL_MENDED))
    hipbuild("shell", recipe, "--", "sh", "-c", f'echo "$PATH" > {Path.cwd()}/seen')
    assert b":/opt/caf\xe9" in Path("seen").read_bytes()


def test_a_patch_that_does_not_apply_can_be_recreated(hipbuild, plain):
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
    hipbuild.wheel_fails(4, recipe)
    assert (rescued(hipbuild) / "source/output.txt").exists()


UNUSUAL_SOURCE = r"""
mkdir -p unusual/ops unusual/was-folder; cd unusual
echo '*' > .gitignore
printf '* text eol=crlf ident\n*.txt working-tree-encoding=UTF-16 filter=odd\n' > .gitattributes
echo true > 'a script'; touch hollow ops/CMakeCache.txt ops/CMakeLists.txt was-file was-folder/x
ln -s ops old-link; ln -s hollow was-link; printf '\0' > data
printf 'one\r\ntwo\r\n' > crlf.txt; printf 'one\rtwo' > cr; printf 'caf\351\n$Id$\n' > latin
echo one > ops/value; echo same > moved
"""
UNUSUAL_EDITS = r"""
echo mine > made.txt; cd unusual
chmod +x 'a script'; touch 'é empty'; rm hollow; mv moved renamed
echo true > new.sh; chmod +x new.sh
ln -s ops link; ln -sfn data old-link; rm was-link; echo file > was-link
rm -r was-file was-folder; mkdir was-file; echo x > was-file/x; echo x > was-folder
printf '\0two' > data; printf '++ three \r\n' >> crlf.txt; echo >> cr; printf '\351\n' >> latin
echo two > ops/value; echo new > ops/new.h; echo x > 'quote"d'; echo x > "$(printf 'caf\351')"
git init -q nested; echo new > nested/file
"""


def state_of(directory):
    paths = (path for path in directory.rglob("*") if ".git" not in path.parts)
    return {
        path.relative_to(directory): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def test_a_patch_reproduces_the_edits_with_any_git_configuration(hipbuild, plain, monkeypatch):
    call("sh", "-ec", UNUSUAL_SOURCE, cwd=plain.folder)
    shutil.make_archive(plain.folder, "tar", plain.folder)
    recipe = plain.recipe(FAILS_UNTIL_MENDED, source='path = "tiny.tar"')
    for setting in ("diff.noprefix=true", "core.autocrlf=true", "color.ui=always"):
        call("git", "config", "--global", *setting.split("="))
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u0")
    hipbuild.wheel_fails(4, recipe)
    tree = tree_of(hipbuild, recipe)
    call("sh", "-ec", UNUSUAL_EDITS, cwd=tree)
    hipbuild.ok("shell", recipe, "--save-patch=fix.patch")
    assert re.findall("skipped files.*: (.*)", hipbuild.last.err) == ["made.txt"]
    edited = state_of(tree / "unusual")
    with recipe.open("a") as file:
        file.write('[[patch]]\nfile = "fix.patch"')
    assert "does not apply" not in hipbuild.wheel_fails(4, recipe)["message"]
    assert tree_of(hipbuild, recipe) != tree
    assert state_of(tree_of(hipbuild, recipe) / "unusual") == edited


def test_what_cmake_writes_when_run_by_hand_stays_out_of_the_patch(hipbuild, plain):
    (plain.folder / "CMakeLists.txt").write_text("project(tiny NONE)")
    hipbuild.wheel_fails(4, recipe := plain.recipe(FAILS_UNTIL_MENDED))
    by_hand = "cmake -S . -B out; cmake .; echo > new.h"
    hipbuild("shell", recipe, "--", "sh", "-ec", by_hand)
    assert hipbuild.ok("shell", recipe, "--save-patch=fix.patch")["files"] == ["new.h"]


def test_the_latest_matching_failed_build_is_opened(hipbuild, plain, failed):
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
