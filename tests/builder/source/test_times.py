"""The times of the files in a build's copy of a directory, as make sees them."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.command import call, commit_all

from hipbuild.base.bundled_programs import bundled
from hipbuild.base.files import sha256_of
from hipbuild.base.settings.load import load_settings
from hipbuild.builder.source.archive import ArchiveSource
from hipbuild.builder.source.directory import DirectorySource
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source
from hipbuild.recipe.lookup import load_recipe

SOURCE = Path("src")


@pytest.fixture(autouse=True)
def _makefile():
    SOURCE.mkdir()
    (SOURCE / "Makefile").write_text("out: in\n\tcp in out\n")
    os.utime(SOURCE / "Makefile", (1, 1))


def write(name, text, time):
    (SOURCE / name).write_text(text)
    os.utime(SOURCE / name, (time, time))


def identity(directory=SOURCE):
    return DirectorySource(Path(directory).absolute(), ()).identity()


def made():
    shutil.rmtree("copy", ignore_errors=True)
    DirectorySource(SOURCE.absolute(), ()).copy_to(Path("copy").absolute())
    call("make", cwd="copy")
    return Path("copy/out").read_text()


@pytest.mark.parametrize("in_git", [False, True])
def test_make_does_what_it_would_do_by_hand_and_the_key_follows(in_git):
    if in_git:
        call("git", "init", SOURCE)
    write("in", "input", 20)
    results = {}
    for time in (10, 15, 30, 4_000_000_000):
        write("out", "shipped", time)
        results.setdefault(made(), set()).add(identity())
        assert made() == ("input" if time < 20 else "shipped")
    assert len(results["input"]) == len(results["shipped"]) == 1
    assert results["input"] != results["shipped"]


@pytest.mark.parametrize("is_staged", [False, True])
def test_an_edit_outdates_a_committed_file(is_staged):
    write("in", "old", 10)
    write("out", "old", 20)
    commit_all(SOURCE)
    write("in", "new", 30)
    if is_staged:
        call("git", "add", "in", cwd=SOURCE)
    assert made() == "new"


def test_an_untracked_leftover_is_made_again():
    write("in", "input", 10)
    commit_all(SOURCE)
    write("out", "for another GPU", 20)
    assert made() == "input"


def test_the_order_of_a_checkout_changes_nothing():
    write("in", "input", 10)
    write("out", "shipped", 20)
    commit_all(SOURCE)
    before = identity()
    write("in", "input", 30)
    assert (identity(), made()) == (before, "shipped")


@pytest.mark.parametrize("time", [10, 1_600_000_000, 4_000_000_000])
def test_an_archive_keeps_its_order_and_a_patched_file_is_newest(time):
    write("in", "input", time)
    write("out", "shipped", time + 10)
    archive = Path(shutil.make_archive("a", "tar", ".", "src"))
    ArchiveSource(archive, sha256_of(archive)).copy_to(Path("copy").absolute())
    call("make", cwd="copy")
    assert Path("copy/out").read_text() == "shipped"
    Path("copy/in").write_text("patched")
    call("make", cwd="copy")
    assert Path("copy/out").read_text() == "patched"


def test_times_do_not_count_where_no_tool_compares_them():
    (SOURCE / "Makefile").rename(SOURCE / "CMakeLists.txt")
    write("in", "input", 10)
    before = identity()
    write("in", "input", 0)
    assert identity() == before


CMAKE_RULE = "if(NOT out IS_NEWER_THAN in)\nfile(COPY_FILE in out)\nendif()\n"
PYTHON_RULE = """\
import os, shutil
if os.path.getmtime("in") > os.path.getmtime("out"):
    shutil.copy("in", "out")
"""


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("CMakeLists.txt", CMAKE_RULE, [bundled("cmake"), "-P"]),
        ("hatch_build.py", PYTHON_RULE, [sys.executable]),
        ("generate", "[ in -nt out ] && cp in out; true", ["bash"]),
    ],
)
def test_other_tools_see_an_outdated_file(name, text, command):
    (SOURCE / "Makefile").unlink()
    write(name, text, 1)
    write("out", "stale", 10)
    write("in", "input", 20)
    DirectorySource(SOURCE.absolute(), ()).copy_to(Path("copy").absolute())
    call(*command, name, cwd="copy")
    assert Path("copy/out").read_text() == "input"


@pytest.mark.parametrize("addition", ["[make]", '[[patch]]\nfile = "rule.patch"'])
def test_times_count_if_the_recipe_adds_the_tool(plain, addition):
    recipe = Path(plain.recipe(addition))
    rule = "--- /dev/null\n+++ b/rule.cmake\n@@ -0,0 +1 @@\n+if(in IS_NEWER_THAN out)\n"
    recipe.with_name("rule.patch").write_text(rule)
    file, fetching = load_recipe(str(recipe)), FetchOptions.of(load_settings())
    identities = set()
    for time in (10, 4_000_000_000):
        os.utime(plain.folder / "pyproject.toml", (time, time))
        identities.add(choose_source(file, fetching, ref=None, local=None).provider.identity())
    assert len(identities) == 2
