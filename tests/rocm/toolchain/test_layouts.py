"""Finding and testing an existing ROCm. All layouts except the managed one are fakes."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.stand_ins import LAYOUTS, stand_in_rocm
from support.wheels import llvm_targets, member

from hipbuild.base.errors import MissingError
from hipbuild.base.value_cache import ValueCache
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.toolchain.discover import _DEFAULT_LOCATIONS, discover
from hipbuild.rocm.toolchain.host import find_host
from hipbuild.rocm.toolchain.layouts import read_toolchain
from hipbuild.rocm.toolchain.self_test import run_self_test


def trial(toolchain, memo_dir):
    run_self_test(toolchain, find_host(None), [Target("gfx90a")], {}, ValueCache(memo_dir))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_read_and_compiles(rocm, tmp_path, monkeypatch, layout):
    root = stand_in_rocm(rocm, tmp_path / "hip", layout)
    clang_dir, device_libs, library_dir = (root / folder for folder in LAYOUTS[layout])
    if layout == "spack":
        monkeypatch.setenv("HIP_CLANG_PATH", str(clang_dir.resolve()))
        monkeypatch.setenv("HIP_DEVICE_LIB_PATH", str(device_libs))
    toolchain = read_toolchain(root, ambient=True)
    assert toolchain.clang.parent == clang_dir.resolve()
    assert (toolchain.device_libs, toolchain.library_dir) == (device_libs, library_dir)
    trial(toolchain, tmp_path)


def test_rocm_and_hip_have_separate_versions(rocm, tmp_path):
    toolchain = read_toolchain(stand_in_rocm(rocm, tmp_path / "r", hip="7.16", release="10.1.0"))
    assert (str(toolchain.rocm), toolchain.hip.release[:2]) == ("10.1.0", (7, 16))


@pytest.mark.parametrize("named_by", ["its usual place", "ROCM_PATH", "HIPBUILD_ROCM"])
def test_rocm_10_is_found_behind_the_symlinks_in_opt_rocm(
    hipbuild, rocm, tmp_path, monkeypatch, named_by
):
    top = tmp_path / "opt/rocm"
    core = stand_in_rocm(rocm, top / "core-10.1", hip="7.16", release="10.1.0")
    for name in ("core", "core-10"):
        (top / name).symlink_to(core.name)
    for name in ("bin", "lib", "include", "llvm", "amdgcn", "libexec", "share"):
        (top / name).symlink_to(f"{core.name}/{name}")
    if named_by == "its usual place":
        monkeypatch.setattr("hipbuild.rocm.toolchain.discover._DEFAULT_LOCATIONS", (str(top)[1:],))
    else:
        monkeypatch.setenv(named_by, str(top))
    planned = hipbuild.ok("wheel", "hip-probe", "--arch=gfx90a", "--dry-run")["planned"][0]
    assert planned["toolchain"].startswith(f"ROCm 10.1.0 (HIP 7.16) at {core}")


def test_the_clang_with_device_libraries_is_chosen(rocm, tmp_path):
    root = stand_in_rocm(rocm, tmp_path / "usr", "debian")
    shutil.copytree(root / "lib/llvm-22/bin", root / "lib/llvm-23/bin", symlinks=True)
    assert read_toolchain(root).clang == root / "lib/llvm-22/bin/clang++"


def test_spack_has_a_prefix_per_component(hipbuild, rocm, tmp_path, monkeypatch):
    monkeypatch.setenv("HIP_PATH", str(stand_in_rocm(rocm, tmp_path / "hip", "spack")))
    monkeypatch.setenv("HIP_CLANG_PATH", str(tmp_path / "llvm-amdgpu/bin"))
    monkeypatch.setenv("HIP_DEVICE_LIB_PATH", str(tmp_path / "rocm-device-libs/amdgcn/bitcode"))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(tmp_path / "hipblas"))
    (tmp_path / "hipblas/lib/cmake/hipblas").mkdir(parents=True)
    (tmp_path / "hipblas/lib/cmake/hipblas/hipblas-config.cmake").touch()
    found = hipbuild.ok("toolchain", "list")["toolchains"][0]
    assert (found["origin"], found["components"]) == ("HIP_PATH", ["hipblas"])


def test_rocm_is_found_in_each_search_location(rocm, tmp_path, monkeypatch):
    monkeypatch.setattr("hipbuild.rocm.toolchain.discover._DEFAULT_LOCATIONS", _DEFAULT_LOCATIONS)
    places = [
        "module",
        "tarball",
        "conda",
        "opt/rocm/core-7.12",
        "opt/rocm-6.10.0",
        "opt/rocm-6.4.1",
        "usr",
    ]
    roots = [stand_in_rocm(rocm, tmp_path / place) for place in places]
    (tmp_path / "opt/rocm-latest").symlink_to("rocm-6.4.1")
    monkeypatch.setenv("ROCM_PATH", str(roots[0]))
    monkeypatch.setenv("PATH", str(roots[1] / "bin"))
    monkeypatch.setenv("CONDA_PREFIX", str(roots[2]))
    assert [sighting.root for sighting in discover(None, tmp_path)] == roots


def test_an_existing_rocm_builds_and_nothing_is_installed(
    hipbuild, hip_project, rocm, tmp_path, no_toolchains, monkeypatch
):
    root = stand_in_rocm(rocm, tmp_path / "rocm", release="7.1.1")
    monkeypatch.setenv("ROCM_PATH", str(root))
    artifact = hipbuild.wheel(hip_project.recipe())
    assert "found by ROCM_PATH" in hipbuild.last.err
    assert "+rocm.7.1.gfx90a." in artifact["version"]
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx90a"]
    assert not no_toolchains.exists()

    monkeypatch.setenv("ROCM_PATH", str(root.rename(tmp_path / "mounted elsewhere")))
    assert hipbuild.wheel(hip_project.recipe())["cached"]


def test_a_successful_self_test_is_cached(hipbuild, plain, rocm, cache):
    recipe = plain.recipe('[requires]\nhip = ">=7"')
    hipbuild.wheel(recipe)
    assert hipbuild.last.err.count("testing the toolchain") == 1
    plain.greet("again")
    hipbuild.wheel(recipe)
    assert "testing the toolchain" not in hipbuild.last.err


def test_each_new_target_is_tested(rocm, tmp_path):
    libraries = shutil.copytree(rocm.device_libs, tmp_path / "bitcode")
    (libraries / "oclc_isa_version_942.bc").unlink()
    older = replace(rocm, device_libs=libraries)
    trial(older, tmp_path)
    with pytest.raises(MissingError) as caught:
        run_self_test(
            older, find_host(None), [Target("gfx90a"), Target("gfx942")], {}, ValueCache(tmp_path)
        )
    assert "cannot find ROCm device library for gfx942" in caught.value.detail


def test_headers_of_another_version_fail_the_self_test(rocm, tmp_path):
    root = stand_in_rocm(rocm, tmp_path / "rocm", hip="5.7")
    shutil.copy(rocm.root / "share/hip/version", root / "share/hip/version")
    with pytest.raises(MissingError, match="cannot build a test kernel") as caught:
        trial(read_toolchain(root), tmp_path)
    assert "the other ROCm's headers" in caught.value.hint


def test_a_gcc_without_libstdcxx_headers_fails_the_self_test(rocm, tmp_path):
    host = find_host(None)
    bare = tmp_path / "lib/gcc" / host.gcc_dir.parent.name / "99"
    bare.mkdir(parents=True)
    shutil.copy(host.gcc_dir / "crtbegin.o", bare)
    with pytest.raises(MissingError) as caught:
        run_self_test(
            rocm, replace(host, gcc_dir=bare), [Target("gfx90a")], {}, ValueCache(tmp_path)
        )
    assert "libstdc++ headers" in caught.value.hint


def test_a_broken_rocm_is_skipped_unless_it_is_requested(hipbuild, rocm, tmp_path, monkeypatch):
    root = stand_in_rocm(rocm, tmp_path / "rocm")
    (root / "include/hip/hip_runtime.h").unlink()
    (root / "include/hip/hip_runtime.h").write_text("#error damaged\n")
    monkeypatch.setenv("ROCM_PATH", str(root))
    (planned,) = hipbuild.ok("wheel", "hip-probe", "--arch=gfx90a", "--dry-run")["planned"]
    assert str(rocm.root.parent) in planned["toolchain"]
    assert f"skipping a toolchain: the ROCm at {root} cannot build" in hipbuild.last.err
    assert "damaged" in hipbuild.wheel_fails(3, "hip-probe", "--rocm", root)["detail"]


def test_an_incomplete_explicit_rocm_is_an_error(hipbuild, rocm, tmp_path):
    root = stand_in_rocm(rocm, tmp_path / "rocm")
    error = hipbuild.wheel_fails(3, "llama-cpp-python", "--rocm", root)
    assert "needs hipblas, rocblas" in error["message"]
    assert "--rocm 7.2.4" in error["hint"]
    (root / "amdgcn/bitcode").unlink()
    assert "rocm-device-libs" in hipbuild.wheel_fails(3, "hip-probe", "--rocm", root)["hint"]
    assert (
        "not a complete ROCm" in hipbuild.wheel_fails(3, "hip-probe", "--rocm", Path())["message"]
    )


def test_a_missing_host_compiler_is_an_error(hipbuild, monkeypatch):
    monkeypatch.setenv("HIPBUILD_HOST_COMPILER", "g++-0")
    assert hipbuild.wheel_fails(3, "hip-probe")["code"] == "missing-compiler"


def test_a_broken_rocm_sdk_program_is_ignored(hipbuild, tmp_path, monkeypatch):
    (program := tmp_path / "rocm-sdk").write_text("#!/moved/venv/bin/python\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [entry["origin"] for entry in hipbuild.ok("toolchain", "list")["toolchains"]] == [
        "managed"
    ]


def test_a_damaged_managed_toolchain_does_not_hide_the_others(
    hipbuild, rocm, tmp_path, no_toolchains, monkeypatch
):
    (no_toolchains / "rocm-7.2.4").mkdir(parents=True)
    (no_toolchains / "rocm-7.2.4/toolchain.json").write_text("{")
    monkeypatch.setenv("ROCM_PATH", str(stand_in_rocm(rocm, tmp_path / "rocm")))
    assert hipbuild.ok("toolchain", "list")["toolchains"][0]["origin"] == "ROCM_PATH"
    assert "is damaged" in hipbuild.last.err
    hipbuild.ok("toolchain", "remove", "7.2.4")
