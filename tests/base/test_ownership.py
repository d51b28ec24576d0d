"""hipbuild only modifies and deletes files that it created."""

import os
import shutil
from pathlib import Path

import pytest
from rocm.toolchain import test_installer
from support.command import REPOSITORY, call, commit_all
from support.compiled import wheel_of
from support.wheels import current, file_name, make_wheel

from hipbuild.base.settings.cache_directories import cache_in

pytestmark = pytest.mark.heavy

pins, opened = test_installer.pins, test_installer.opened

PROGRAM = """\
schema = 1
name = "hello"
kind = "binary"
source.path = "hello"
verify.device-code = "none"
make.variables.P = "{prefix}"
"""
NAMES = ("notes.txt", "train.log", "thesis-20240101/one.tex", "mine.json", ".draft-of-a-letter")


def create_user_files(*paths):
    """Create user files with an old mtime and unique content."""
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"the user's own {path}")
        os.utime(path, (0, 0))
    return list(paths)


def scatter_user_files(*tops, skip=()):
    directories = [Path(directory) for top in tops for directory, _, _ in os.walk(top)]
    directories = [
        directory for directory in directories if not {*skip, "__pycache__"} & {*directory.parts}
    ]
    return create_user_files(*(directory / name for directory in directories for name in NAMES))


def lost(paths):
    return [p for p in paths if not (p.is_file() and p.read_text() == f"the user's own {p}")]


def files_in(*tops):
    return {path for top in tops for path in top.rglob("*") if path.is_file()}


@pytest.fixture
def install(hipbuild, tmp_path):
    """Build and install a program that prints `word`."""

    def run(word, *flags):
        Path("hello").mkdir(exist_ok=True)
        Path("hello/hello").write_text(f"#!/bin/sh\necho {word}\n")
        Path("hello/Makefile").write_text("all:\n\tinstall -D hello $(P)/bin/hello\n")
        Path("hello.toml").write_text(PROGRAM)
        hipbuild.binary("hello.toml")
        hipbuild.ok("install", "hello", "--arch=gfx90a", "--prefix", tmp_path / "prefix", *flags)
        assert call(tmp_path / "prefix/bin/hello") == f"{word}\n"

    return run


def test_user_files_in_every_directory_survive_every_command(
    hipbuild,
    plain,
    install,
    pins,
    index,
    server,
    cache,
    wheelhouse,
    tmp_path,
    monkeypatch,
):
    """Uses a tiny toolchain that is served from a loopback archive."""
    compiled, trees, toolchains = (tmp_path / name for name in ("compiled", "trees", "toolchains"))
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(compiled))
    monkeypatch.setenv("HIPBUILD_BUILD_DIR", str(trees))
    make_wheel(index, "helper", "1", {"helper.py": ""})
    plain.require("helper")
    commit_all(plain.folder)
    archive, _ = plain.sdist(server.folder)

    def build_all(word):
        step = f'[wheel]\nenv.WORD = "{word}"'
        for source in ('git = "tiny"', f'url = "{server.url}/{archive.name}"'):
            wheel = hipbuild.wheel(plain.recipe(step, source=source))["path"]
        hipbuild.ok("fetch", "tiny.toml", "--arch=gfx90a")
        hipbuild.wheel_fails(4, plain.recipe(f'{step}\nenv.TINY_SCRIPT = "false"'))
        other = wheel_of(Path(f"other-1+{word}-py3-none-any.whl"), {"other.py": ""})
        hipbuild.ok("index", "add", other, "--arch=gfx90a")
        for command in (["verify"], ["index", "promote"], ["index", "yank"]):
            hipbuild.ok(*command, wheel)
        install(word, "--modulefile", tmp_path / "prefix/modules/hello")

    build_all("one")
    opened(pins).provide(())
    (compiled / "a/b").mkdir(parents=True)
    tops = (cache, compiled, trees, wheelhouse, toolchains, tmp_path / "prefix")
    # Inside a clone's refs/, git treats any file as a branch.
    user_files = scatter_user_files(*tops, skip=["refs"])
    (wheelhouse / "index.html").unlink()
    user_files += create_user_files(
        wheelhouse / "index.html", wheelhouse / "rocm6.4/gfx90a/simple/torch/index.html"
    )

    build_all("two")
    opened(pins).provide(["hipblas"])
    hipbuild.ok("index", "check", "--repair")
    hipbuild.ok("cache", "prune", "--older-than=0")
    hipbuild.ok("cache", "prune", "--all")
    hipbuild.ok("toolchain", "remove", "7.2.4")
    assert lost(user_files) == []

    left = files_in(toolchains / "rocm-7.2.4", *cache.glob("**/uv"), cache / "logs")
    assert {path.name for path in left - {*user_files}} <= {
        *("toolchain.json", ".hipbuild-made.json", ".hipbuild-made.lock")
    }
    assert len(list(tmp_path.glob("prefix/libexec/*/hello/????????/files-0/*/bin/hello"))) == 1
    opened(pins).provide(())
    build_all("three")
    assert lost(user_files) == []


class TestCache:
    def test_a_nonempty_cache_dir_gets_a_subdirectory(
        self, hipbuild, plain, cache, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(tmp_path / "ccache"))
        names = ("git/thesis/one.tex", "images/mine.sif", "uv/archive-v0/a/b.py", "builds/a/a.out")
        user_files = create_user_files(
            *(cache / name for name in names), tmp_path / "ccache/a/b" / ("c" * 32)
        )
        hipbuild.wheel_fails(4, plain.recipe('[wheel]\nenv.TINY_SCRIPT = "false"'))
        parts = hipbuild.ok("cache", "prune", "--all")["parts"]
        assert lost(user_files) == []
        parents = {cache / "hipbuild-cache", cache / "hipbuild-cache/private", tmp_path / "ccache"}
        parents.add(tmp_path / "ccache/hipbuild-ccache")
        assert {Path(part["path"]).parent for part in parts} == parents
        assert {part["name"] for part in parts if part["size"]} >= {"builds", "logs"}

    def test_user_files_in_the_subdirectory_are_an_error(self, hipbuild, cache):
        create_user_files(cache / "hipbuild-cache/mine")
        assert hipbuild.fails(2, "cache", "prune")["code"] == "foreign-file"

    def test_prune_all_removes_everything_hipbuild_created(self, hipbuild, plain, cache):
        commit_all(plain.folder)
        hipbuild.wheel(plain.recipe(source='git = "tiny"'))
        call("git", "--git-dir", next(cache.glob("**/git/*/HEAD")).parent, "gc")
        hipbuild.wheel_fails(4, plain.recipe('[wheel]\nenv.TINY_SCRIPT = "false"'))
        hipbuild.ok("cache", "prune", "--all")
        assert [path for path in files_in(cache) if path.suffix != ".lock"] == []

    def test_a_user_file_in_a_failed_build_survives_the_next_build(self, hipbuild, plain, cache):
        recipe = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "false"')
        hipbuild.wheel_fails(4, recipe)
        (next(cache.glob("builds/*/tools")).parent / "notes.txt").write_text("mine")
        hipbuild.wheel_fails(4, recipe)
        (saved,) = cache.glob("logs/*/notes.txt")
        assert (saved.read_text(), str(saved.parent) in hipbuild.last.err) == ("mine", True)


class TestWheelhouse:
    @pytest.mark.parametrize(
        "name", ["index.html", "catalog/mine.json", "rocm6.4/a/simple/index.html", "files/a/b"]
    )
    def test_a_users_own_index_is_rejected(self, hipbuild, plain, wheelhouse, name):
        user_files = create_user_files(wheelhouse / name)
        assert "--wheelhouse" in hipbuild.wheel_fails(2, plain.recipe())["hint"]
        assert hipbuild.fails(2, "index", "check", "--repair")["code"] == "bad-wheelhouse"
        assert (lost(user_files), files_in(wheelhouse)) == ([], {*user_files})

    def test_a_readme_and_loose_wheels_are_allowed(self, hipbuild, plain, wheelhouse):
        user_files = create_user_files(
            wheelhouse / "README.md", wheelhouse / "a-1-py3-none-any.whl"
        )
        hipbuild.wheel(plain.recipe())
        assert (hipbuild.ok("index", "check", "--repair")["faults"], lost(user_files)) == ([], [])

    @pytest.mark.parametrize("name", ["any/gfx90a/simple/tiny/index.html", "catalog/tiny.json"])
    def test_a_user_file_at_a_page_path_is_not_overwritten(self, hipbuild, plain, wheelhouse, name):
        hipbuild.wheel(plain.recipe())
        user_files = create_user_files(wheelhouse / name)
        plain.greet("again")
        message = hipbuild.wheel_fails(2, plain.recipe())["message"]
        assert message.startswith(f"refusing to overwrite {user_files[0]}:")
        faults = hipbuild("index", "check", "--repair", "--json").json["faults"]
        assert ("foreign", str(user_files[0])) in [
            (fault["kind"], fault["path"]) for fault in faults
        ]
        assert lost(user_files) == []
        user_files[0].unlink()
        wheel = hipbuild.wheel(plain.recipe())
        assert current(wheelhouse / "any/gfx90a/simple") == [file_name(wheel)]

    def test_repair_keeps_an_edited_front_page_a_copy_and_a_symlink(self, hipbuild, wheelhouse):
        shutil.copytree(REPOSITORY / "tests/released/0.1.0/wheelhouse", wheelhouse)
        front = wheelhouse / "index.html"
        front.write_text(front.read_text().replace("<nav>", "<p>Ask Kim for help.</p>\n<nav>"))
        shutil.copytree(wheelhouse / "rocm7.2/gfx90a", wheelhouse / "rocm7.2/gfx90a-old")
        (wheelhouse / "rocm7.3").symlink_to("rocm7.2")
        before = {path: path.read_bytes() for path in wheelhouse.rglob("index.html")}
        hipbuild.ok("index", "check", "--repair")
        assert {path: path.read_bytes() for path in before} == before


class TestToolchains:
    def test_a_users_own_rocm_is_not_overwritten(self, hipbuild, no_toolchains, server):
        user_files = create_user_files(
            *(no_toolchains / "rocm-7.2.4" / name for name in ("usr/bin/hipcc", "lib/a"))
        )
        assert hipbuild.fails(2, "toolchain", "install", "--offline")["code"] == "foreign-file"
        user_files += create_user_files(no_toolchains / "rocm-7.2.4/toolchain.json")
        assert hipbuild.fails(3, "toolchain", "remove", "7.2.4")["code"] == "unknown-toolchain"
        assert lost(user_files) == []

    def test_without_an_inventory_nothing_is_deleted(self, hipbuild, pins):
        home = opened(pins).provide(()).root.parent
        for path in home.glob(".hipbuild-made.*"):
            path.unlink()
        hipbuild.ok("toolchain", "list")
        user_files = create_user_files(home / "notes.txt", home / "usr/lib/mine/old.so")
        hipbuild.ok("toolchain", "remove", "7.2.4")
        assert lost(user_files) == []
        assert "not created by hipbuild, or were modified" in hipbuild.last.err


class TestPrefix:
    @pytest.mark.parametrize("name", ["hello", "hello.lua"])
    def test_an_edited_modulefile_is_kept(self, hipbuild, install, tmp_path, name):
        install("one", "--modulefile", name := Path("modules", name))
        first = name.read_text()
        install("two", "--modulefile", name)
        assert name.read_text() != first
        name.write_text(edited := name.read_text().replace('"hello ', '"our hello '))
        install("three", "--modulefile", name)
        assert "because it was edited" in hipbuild.last.err
        elsewhere = ("--arch=gfx90a", "--prefix=elsewhere", "--modulefile", name)
        assert hipbuild.fails(2, "install", "hello", *elsewhere)["code"] == "name-clash"
        assert name.read_text() == edited

    def test_an_edited_program_file_is_kept(self, hipbuild, install, tmp_path):
        install("one")
        (program,) = tmp_path.glob("prefix/libexec/*/hello/????????/files-0/*/bin/hello")
        program.write_text("#!/bin/sh\necho own\n")
        install("two")
        assert (call(program), "that were modified" in hipbuild.last.err) == ("own\n", True)


@pytest.mark.parametrize("name", ["private-loader", "virtual-gpu"])
def test_a_cache_with_only_a_compiled_helper_is_recognized(name):
    """`hipbuild run` and `virtual-gpu` take no lock, and may be the first to use a cache."""
    library = Path("cache", name, "0123456789abcdef", f"libhipbuild-{name}.so")
    library.parent.mkdir(parents=True)
    library.touch()
    assert cache_in(Path("cache")) == Path("cache")
