"""Files that have the right device code but cannot be used on this system."""

import shutil
import sys
from pathlib import Path

import pytest
from support.command import REPOSITORY, call
from support.compiled import wheel_of

LOAD_LIBRARIES = REPOSITORY / "src/hipbuild/checks/remote/load_libraries.py"


@pytest.fixture
def dll(compiler):
    """A DOS header before a real bundle, which is all that hipbuild reads of a DLL."""
    bundle = compiler.hip("k.co", "gfx90a").read_bytes()
    (compiler / "k.dll").write_bytes(b"MZ".ljust(4096, b"\0") + bundle)
    return compiler / "k.dll"


@pytest.mark.parametrize(
    ("tag", "member", "reason"),
    [("any", "k.dll", "built for Windows"), ("win_amd64", "k.co", "its tag is win_amd64")],
)
def test_a_windows_wheel_is_not_compatible(hipbuild, dll, tag, member, reason):
    wheel = wheel_of(Path(f"p-1-py3-none-{tag}.whl"), {f"p/{member}": dll.with_name(member)})
    assert reason in hipbuild.fails(5, "inspect", wheel, "--arch=gfx90a")["message"]
    assert reason in hipbuild.fails(5, "verify", wheel)["message"]


def test_a_dll_beside_a_linux_library_is_ignored(hipbuild, compiler, dll):
    contents = {"p/k.dll": dll, "p/k.so": compiler.hip("k.so", "gfx1030")}
    wheel = wheel_of(Path("p-1-py3-none-linux_x86_64.whl"), contents)
    hipbuild.ok("inspect", wheel, "--arch=gfx1030")
    hipbuild.fails(5, "inspect", wheel, "--arch=gfx90a")


@pytest.mark.parametrize(
    "name",
    ["libamdhip64.so", "libamdhip64-1a2b3c4d.so.7.2.0", "libamdhip64.so.7.15.26333-0000000"],
)
def test_a_second_hip_runtime_is_counted_whatever_its_version(compiler, name):
    first = compiler.cpp("libamdhip64.so.7.2.53211", "")
    second = shutil.copy(first, compiler / name)
    assert "HIP runtimes: 2" in call(sys.executable, LOAD_LIBRARIES, first, second)
