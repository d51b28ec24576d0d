"""What a build sees, and what it is built with."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support.command import call, commit_all, is_running, wait_until
from support.wheels import build_environment, make_wheel, manifest, member

from hipbuild.base.bundled_programs import bundled
from hipbuild.base.settings.load import load_settings
from hipbuild.rocm.interpreter import find_interpreter

pytestmark = pytest.mark.heavy

WITH_ROCM = '[requires]\nhip = ">=6"\n'


def test_only_allowed_variables_are_passed_and_they_are_in_the_key(hipbuild, plain, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-DTOKEN=secret")
    recipe = plain.recipe()
    assert "CXXFLAGS" not in build_environment(hipbuild.wheel(recipe))

    monkeypatch.setenv("HIPBUILD_PASS_ENV", "CXXFLAGS,UNSET")
    allowed = hipbuild.wheel(recipe)
    assert build_environment(allowed)["CXXFLAGS"] == "-DTOKEN=secret"
    assert "secret" not in str(manifest(allowed))
    monkeypatch.setenv("CXXFLAGS", "-O1")
    assert not hipbuild.wheel(recipe)["cached"]


def test_the_targets_are_set_in_every_known_variable(hipbuild, plain, rocm, monkeypatch):
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx906")
    define = '[wheel]\ndefine = { MINE = "{targets:space}" }'
    seen = build_environment(
        hipbuild.wheel(plain.recipe(WITH_ROCM + define), "--fat", arch="gfx90a,gfx942")
    )
    defines = dict(word[2:].split("=", 1) for word in shlex.split(seen["CMAKE_ARGS"]))
    for name in ("GPU_TARGETS", "AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES"):
        assert seen[name] == defines[name] == "gfx90a;gfx942"
    assert seen["PYTORCH_ROCM_ARCH"] == "gfx90a;gfx942"
    assert defines["CMAKE_INTERPROCEDURAL_OPTIMIZATION"] == "OFF"
    assert defines["CMAKE_HIP_COMPILER_LAUNCHER"] == seen["CMAKE_HIP_COMPILER_LAUNCHER"]
    assert defines["MINE"] == "gfx90a gfx942"
    assert defines["CMAKE_HIP_COMPILER"] == seen["HIPCXX"]
    assert f"--rocm-device-lib-path={seen['HIP_DEVICE_LIB_PATH']}" in shlex.split(seen["HIPFLAGS"])


def test_an_option_value_is_passed_literally(hipbuild, plain):
    text = "$(touch x) {targets} 'a b'; \\ é"
    recipe = plain.recipe(
        '[options.text]\ndefault = ""\n[wheel]\nenv.TEXT = "{option.text}"\n'
        'define.TEXT = "{option.text}"\nconfig-settings.text = "{option.text}"'
    )
    seen = build_environment(hipbuild.wheel(recipe, "-o", f"text={text}"))
    assert (seen["TEXT"], seen["config"]) == (text, {"text": text})
    assert shlex.split(seen["CMAKE_ARGS"])[-1] == f"-DTEXT={text}"


def test_jobs_reach_the_build_and_not_the_key(hipbuild, plain):
    seen = build_environment(hipbuild.wheel(plain.recipe(), "-j", "7"))
    assert (seen["CMAKE_BUILD_PARALLEL_LEVEL"], seen["MAX_JOBS"]) == ("7", "7")
    assert hipbuild.wheel(plain.recipe(), "-j", "3")["cached"]


def test_a_repository_above_the_cache_does_not_leak_in(hipbuild, plain, cache):
    cache.mkdir()
    commit_all(cache)
    error = hipbuild.wheel_fails(4, plain.recipe('[wheel]\nenv.TINY_SCRIPT = "git log"'))
    assert "not a git repository" in Path(error["hint"].split()[-1]).read_text()


def test_ninjas_count_is_reported_until_it_is_complete(hipbuild, plain, monkeypatch):
    monkeypatch.setattr("hipbuild.cli.display._SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr("hipbuild.cli.display._LogLines._keep_alive", lambda _: None)
    hipbuild.wheel(plain.recipe("[cmake]", device_code='"jit"'))
    assert re.findall(r"compiling: (\d of \d)", hipbuild.last.err) == ["1 of 2"]


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("c++: fatal error: Killed signal terminated program cc1plus", "fewer jobs with -j"),
        ("g++: error: unrecognized command-line option `--offload-arch=gfx90a`", '= "{clang}"'),
        ('CMake Error: By not providing "Findhipfft.cmake"', 'requires.components = ["hipfft"]'),
        ("k.hip:1:1: fatal error: 'rocprim/rocprim.hpp' file not found", '["rocprim"]'),
        ("/usr/bin/ld: cannot find -lomp: No such file or directory", '["openmp"]'),
        ("LookupError: setuptools-scm was unable to detect version", "top-level key version"),
        ("m.cpp:1:1: fatal error: Python.h: No such file or directory", "python3-dev"),
    ],
)
def test_a_known_error_has_a_hint(hipbuild, plain, line, cure):
    (plain.folder / "output").write_text(f"{line}\n")
    error = hipbuild.wheel_fails(4, plain.recipe('[wheel]\nenv.TINY_SCRIPT = "cat output; false"'))
    assert error["detail"] == line
    assert cure in error["hint"]


def test_leftover_processes_are_killed_and_do_not_block_the_build(hipbuild, plain):
    recipe = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "sleep 600 & echo $! > tiny/pid"')
    pid = int(member(hipbuild.wheel(recipe), "pid"))
    wait_until(lambda: not is_running(pid))


def test_a_project_that_is_not_a_python_package_is_an_error(hipbuild, plain):
    (plain.folder / "pyproject.toml").unlink()
    assert "pyproject.toml" in hipbuild.wheel_fails(4, plain.recipe())["message"]


def test_a_missing_backend_is_an_error(hipbuild, plain):
    (plain.folder / "backend.py").unlink()
    assert "backend" in hipbuild.wheel_fails(4, plain.recipe())["message"].lower()


class TestBuildRequirements:
    def test_they_stay_as_first_resolved_until_update(self, hipbuild, plain, index, server, cache):
        for name in ("static", "dynamic"):
            make_wheel(index, name, "1.0", {})
        plain.require("static")
        recipe = plain.recipe('[wheel]\nenv.TINY_REQUIRES = "dynamic"')
        first = hipbuild.wheel(recipe)
        assert build_environment(first)["installed"] == ["dynamic==1.0", "static==1.0"]
        assert hipbuild.wheel(recipe, "--update")["cached"]

        make_wheel(index, "dynamic", "2.0", {})
        shutil.rmtree(cache)
        server.requests.clear()
        assert hipbuild.wheel(recipe)["path"] == first["path"]
        assert server.requests == []

        updated = hipbuild.wheel(recipe, "--update")
        assert build_environment(updated)["installed"] == ["dynamic==2.0", "static==1.0"]
        assert updated["version"] != first["version"]
        assert hipbuild.wheel(recipe)["path"] == updated["path"]

    def test_the_pins_are_the_same_for_every_python(self, hipbuild, plain, index):
        make_wheel(index, "backport", "1.0", {})
        plain.require('backport; python_version < "3.10"')
        artifact = hipbuild.wheel(plain.recipe())
        assert build_environment(artifact)["installed"] == []
        assert manifest(artifact)["build_requirements"]["pins"] == [
            "backport==1.0 ; python_full_version < '3.10'"
        ]

    def test_an_offline_rebuild_takes_them_from_the_cache(self, hipbuild, plain, index, server):
        make_wheel(index, "static", "1.0", {})
        plain.require("static")
        hipbuild.wheel(plain.recipe())
        server.requests.clear()
        plain.greet("again")
        assert not hipbuild.wheel(plain.recipe(), "--offline")["cached"]
        assert server.requests == []

    @pytest.mark.usefixtures("index")
    def test_one_that_no_index_has(self, hipbuild, plain):
        plain.require("absent")
        assert "absent" in hipbuild.wheel_fails(3, plain.recipe())["message"]


class TestPython:
    def test_the_default_is_the_active_venv_then_the_projects(self, tmp_path, monkeypatch):
        def default():
            return find_interpreter(None, load_settings().project_dir).executable

        for venv in (Path(".venv").absolute(), tmp_path / "active"):
            call(bundled("uv"), "venv", "--no-config", "--no-cache", "-p", sys.executable, venv)
        assert default() == Path(".venv/bin/python").absolute()
        monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
        assert default() == tmp_path / "active/bin/python"

    @pytest.mark.parametrize("python", ["nowhere/python", "/bin/true"])
    def test_what_is_not_a_python(self, hipbuild, plain, python):
        assert hipbuild.wheel_fails(2, plain.recipe(), "--python", python)["code"] == "bad-python"

    def test_only_the_required_library_directories_are_passed_on(self, tmp_path, monkeypatch):
        libc = next(
            line for line in Path("/proc/self/maps").read_text().split() if "/libc." in line
        )
        monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{Path(libc).parent}")
        interpreter = find_interpreter(sys.executable, Path.cwd())
        assert interpreter.environment == {"LD_LIBRARY_PATH": str(Path(libc).parent)}

    def test_a_wheel_for_another_python_is_not_taken_for_this_ones(self):
        interpreter = find_interpreter(sys.executable, Path.cwd())
        own = "cp{}{}".format(*sys.version_info)
        fits = [f"{own}-{own}", "py3-none", "cp39-abi3", "cp39-cp39", "cp399-abi3"]
        assert [interpreter.can_install(f"{tag}-linux_x86_64") for tag in fits] == [
            *(True, True, True),
            *(False, False),
        ]
