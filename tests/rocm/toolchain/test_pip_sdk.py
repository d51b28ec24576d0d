"""AMD's pip SDK, from a fake index, since no registry has the real packages."""

from pathlib import Path

import pytest
from support.stand_ins import stand_in_rocm
from support.wheels import llvm_targets, make_wheel, member

PROGRAM = """
import pathlib, shutil, sys

def main():
    root = pathlib.Path(__file__).with_name("_rocm_sdk_devel")
    if sys.argv[1:] == ["init"]:
        import rocm_sdk_devel
        shutil.copytree(rocm_sdk_devel.CONTENTS, root, symlinks=True)
    elif sys.argv[1:] == ["version"]:
        print("10.1.0")
    elif sys.argv[1:] == ["path", "--root"] and root.exists():
        print(root)
    else:
        sys.exit(1)
"""
EXTRAS = """\
Provides-Extra: devel
Provides-Extra: libraries
Requires-Dist: rocm-sdk-devel; extra == 'devel'
Provides-Extra: device-gfx90a
Requires-Dist: rocm-sdk-device-gfx90a; extra == 'device-gfx90a'
Provides-Extra: device-gfx942
Requires-Dist: rocm-sdk-device-gfx942; extra == 'device-gfx942'
"""


@pytest.fixture
def amd_index(rocm, server, index, tmp_path, no_toolchains):
    folder = server.folder / "amd"
    contents = stand_in_rocm(rocm, tmp_path / "contents", "amd-new", hip="7.16")
    scripts = {"INFO/entry_points.txt": "[console_scripts]\nrocm-sdk = rocm_sdk:main\n"}
    make_wheel(folder, "rocm", "10.1.0", {"rocm_sdk.py": PROGRAM, **scripts}, EXTRAS)
    devel = {"rocm_sdk_devel.py": f"CONTENTS = {str(contents)!r}"}
    make_wheel(folder, "rocm-sdk-devel", "10.1.0", devel)
    for gpu in ("gfx90a", "gfx942"):
        make_wheel(folder, f"rocm-sdk-device-{gpu}", "10.1.0", {f"kernels_{gpu}.py": ""})
    make_wheel(index, "rocm", "10.1.9", {})  # PyPI's stub.
    return f"{server.url}/amd"


def test_the_sdk_can_be_installed_used_moved_and_removed(
    hipbuild, hip_project, amd_index, rocm, no_toolchains, monkeypatch
):
    hipbuild.ok("toolchain", "install", "10.1", "--index", amd_index)
    artifact = hipbuild.wheel(hip_project.recipe())
    assert "using ROCm 10.1.0 (HIP 7.16)" in hipbuild.last.err
    assert "+rocm.10.1.gfx90a." in artifact["version"]
    assert llvm_targets(rocm, member(artifact, ".so")) == ["gfx90a"]

    moved = no_toolchains.rename(no_toolchains.with_name("moved"))
    monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(moved))
    assert hipbuild.wheel(hip_project.recipe(), "--rocm", "10.1")["cached"]
    hipbuild.ok("toolchain", "remove", "10.1.0")
    assert not list(moved.glob("rocm-*"))


def test_the_device_package_for_each_gpu_is_installed(hipbuild, amd_index, no_toolchains):
    for arch, expected in (("MI210", ["gfx90a"]), ("gfx942", ["gfx90a", "gfx942"])):
        hipbuild.ok("toolchain", "install", "10.1", "--index", amd_index, "--arch", arch)
        found = sorted(path.stem for path in no_toolchains.glob("*/venv/lib/*/*/kernels_*.py"))
        assert found == [f"kernels_{gpu}" for gpu in expected]


def test_an_sdk_in_the_users_venv_is_found(hipbuild, amd_index, no_toolchains, monkeypatch):
    home = hipbuild.ok("toolchain", "install", "10.1.0", "--index", amd_index)["path"]
    (no_toolchains / home / "venv").rename(venv := no_toolchains.with_name("venv"))
    monkeypatch.setenv("HIPBUILD_PYTHON", str(venv))
    found = hipbuild.ok("toolchain", "list")["toolchains"][0]
    assert (found["origin"], found["rocm"]) == ("rocm-sdk", "10.1.0")
    assert found["path"].endswith("_rocm_sdk_devel")


@pytest.mark.usefixtures("amd_index")
def test_an_index_with_only_the_stub_leaves_nothing_behind(hipbuild, server, no_toolchains):
    error = hipbuild.fails(3, "toolchain", "install", "10.1", "--index", f"{server.url}/simple")
    assert "PyPI has only stubs" in error["hint"]
    assert not list(no_toolchains.glob("rocm-*"))


def test_the_sdk_is_private_unless_its_location_is_configured(
    hipbuild, amd_index, tmp_path, monkeypatch
):
    def install():
        return Path(hipbuild.ok("toolchain", "install", "10.1", "--index", amd_index)["path"])

    placed = install()
    assert placed.stat().st_mode == placed.parent.stat().st_mode

    monkeypatch.delenv("HIPBUILD_TOOLCHAIN_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    default = install()
    assert default.stat().st_mode & 0o077 == 0
    default.chmod(0o755)  # The permissions that 0.2.0 used.
    assert install().stat().st_mode & 0o077 == 0
