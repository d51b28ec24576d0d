"""End-to-end builds, from recipe to index, with the real ROCm."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.command import REPOSITORY, call
from support.gpus import check_named, statuses
from support.wheels import install, llvm_runpath, llvm_targets, manifest, member

CMAKE = "[cmake]\ndefine = {{ {} }}\n[options.block]\ndefault = 64\n"
RIGHT = 'TINY_HIP = true, TINY_ARCHS = "{targets}"'


@pytest.mark.quick
def test_a_build_is_verified_published_and_installed(hipbuild, hip_project, rocm, tmp_path):
    artifact = hipbuild.wheel(hip_project.recipe(CMAKE.format(RIGHT)), arch="MI210")
    assert "compiling" in hipbuild.last.err

    version = f"1.0+rocm.7.2.gfx90a.h{manifest(artifact)['key'][:8]}"
    assert artifact["path"].endswith(f"wheels/files/tiny/tiny-{version}-py3-none-linux_x86_64.whl")
    assert (artifact["version"], artifact["targets"]) == (version, ["gfx90a"])
    passed = ("device-code", "targets", "kernels", "runpath", "wheel", "host", "libraries", "load")
    passed += ("virtual-gpu",)
    not_run = ("torch", "rocm", "gpu-probe", "gpu-gemm", "gpu-code")
    assert statuses(artifact) == dict.fromkeys(passed, "passed") | dict.fromkeys(not_run, "not-run")
    assert manifest(artifact)["checks"] == artifact["checks"]
    assert "own ROCm 7.2.4, because neither" in check_named(artifact, "load")["detail"]
    library = member(artifact, "libkernel.so")
    assert llvm_targets(rocm, library) == ["gfx90a"]
    assert llvm_runpath(rocm, library) == [("RUNPATH", "/opt/rocm/lib")]
    assert "libamdhip64.so.7" in manifest(artifact)["needs"]["libraries"]
    for installer in ("pip", "uv"):
        index = Path("wheels/rocm7.2/gfx90a/simple").absolute()
        assert install(installer, index, "tiny", tmp_path / installer) == version


@pytest.mark.quick
def test_a_project_that_ignores_the_targets_is_refused(hipbuild, hip_project, wheelhouse):
    error = hipbuild.wheel_fails(5, hip_project.recipe(CMAKE.format("TINY_HIP = true")))
    assert "tiny/libkernel.so has code for gfx906, not gfx90a" in error["message"]
    assert not wheelhouse.exists()


def test_a_project_that_builds_for_the_cpu_is_refused(hipbuild, hip_project, wheelhouse):
    error = hipbuild.wheel_fails(5, hip_project.recipe(CMAKE.format("TINY_ROCM = true")))
    assert "found no device code in tiny/libkernel.so" in error["message"]
    assert not wheelhouse.exists()


def test_a_compile_error_is_shown_and_the_full_log_is_kept(hipbuild, hip_project):
    with (hip_project.folder / "kernel.hip").open("a") as file:
        file.write("int broken = no_such_name;\n")
    error = hipbuild.wheel_fails(4, hip_project.recipe(CMAKE.format(RIGHT)))
    assert "kernel.hip:6: error: use of undeclared identifier" in error["detail"].split("\n")[0]
    log = Path(error["hint"].removeprefix("the full log is ")).read_text()
    assert "The HIP compiler identification is Clang" in log
    assert "ninja: build stopped" in log


def test_only_a_change_triggers_a_rebuild_with_a_new_name(hipbuild, hip_project, rocm):
    option = '[options.level]\ndefault = 1\n[wheel]\nenv.TINY_FLAGS = "-O{option.level}"\n'
    recipe = hip_project.recipe(option + hip_project.patch("hi"))
    first = hipbuild.wheel(recipe)
    assert hipbuild.wheel(recipe) == first | {"cached": True}
    assert "building" not in hipbuild.last.err

    other_target = hipbuild.wheel(recipe, arch="gfx1100")
    assert "published build: targets" in hipbuild.last.err
    assert llvm_targets(rocm, member(other_target, ".so")) == ["gfx1100"]
    other_option = hipbuild.wheel(recipe, "-o", "level=2")
    assert "published build: options" in hipbuild.last.err
    hip_project.patch("ho")
    other_patch = hipbuild.wheel(recipe)
    assert "published build: patches" in hipbuild.last.err

    builds = [first, other_target, other_option, other_patch]
    assert not any(artifact["cached"] for artifact in builds)
    assert len({artifact["version"] for artifact in builds}) == 4


def test_a_fat_wheel_is_listed_under_each_of_its_targets(hipbuild, hip_project, rocm, wheelhouse):
    recipe = hip_project.recipe()
    artifact = hipbuild.wheel(recipe, "--fat", arch="gfx90a:xnack+, gfx11-generic")
    assert "+rocm.7.2.multi.h" in artifact["version"]
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx11-generic", "gfx90a:xnack+"]
    for folder in ("gfx90a_xnack-on", "gfx11-generic"):
        page = wheelhouse / "rocm7.2" / folder / "simple/tiny/index.html"
        assert artifact["sha256"] in page.read_text()
    assert hipbuild.wheel(recipe, "--fat", arch="gfx11-generic;gfx90a:xnack+")["cached"]


def test_a_failing_target_does_not_stop_the_others(hipbuild, hip_project):
    ran = hipbuild("wheel", hip_project.recipe(), "--arch", "gfx90b,gfx90a", "--json")
    assert ran.status == 2
    assert [artifact["targets"] for artifact in ran.json["artifacts"]] == [["gfx90a"]]
    assert "does not support the target gfx90b" in ran.json["errors"][0]["message"]


def test_an_unknown_component_is_an_error(hipbuild, hip_project):
    error = hipbuild.wheel_fails(3, hip_project.recipe('[requires]\ncomponents = ["hipblass"]'))
    assert error["code"] == "missing-component"
    assert "did you mean hipblas?" in error["hint"]


def test_a_failing_patch_stops_the_build_before_the_compiler(hipbuild, hip_project):
    hip_project.greet("changed upstream")
    error = hipbuild.wheel_fails(4, hip_project.recipe(hip_project.patch("hi")))
    assert "hunk 1 of tiny/__init__.py" in error["message"]


def test_scikit_build_core_works_in_paths_with_spaces(hipbuild, rocm, tmp_path, monkeypatch):
    odd = tmp_path / "my files é"
    shutil.copytree(REPOSITORY / "examples", odd)
    (odd / "toolchains").symlink_to(os.environ["HIPBUILD_TOOLCHAIN_DIR"])
    monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(odd / "toolchains"))
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(odd / "cache"))
    artifact = hipbuild.wheel(
        odd / "saxpy.toml", "--fat", "--wheelhouse", odd / "out", arch="gfx90a gfx1100"
    )
    assert sorted(llvm_targets(rocm, member(artifact, ".so"))) == ["gfx1100", "gfx90a"]

    install("pip", artifact["indexes"][0], "saxpy", tmp_path / "site")
    check = "import saxpy; print(saxpy.saxpy.__name__)"
    assert call(*rocm.run_prefix(), sys.executable, "-c", check, cwd=tmp_path / "site") == "saxpy\n"


@pytest.mark.usefixtures("rocm")
def test_the_python_api_builds_a_wheel(capsys):
    import hipbuild

    with pytest.raises(hipbuild.InputError, match="gxf90a is not a GPU target"):
        hipbuild.build("hip-probe", arch="gxf90a")
    (artifact,) = hipbuild.build(
        REPOSITORY / "examples/saxpy.toml", arch=["MI300X"], wheelhouse="w"
    )
    assert artifact.path.parent == Path("w/files/saxpy").absolute()
    assert artifact.targets == ("gfx942",)
    assert capsys.readouterr() == ("", "")
