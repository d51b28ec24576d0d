"""`hipbuild virtual-gpu`, and the GPU checks with AMD's real runtime on a virtual GPU."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.compiled import Compiler
from support.gpus import check_named

from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.find import toolchain_runtime
from hipbuild.rocm.runtime.rocblas import rocblas_gaps

PROGRAM = """
extern "C" int hipGetLastError(), hipDeviceSynchronize(), printf(const char*, ...);
extern "C" int hipFuncGetAttributes(void*, const void*);
__global__ void nothing() {}
int main(int count, char**) {
  char attributes[256];
  if (count > 1) return hipFuncGetAttributes(attributes, (const void*)nothing);
  nothing<<<1, 64>>>();
  printf("launch: %d, wait: %d\\n", hipGetLastError(), hipDeviceSynchronize());
  return 7;
}
"""


def on(arch, *command, **variables):
    arguments = [sys.executable, "-m", "hipbuild", "virtual-gpu", "--arch", arch, "--", *command]
    options = {"capture_output": True, "text": True, "env": os.environ | variables}
    return subprocess.run(list(map(str, arguments)), check=False, **options)


@pytest.fixture(scope="module")
def program(rocm, tmp_path_factory):
    return Compiler(rocm, tmp_path_factory.mktemp("program")).hip("p", "gfx1030", source=PROGRAM)


def test_a_program_starts_and_its_exit_code_is_passed_on(program):
    ran = on("RX 6800 XT", program)
    assert (ran.returncode, ran.stdout) == (7, "launch: 0, wait: 0\n")
    assert "no result is computed" in ran.stderr


def test_a_launch_for_another_target_crashes_and_that_is_explained(program):
    ran = on("RX 6700 XT", program)
    assert ran.returncode == 139
    assert "has code for gfx1030 but not for gfx1031" in ran.stderr
    assert on("RX 6700 XT", program, "ask for attributes").returncode == 218
    assert on("RX 6700 XT", program, HSA_OVERRIDE_GFX_VERSION="10.3.0").returncode == 7


def test_a_script_is_started_and_no_real_device_is_opened(rocm):
    Path("script").write_text(
        f"#!/usr/bin/env {sys.executable}\nimport ctypes, os\nctypes.CDLL('libamdhip64.so.7')\n"
        "for device in '/dev/kfd', '/dev/dri/renderD128':\n"
        "    print(os.readlink(f'/proc/self/fd/{os.open(device, os.O_RDWR)}'))\n"
    )
    Path("script").chmod(0o755)
    assert on("MI210", "./script").stdout.count("/memfd:virtual-gpu") == 2


@pytest.mark.usefixtures("rocm")
@pytest.mark.parametrize(
    ("status", "arguments", "hint"),
    [
        (2, "-- true", "--arch gfx90a"),
        (2, "--arch gfx11-generic -- true", "one of gfx1100"),
        (2, "--arch gfx90a -- ./absent", "after --"),
        (3, "--arch gfx1250 -- true", "--rocm"),
    ],
)
def test_invalid_arguments_are_rejected_with_a_hint(hipbuild, status, arguments, hint):
    assert hint in hipbuild("virtual-gpu", *arguments.split()).err
    assert hipbuild.last.status == status


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100,gfx90a"])
def test_the_probe_reports_wrong_answers(rocm, arch):
    ran = on(arch, sys.executable, "-m", "hipbuild", "probe", "--json")
    report = json.loads(ran.stdout)
    lanes = {gpu["target"].partition(":")[0]: gpu["wavefront_size"] for gpu in report["gpus"]}
    assert lanes == {name: 64 if name == "gfx90a" else 32 for name in arch.split(",")}
    probes = [check for check in report["checks"] if check["name"] == "gpu-probe"]
    assert {check["status"] for check in probes} == {"failed"}
    assert all("the arithmetic kernel gave" in check["detail"] for check in probes)
    assert ran.returncode == 5


@pytest.fixture
def trusting(tmp_path):
    """A hipbuild that continues after the probe, which always fails on a virtual GPU."""
    (tmp_path / "trusting.py").write_text(
        "from hipbuild.checks.gpu.kernels import GpuContext\nfrom hipbuild.cli import main\n"
        "GpuContext.obstacle = None\nmain()\n"
    )
    return [sys.executable, tmp_path / "trusting.py"]


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100,gfx90a"])
def test_gpu_code_passes_and_the_gemm_check_fails(libraries, managed, trusting, arch):
    managed.provide(["rocblas"], runtime=True)
    ran = on(arch, *trusting, "verify", libraries("gfx90a"), "--json")
    (report,) = json.loads(ran.stdout)["artifacts"]
    code = check_named(report, "gpu-code")
    assert (code["status"], code["gpu"], code.get("decisive")) == ("passed", "gfx90a", None)
    assert f"GPU {arch.count(',')}: 1 code object(s) loaded, and 2 kernel" in code["detail"]
    gemm = check_named(report, "gpu-gemm")
    assert (gemm["status"], "rocblas_sgemm gave" in gemm["detail"]) == ("failed", True)


@pytest.mark.parametrize(("arch", "has_kernels"), [("gfx90a", True), ("gfx950", False)])
def test_the_rocblas_prediction_matches_real_rocblas(hipbuild, managed, arch, has_kernels):
    managed.provide(["rocblas"], runtime=True)
    runtime = toolchain_runtime(managed)
    assert (not list(rocblas_gaps(runtime, [Target(arch)]))) == has_kernels
    shutil.unpack_archive(hipbuild.wheel("hip-probe")["path"], "probe", "zip")
    gemm = [sys.executable, "-m", "hip_probe", "gemm", "0", runtime.find("librocblas.so")]
    ran = on(arch, *gemm, PYTHONPATH="probe")
    assert ("rocblas_sgemm gave" if has_kernels else "Cannot read") in ran.stderr
