"""The build key covers everything that a build sees, and distinguishes different inputs."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
from support.command import call, commit_all
from support.stand_ins import python_with_torch
from support.wheels import (
    build_environment,
    current,
    file_name,
    greeting,
    make_wheel,
    manifest,
    member,
    write_project_page,
)

from hipbuild.base.bundled_programs import bundled
from hipbuild.base.value_cache import ValueCache
from hipbuild.rocm.toolchain.host import find_host

pytestmark = pytest.mark.heavy

GXX, GCC = shutil.which("g++"), shutil.which("gcc")
ONE = '[[build]]\nrecipe = "tiny.toml"\narch = "gfx90a"\n'
OPTION = '[options.text]\ndefault = ""\n[wheel]\nenv.TEXT = "{option.text}"\n'
READ_HELPER = "env.TINY_SCRIPT = \"python -c 'import helper; print(helper.X)' > tiny/x\"\n"


def script(path, text):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


class TestHostCompiler:
    @staticmethod
    def identity(compiler):
        return find_host(str(compiler), {}, ValueCache(Path("memo"))).identity

    @staticmethod
    def wrapped(folder):
        """A compiler with every kind of layer, each of which adds a 1."""
        inner = script(f"{folder}/inner/g++", f'exec {GXX} -DINNER=1 "$@"')
        script(f"{folder}/gcc", f'exec {GCC} -DC=1 "$@"')
        texts = {
            "flags": "-DLISTED=1",
            "forced.h": "#define FORCED 1",
            "include/found.h": "#define FOUND 1",
            "own.specs": "*cc1plus:\n+ %{O2:-DSPEC=1}\n",
        }
        for name, text in texts.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        top = Path(folder).absolute()
        flags = f"@{top}/flags -include {top}/forced.h -I{top}/include -specs={top}/own.specs"
        rare = 'case "$*" in *rare.cpp*) set -- -DRARE=1 "$@";; esac'
        return script(f"{folder}/g++", f'{rare}\nexec {inner} {flags} "$@"')

    @pytest.mark.parametrize(
        "layer", ["g++", "gcc", "inner/g++", "flags", "forced.h", "include/found.h", "own.specs"]
    )
    def test_every_layer_of_a_wrapper_affects_the_identity(self, layer):
        compiler = self.wrapped("cc")
        before, file = self.identity(compiler), Path("cc", layer)
        head, _, tail = file.read_text().rpartition("RARE=1" if layer == "g++" else "1")
        file.write_text(head + ("RARE=2" if layer == "g++" else "2") + tail)
        assert self.identity(compiler) != before

    def test_the_wrappers_directory_does_not_affect_the_identity(self):
        assert self.identity(self.wrapped("here")) == self.identity(self.wrapped("else/where"))

    def test_the_name_of_a_symlink_does_not_affect_the_identity(self):
        Path("bin").mkdir()
        Path("bin/c++").symlink_to(GXX)
        Path("bin/cc").symlink_to(GCC)
        assert self.identity(Path("bin/c++").absolute()) == self.identity(GXX)

    def test_a_link_to_ccache_is_the_compiler_behind_it(self, rocm, monkeypatch):
        Path("links").mkdir()
        Path("links/g++").symlink_to((rocm.root / "bin/ccache").resolve())
        link = Path("links/g++").absolute()
        assert self.identity(link) == self.identity(GXX)
        behind = script("behind/g++", f'exec {GXX} -DBEHIND "$@"')
        monkeypatch.setenv("PATH", f"{behind.parent}:{os.environ['PATH']}")
        assert self.identity(link) != self.identity(GXX)

    def test_another_wrapper_gives_another_wheel(self, hipbuild, plain, monkeypatch):
        recipe = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "echo VALUE | $CXX -E -P - > tiny/x"')
        for value in "12":
            wrapper = script(f"{value}/g++", f'exec {GXX} -DVALUE={value} "$@"')
            monkeypatch.setenv("HIPBUILD_HOST_COMPILER", str(wrapper))
            assert member(hipbuild.wheel(recipe), "tiny/x").decode().strip() == value

    @pytest.mark.parametrize("folder", ["8", "8.5.0"])
    def test_an_old_compiler_is_rejected_before_the_build(
        self, hipbuild, plain, monkeypatch, folder
    ):
        start = Path("lib/gcc/x86_64-redhat-linux", folder, "crtbegin.o").absolute()
        old = f'[ "$1" = -print-file-name=crtbegin.o ] && exec echo {start}\nexec {GXX} "$@"'
        monkeypatch.setenv("HIPBUILD_HOST_COMPILER", str(script("old/g++", old)))
        error = hipbuild.wheel_fails(3, plain.recipe("[requires]\ngcc = 9"))
        assert ("needs GCC 9" in error["message"], "gcc-toolset" in error["hint"]) == (True, True)

    def test_the_highest_applicable_minimum_version_is_used(self, hipbuild, plain, rocm):
        own = int(call(GXX, "-dumpversion").partition(".")[0])
        override = '[[override]]\nwhen.target = "{}"\nrequires.gcc = {}\n'
        tables = override.format("gfx942", own + 1) + override.format("gfx9*", own)
        hipbuild.ok("wheel", plain.recipe(tables), "--arch=gfx90a", "--dry-run")
        error = hipbuild.wheel_fails(3, plain.recipe(tables), "--dry-run", arch="gfx942")
        assert error["code"] == "old-compiler"


@pytest.mark.parametrize("name", ["make", "ld", "as", "ar", "cmake", "ninja", "patchelf"])
def test_a_build_tools_version_is_in_the_key(hipbuild, plain, cache, monkeypatch, name):
    first = hipbuild.wheel(recipe := plain.recipe())
    real = bundled(name) if name in manifest(first)["inputs"]["tools"] and name != "make" else None
    other = script(
        f"bin/{name}",
        f'[ "$1" = --version ] && exec echo 99\nexec {real or shutil.which(name)} "$@"',
    )
    if real:  # Simulate an upgrade, which modifies a directory on Python's path.
        monkeypatch.setattr(
            "hipbuild.base.programs.bundled", lambda n: other if n == name else bundled(n)
        )
        monkeypatch.syspath_prepend(other.parent)
    else:
        monkeypatch.setenv("PATH", f"{other.parent}:{os.environ['PATH']}")
    assert hipbuild.wheel(recipe)["version"] != first["version"]
    assert (
        f"published build: {'host' if name in ('ld', 'as', 'ar') else 'tools'}" in hipbuild.last.err
    )


def test_a_torch_build_sees_only_what_torch_requires(hipbuild, plain, rocm, tmp_path):
    def install(site, name, version, *requires):
        for old in site.glob(f"{name}-*.dist-info"):
            shutil.rmtree(old)
        (info := site / f"{name}-{version}.dist-info").mkdir()
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        (info / "METADATA").write_text("\n".join(lines))
        (site / name).mkdir(exist_ok=True)
        (site / name / "module.py").touch()
        (info / "RECORD").write_text(f"{name}/module.py,,\n{info.name}/METADATA,,\n../../bin/x,,\n")

    def environment(name, networkx):
        python = python_with_torch(tmp_path / name, "7.2")
        (site,) = (tmp_path / name).glob("lib/*/site-packages")
        install(site, "torch", "2.7.0", "rocm[libraries]", "networkx", 'stray; extra == "more"')
        install(site, "rocm", "7", 'core; extra == "libraries"')
        for package, version in {"core": "1", "stray": "1", "networkx": networkx}.items():
            install(site, package, version)
        return python, site

    python, site = environment("first", "3.4")
    recipe = plain.recipe(
        "[requires]\ntorch = true\n[wheel]\n"
        "env.TINY_SCRIPT = \"python -c 'import core.module' && ! python -c 'import stray'\""
    )
    first = hipbuild.wheel(recipe, "--python", python)
    assert build_environment(first)["installed"] == ["core==1", "rocm==7", "torch==2.7.0"]
    assert hipbuild.wheel(recipe, "--python", environment("second", "3.5")[0])["cached"]
    install(site, "core", "2")
    assert "core==2" in build_environment(hipbuild.wheel(recipe, "--python", python))["installed"]


class TestBuildRequirements:
    @staticmethod
    def offer(index, value, version="1.0"):
        make_wheel(index, "helper", version, {"helper.py": f"X = {value!r}"})
        return index / f"helper/helper-{version}-py3-none-any.whl"

    @staticmethod
    def seen(artifact):
        return member(artifact, "tiny/x").decode().strip()

    def test_another_index_is_asked_again(self, hipbuild, plain, index, server, monkeypatch):
        recipe = plain.recipe(f'[wheel]\nrequires = ["helper"]\n{READ_HELPER}')
        for name in "ab":
            self.offer(server.folder / name, name)
        shutil.copytree(server.folder / "a", server.folder / "mirror")
        for name, value, cached in [
            *(("a", "a", False), ("b", "b", False), ("a", "a", True), ("a", "a", True)),
            ("mirror", "a", True),
        ]:
            monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/{name}")
            artifact = hipbuild.wheel(recipe)
            assert (self.seen(artifact), artifact["cached"]) == (value, cached)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/gone")
        assert hipbuild.wheel(recipe)["cached"]

    def test_a_lock_refuses_other_bytes_of_one_version(self, hipbuild, plain, index, cache):
        self.offer(index, "old")
        plain.recipe(f'[wheel]\nrequires = ["helper"]\n{READ_HELPER}')
        Path("hipbuild.toml").write_text(ONE)
        (first,) = hipbuild.ok("build")["artifacts"]
        self.offer(index, "new")
        for folder in (cache, "wheels"):
            shutil.rmtree(folder)
        assert "differ from the pinned ones" in hipbuild.fails(3, "build", "--locked")["hint"]
        (new,) = hipbuild.ok("build", "--update")["artifacts"]
        assert self.seen(new) == "new"
        assert new["version"] != first["version"]

    def test_the_hashes_cover_every_pythons_wheel(self, hipbuild, plain, index):
        wheel = self.offer(index, "any")
        other = shutil.copy(wheel, wheel.with_name("helper-1.0-cp314-cp314-linux_x86_64.whl"))
        with zipfile.ZipFile(other, "a") as archive:
            archive.writestr("more", "")
        write_project_page(wheel.parent)
        artifact = hipbuild.wheel(plain.recipe('[wheel]\nrequires = ["helper"]'))
        assert len(manifest(artifact)["build_requirements"]["hashes"]["helper==1.0"]) == 2

    @pytest.mark.parametrize("where", ["recipe", "pyproject"])
    def test_a_local_file_counts_by_its_content(self, hipbuild, plain, cache, tmp_path, where):
        requirement = f"helper @ {self.offer(tmp_path, 'old').as_uri()}"
        if where == "pyproject":
            plain.require(requirement)
        stated = f'requires = ["{requirement}"]\n' if where == "recipe" else ""
        recipe = plain.recipe(f"[wheel]\n{stated}{READ_HELPER}")
        assert self.seen(hipbuild.wheel(recipe)) == "old"
        assert hipbuild.wheel(recipe, "--update")["cached"]
        self.offer(tmp_path, "new")
        assert self.seen(hipbuild.wheel(recipe)) == "new"
        assert hipbuild.wheel(recipe)["cached"]

    def test_a_git_url_with_a_password_is_found_again(self, hipbuild, plain, cache, tmp_path):
        upstream = shutil.copytree(plain.folder, tmp_path / "upstream")
        commit = commit_all(upstream)
        url = "https://me:made-up@git.invalid/team/tiny"
        call("git", "config", "--global", f"url.{upstream}.insteadOf", url)
        plain.require(f"tiny @ git+{url}@main")
        first = hipbuild.wheel(plain.recipe())
        (pin,) = manifest(first)["build_requirements"]["pins"]
        assert pin.endswith(f"@{commit}")
        assert "made-up" not in pin
        plain.greet("again")
        assert "tiny==1.0" in build_environment(hipbuild.wheel(plain.recipe()))["installed"]

    def test_a_0_1_0_lock_without_hashes_is_honored(self, hipbuild, plain, index, server):
        self.offer(index, "pinned")
        self.offer(index, "later", "2.0")
        make_wheel(index, "direct", "1.0", {})
        url = f"{server.url}/simple/direct/direct-1.0-py3-none-any.whl"
        plain.recipe(f'[wheel]\nrequires = ["helper", "direct @ {url}?t=1"]\n{READ_HELPER}')
        Path("hipbuild.toml").write_text(ONE)
        Path("hipbuild.lock").write_text(
            'schema = 1\n[[requirements]]\nrecipe = "tiny"\nlocation = "path"\n'
            f'asked = ["direct @ {url}", "helper"]\npins = ["direct @ {url}", "helper==1.0"]\n'
        )
        (first,) = hipbuild.ok("build", "--locked")["artifacts"]
        assert self.seen(first) == "pinned"
        assert manifest(first)["build_requirements"]["hashes"].keys() == {"direct", "helper==1.0"}
        assert hipbuild.ok("build")["artifacts"][0]["cached"]
        assert "sha256:" in Path("hipbuild.lock").read_text()
        assert hipbuild.ok("build", "--locked")["artifacts"][0]["cached"]


@pytest.mark.parametrize(
    "values",
    [
        ("abfss://dev@store/x", "abfss://prod@store/x"),
        ("db://me:1@host", "db://me:2@host"),
        ("https://host/a?v=1", "https://host/a?v=2"),
        ("https://host/a/x", "https://host/b/x"),
    ],
)
def test_values_that_are_equal_after_redaction_have_different_keys(
    hipbuild, plain, monkeypatch, values
):
    plain.recipe(OPTION)
    Path("hipbuild.toml").write_text(f'pass-env = ["PLACE"]\n{ONE}options.text = {list(values)}')
    artifacts = hipbuild.ok("build")["artifacts"]
    assert tuple(build_environment(each)["TEXT"] for each in artifacts) == values
    assert Path("hipbuild.lock").read_text().count("[[requirements]]") == 2
    assert len(current("wheels/any/gfx90a/simple")) == 1
    assert "differs in its options" in hipbuild.last.err
    for value in values:
        monkeypatch.setenv("PLACE", value)
        assert build_environment(hipbuild.wheel("tiny.toml"))["PLACE"] == value


class TestArchivesThatDifferInTheQuery:
    @pytest.fixture
    def take(self, plain, server, cache):
        Path("hipbuild.toml").write_text(ONE)

        def take(version):
            plain.greet(version)
            _, digest = plain.sdist(server.folder / "team")
            plain.recipe(source=f'url = "{server.url}/team/tiny-1.0.tar.gz?sha={version}"')
            return digest

        return take

    def test_the_lock_distinguishes_them(self, hipbuild, take):
        take("v1")
        hipbuild.ok("build")
        take("v2")
        assert hipbuild.fails(2, "build", "--locked")["code"] == "outdated-lock"
        (new,) = hipbuild.ok("build")["artifacts"]
        assert greeting(new) == "v2"
        assert current("wheels/any/gfx90a/simple") == [file_name(new)]

    def test_a_0_1_0_lock_applies_only_to_the_archive_it_pinned(self, hipbuild, take, server):
        entry = f'recipe = "tiny"\nlocation = "{server.url}/team/tiny-1.0.tar.gz"\n'
        Path("hipbuild.lock").write_text(
            f'schema = 1\n[[source]]\n{entry}identity = "sha256:{take("v1")}"\n'
            f"[[requirements]]\n{entry}asked = []\npins = []\n"
        )
        assert greeting(hipbuild.ok("build", "--locked")["artifacts"][0]) == "v1"
        take("v2")
        assert hipbuild.fails(2, "build", "--locked")["code"] == "outdated-lock"
        assert greeting(hipbuild.ok("build")["artifacts"][0]) == "v2"


def test_a_build_supersedes_a_0_1_0_build_from_the_same_repository(hipbuild, plain):
    shutil.copytree(Path(__file__).parents[2] / "released/0.1.0/wheelhouse", "wheels")
    commit_all(plain.folder)
    url = "https://example.org/projects.git"
    call("git", "config", "--global", f"url.{plain.folder}.insteadOf", url)
    new = hipbuild.wheel(plain.recipe('[wheel]\nenv.TINY_NAME = "pure"', source=f'git = "{url}"'))
    assert "projects.git" not in manifest(new)["variant"]["source"]
    assert current("wheels/any/gfx90a/simple", "pure") == [file_name(new)]


def test_different_files_with_the_same_key_are_reported(hipbuild, plain):
    recipe = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "date +%N > tiny/x"')
    first = hipbuild.wheel(recipe)
    assert "stored a different" not in hipbuild.last.err
    Path(first["path"] + ".json").unlink()  # As if the first builder were still running checks.
    assert hipbuild.wheel(recipe)["sha256"] == first["sha256"]
    assert f"already stored a different {file_name(first)}" in hipbuild.last.err
    assert manifest(first)["checks"]


def test_non_utf_8_input_is_rejected_with_its_name(hipbuild, plain, monkeypatch):
    recipe, word = plain.recipe(OPTION), os.fsdecode(b"caf\xe9")
    assert (
        "option text is not valid UTF-8"
        in hipbuild.wheel_fails(2, recipe, f"-otext={word}")["message"]
    )
    assert "--ref is not valid UTF-8" in hipbuild.wheel_fails(2, recipe, "--ref", word)["message"]
    monkeypatch.setenv("WORD", word)
    monkeypatch.setenv("HIPBUILD_PASS_ENV", "WORD")
    assert "variable WORD is not valid UTF-8" in hipbuild.wheel_fails(2, recipe)["message"]
