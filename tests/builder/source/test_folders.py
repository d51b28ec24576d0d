"""Which files of a user's directory a build gets."""

import os
import shutil
from pathlib import Path

import pytest
from support.command import call, commit_all

from hipbuild.base.errors import MissingError
from hipbuild.builder.source.directory import DirectorySource


def write(*names, **texts):
    for name, text in {**{name: name for name in names}, **texts}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def ignore(folder, *patterns):
    write(**{f"{folder}/.gitignore": "\n".join((".gitignore", *patterns))})


def source(folder="src", own=()):
    return DirectorySource(Path(folder).absolute(), tuple(Path(name).resolve() for name in own))


def given(*arguments, **options):
    """Copy the source to `copy`, and return the file names there, except those in .git."""
    shutil.rmtree("copy", ignore_errors=True)
    source(*arguments, **options).copy_to(Path("copy").absolute())
    found = (path for path in Path("copy").rglob("*") if path.is_symlink() or path.is_file())
    return {str(path.relative_to("copy")) for path in found if ".git" not in path.parts[1:2]}


class TestLinks:
    @pytest.mark.parametrize(
        ("name", "target"),
        [
            ("vendor/link", "../value"),
            ("vendor/link", "../../src/value"),
            ("vendor/link", "value"),
            ("link", "vendor/../value"),
            ("link", "vendor/value"),
            ("link", "../src/value"),
            ("link", "deep/../value"),
            ("link", "ABSOLUTE/src/value"),
        ],
    )
    def test_a_link_resolves_to_the_same_content_in_the_copy(self, name, target):
        write("src/value", "src/a/value", "src/a/b/value", "other/value", "other/lib/value")
        Path("src/vendor").symlink_to("../other/lib")
        Path("src/deep").symlink_to("a/b")
        link = Path("src", name)
        link.symlink_to(target.replace("ABSOLUTE", str(Path.cwd())))
        given()
        assert Path("copy", name).read_text() == link.read_text()
        assert Path("copy", name).resolve().is_relative_to(Path("copy").resolve())
        before = source().identity()
        link.write_text("edited")
        assert source().identity() != before

    def test_a_librarys_links_stay_links_and_loops_end(self):
        write("src/value", "other/libx.so.1.0")
        links = {"src/vendor": "../other", "src/loop": "loop", "other/back": "../src"}
        links |= {"other/libx.so": "libx.so.1", "other/libx.so.1": "libx.so.1.0", "other/me": "."}
        for name, target in links.items():
            Path(name).symlink_to(target)
        given()
        assert str(Path("copy/vendor/libx.so").readlink()) == "libx.so.1"
        assert Path("copy/vendor/me/back/value").read_text() == "src/value"

    def test_a_link_to_the_parent_directory_does_not_recurse(self):
        write("top/src/value", "top/beside")
        Path("top/src/up").symlink_to("..")
        assert given("top/src") == {"value", "up/beside", "up/src"}
        assert Path("copy/up/src/value").read_text() == "top/src/value"

    def test_a_tracked_directory_that_became_a_link_is_followed(self):
        write("src/lib/value")
        commit_all(Path("src"))
        Path("src/lib").rename("src/moved")
        Path("src/lib").symlink_to("moved")
        assert given() == {"lib", "moved/value"}


class TestUnderGit:
    @pytest.mark.parametrize("top", ["src", "."])
    def test_gitignore_applies_before_the_first_commit(self, top):
        call("git", "init", top)
        write("src/value", "src/.env", "src/a/.env")
        ignore(top, ".env")
        assert given() == {"value"}

    @pytest.mark.parametrize("kind", ["nested", "submodule", "linked", "linked subfolder"])
    def test_each_repository_has_its_own_rules(self, kind):
        inner = {"linked": "other", "linked subfolder": "other/lib"}.get(kind, "src/vendor")
        write("src/value", f"{inner}/kept", f"{inner}/.env")
        repository = inner.removesuffix("/lib")
        call("git", "init", repository)
        ignore(repository, ".env")
        if kind == "submodule":
            commit_all(Path(inner))
            commit_all(Path("src"))
        elif kind == "nested":
            call("git", "init", "src")
        else:
            Path("src/vendor").symlink_to(f"../{inner}")
        assert given() == {"value", "vendor/kept"}

    def test_ignored_files_in_a_linked_directory_are_left_out(self):
        write("src/value", "other/.env")
        call("git", "init", ".")
        ignore(".", ".env")
        Path("src/vendor").symlink_to("../other")
        assert given() == {"value"}

    @pytest.mark.parametrize("marker", ["CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG"])
    def test_files_that_git_would_add_are_never_taken_for_output(self, marker):
        write("src/ops/tracked", "src/__pycache__/tracked", "src/data/wheelhouse.json")
        commit_all(Path("src"))
        write("src/ops/new", "src/new/new", f"src/ops/{marker}", f"src/new/{marker}")
        ignore("src", marker, "tracked")
        expected = {"ops/tracked", "__pycache__/tracked", "data/wheelhouse.json"}
        assert given() == expected | {"ops/new", "new/new"}

    def test_only_the_users_tracked_files_in_a_wheelhouse_are_copied(self):
        write("src/wheels/README")
        commit_all(Path("src"))
        write("src/wheels/wheelhouse.json", "src/wheels/files/a.whl")
        assert given(own=["src/wheels"]) == {"wheels/README"}
        commit_all(Path("src"))
        assert given(own=["src/wheels"]) == set()

    @pytest.mark.parametrize("rule", ["env/", "env/*", "*", "lib/", "src/*"])
    def test_an_ignored_directory_counts_as_outside_git(self, rule):
        call("git", "init", ".")
        ignore(".", f"**/{rule}")
        write("env/lib/src/value")
        assert given("env/lib/src") == {"value"}

    def test_a_built_in_source_is_complete_inside_any_repository(self, monkeypatch):
        call("git", "init", ".")
        ignore(".", "*.hip")
        write("env/hipbuild/csrc/kernel.hip", "env/hipbuild/csrc/CMakeLists.txt")
        monkeypatch.setattr(
            "hipbuild.builder.source.directory._INSTALLED", Path("env/hipbuild").resolve()
        )
        assert given("env/hipbuild/csrc") == {"kernel.hip", "CMakeLists.txt"}

    @pytest.mark.parametrize("problem", ["no git", "owner", "index"])
    def test_nothing_is_copied_if_git_fails(self, monkeypatch, problem):
        write("repository/src/value")
        commit_all(Path("repository"))
        if problem == "no git":
            monkeypatch.setenv("PATH", os.devnull)
        elif problem == "owner":
            monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
            monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        else:
            Path("repository/.git/index").write_text("damaged")
        with pytest.raises(MissingError, match="git"):
            given("repository/src")


def test_without_git_outputs_are_left_out_but_an_in_source_build_stays(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    write("src/env/pyvenv.cfg", "src/env/x", "src/out/CMakeCache.txt", "src/out/x")
    write(*(f"src/ops/{name}" for name in ("CMakeLists.txt", "CMakeCache.txt", "CMakeFiles/x")))
    assert given() == {"ops/CMakeLists.txt"}
