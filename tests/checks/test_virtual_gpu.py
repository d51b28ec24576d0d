"""AMD's real runtime loads device code on a virtual GPU."""

import re
import sys
from pathlib import Path

import pytest
from support.compiled import KERNELS
from support.gpus import check_named, statuses

from hipbuild.checks.loading.code_loader import BundleToLoad, CodeLoader
from hipbuild.checks.machine import connect
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.runtime.find import toolchain_runtime
from hipbuild.rocm.runtime.virtual_gpu import driver
from hipbuild.rocm.runtime.virtual_gpu.sample import sample_code

UNDEFINED = """
extern __attribute__((device, weak, visibility("default"))) int scale;
__global__ void scaled(int* x) { *x *= scale; }
"""
UNUSUAL = """
#include <hip/hip_runtime.h>
#include <cassert>
__managed__ int counter = 3;
__constant__ float table[4] = {1, 2, 3, 4};
struct Shape { virtual __device__ int sides() { return 3; } };
__global__ void all(int* x) {
  Shape* shape = new Shape;
  printf("%d %f", counter + shape->sides(), table[*x]);
  assert(*x);
}
"""


def result(hipbuild, path, *flags, status=0):
    ran = hipbuild("verify", path, "--json", *flags)
    assert ran.status == status, ran.err
    return check_named(ran.json["artifacts"][0], "virtual-gpu")


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("gfx906 gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1201", "finds 2 kernels; no kernel ran"),
        ("gfx11-generic gfx1100 gfx9-4-generic", "gfx11-generic (on gfx1101)"),
        ("gfx90a:xnack+ gfx90a:xnack- gfx942:sramecc-", "finds 2 kernels"),
    ],
)
def test_valid_code_passes_for_each_target(hipbuild, compiler, arch, expected):
    check = result(hipbuild, compiler.hip("k.so", arch))
    assert check["status"] == "passed"
    assert [text for text in (*arch.split(), expected) if text not in check["detail"]] == []


def test_the_kernel_count_matches_the_kernels_check(hipbuild, compiler):
    """A template is compiled into each source file that uses it, for each target."""
    source = (
        "template <class T> __global__ void shared(T* p) { *p = 2; }\n"
        "void NAME(long* p) { shared<<<1, 1>>>(p); }\n"
    )
    arch = "gfx90a gfx1100"
    objects = [compiler.hip(f"{name}.o", arch, f"-DNAME={name}", source=source) for name in "ab"]
    compiler.run("--hip-link", "-shared", "-fno-rtlib-add-rpath", *objects, "-o", "both.so")
    (verified,) = hipbuild("verify", compiler / "both.so", "--json").json["artifacts"]
    assert check_named(verified, "kernels")["detail"].startswith("1 kernel,")
    assert "finds 1 kernel;" in check_named(verified, "virtual-gpu")["detail"]


def test_unusual_but_valid_code_passes(hipbuild, compiler):
    (compiler / "all").mkdir()
    (compiler / "unusual.hip").write_text(UNUSUAL)
    flags = ["--offload-arch=gfx90a", "-fPIC", "-shared", "--hip-link", "-fno-rtlib-add-rpath"]
    compiler.run(*flags, "-O1", "unusual.hip", "-o", "all/unusual.so")
    compiler.hip("all/separable.so", "gfx90a", "-fgpu-rdc")
    compiler.hip("all/no-kernel.so", "gfx90a", source="__attribute__((device)) int n = 1;")
    compiler.hip("all/object.o", "gfx90a")
    compiler.hip("all/bundle.co", "gfx90a", "--offload-compress")
    compiler.hip("all/bare.hsaco", "gfx90a")
    (compiler / "later.c").write_text("extern int n; int get(void) { return n; }")
    amdgpu = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib", "-c", "-xc"]
    compiler.run(*amdgpu, "later.c", "-o", "all/to-be-linked.o")
    assert result(hipbuild, compiler / "all")["status"] == "passed"


def test_an_undefined_device_variable_fails_the_build(hipbuild, hip_project, wheelhouse):
    with (hip_project.folder / "kernel.hip").open("a") as source:
        source.write(UNDEFINED.replace("__global__", "__attribute__((global))"))
    error = hipbuild.wheel_fails(5, hip_project.recipe())
    assert "rejected tiny/libkernel.so on gfx90a" in error["message"]
    assert "The variable is undefined" in error["message"]
    assert "-fgpu-rdc" in error["hint"]
    assert not wheelhouse.exists()


def test_the_failure_identifies_the_broken_standalone_file(hipbuild, compiler):
    for name, source in {"a": KERNELS, "b": UNDEFINED, "c": KERNELS}.items():
        compiler.hip(f"loose/{name}.hsaco", "gfx1100", source=source)
    check = result(hipbuild, compiler / "loose", status=5)
    assert "rejected b.hsaco on gfx1100" in check["detail"]


@pytest.mark.parametrize(
    ("name", "code", "gpu", "reason"),
    [
        ("k.co", "gfx942", "gfx90a", "device kernel image is invalid"),
        ("k.co", "gfx90a:xnack+", "gfx90a", "device kernel image is invalid"),
        ("k.co", "gfx90a:sramecc-", "gfx90a", "device kernel image is invalid"),
        ("k.co", "gfx11-generic", "gfx1201", "device kernel image is invalid"),
        ("k.hsaco", "gfx942", "gfx90a", "is not compatible with the device ISA"),
        ("k.hsaco", "gfx90a:xnack+", "gfx90a", "is not compatible with the device ISA"),
        ("cut.hsaco", "gfx90a", "gfx90a", ""),
        ("lost.hsaco", "gfx90a", "gfx90a", "absent: named symbol not found"),
    ],
)
def test_the_runtime_rejects_incompatible_or_damaged_code(
    compiler, managed, shared_cache, name, code, gpu, reason
):
    """A build fails `targets` or `kernels` first, so this calls the loader directly."""
    file = compiler.hip(name, code)
    size = 1000 if name == "cut.hsaco" else file.stat().st_size
    library = driver.provide_driver(shared_cache, None, compiler.folder)
    with connect(Path(sys.executable), compiler.folder, seconds=60) as machine:
        loader = CodeLoader(machine, toolchain_runtime(managed), library)
        loaded = loader.load(Target.from_id(gpu), [BundleToLoad(str(file), 0, size, ["absent"])])
    assert (loaded.hip, loaded.culprit) == (None, str(file))
    assert reason in loaded.reason
    assert ("absent" in loaded.reason) == (name == "lost.hsaco")


def test_a_virtual_gpu_does_not_satisfy_require_gpu(hipbuild, hip_project):
    ran = hipbuild("wheel", hip_project.recipe(), "--arch=gfx90a", "--require-gpu", "--json")
    assert (ran.status, ran.json["errors"][0]["code"]) == (5, "gpu-required")
    found = statuses(ran.json["artifacts"][0])
    assert (found["virtual-gpu"], found["gpu-probe"]) == ("passed", "not-run")
    assert re.search(r"held +not-run", hipbuild("index", "list").out)


def test_variables_for_real_gpus_do_not_affect_the_virtual_gpu(hipbuild, libraries, monkeypatch):
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "HSA_XNACK"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert result(hipbuild, libraries("gfx90a:xnack-"))["status"] == "passed"


def test_the_cache_path_may_contain_a_space(hipbuild, libraries, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(tmp_path / "my cache"))
    assert result(hipbuild, libraries("gfx90a"))["status"] == "passed"
    parts = hipbuild.ok("cache", "prune", "--all")["parts"]
    assert next(part["size"] for part in parts if part["name"] == "virtual-gpu")


def test_the_driver_compiles_with_no_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "_FLAGS", f"{driver._FLAGS} -Werror")
    assert driver.provide_driver(tmp_path, None, tmp_path).exists()


class TestNotRun:
    def reason(self, hipbuild, library):
        check = result(hipbuild, library)
        assert check["status"] == "not-run"
        return check["detail"]

    def test_if_the_runtime_does_not_detect_the_gpu(self, hipbuild, libraries, gpus):
        gpus()
        assert "does not work with a virtual GPU" in self.reason(hipbuild, libraries("gfx90a"))

    def test_if_the_runtime_accepts_broken_code(self, hipbuild, libraries, monkeypatch):
        valid = sample_code(Target("gfx90a"), is_valid=True)
        monkeypatch.setattr(
            "hipbuild.checks.loading.code_loader.sample_code", lambda *_, **__: valid
        )
        assert "does not reject a broken sample" in self.reason(hipbuild, libraries("gfx90a"))

    def test_if_the_runtime_does_not_support_the_target(self, hipbuild, compiler):
        reason = self.reason(hipbuild, compiler.hip("k.so", "gfx1250 gfx90a", "-nogpulib"))
        assert "virtual GPU for gfx1250" in reason
        assert "loads the code for gfx90a" in reason

    def test_if_there_is_no_c_compiler(self, hipbuild, libraries, cache, monkeypatch):
        library = libraries("gfx90a")
        monkeypatch.setenv("PATH", "")
        assert "install gcc" in self.reason(hipbuild, library)

    def test_if_the_driver_is_not_preloaded(self, hipbuild, libraries, tmp_path, monkeypatch):
        """Otherwise HIP would open the machine's real GPU."""
        absent = tmp_path / "absent.so"
        monkeypatch.setattr("hipbuild.checks.loading.virtual_gpu.provide_driver", lambda *_: absent)
        assert "did not preload" in self.reason(hipbuild, libraries("gfx90a"))


def test_the_check_can_be_disabled(hipbuild, libraries, monkeypatch):
    monkeypatch.setenv("HIPBUILD_VIRTUAL_GPU", "off")
    assert "virtual-gpu" not in statuses(hipbuild.ok("verify", libraries("gfx90a"))["artifacts"][0])


@pytest.mark.parametrize(
    ("arch", "changes", "warning"),
    [
        (
            "gfx942",
            {".group_segment_fixed_size": "70000"},
            "70000 bytes of LDS, but the limit is 65536",
        ),
        ("gfx950", {".group_segment_fixed_size": "70000"}, None),
        ("gfx9-4-generic", {".group_segment_fixed_size": "70000"}, "the limit is 65536"),
        ("gfx906", {".vgpr_count": "300"}, "300 vector registers, but the limit is 256"),
        ("gfx90a", {".vgpr_count": "300"}, None),
        (
            "gfx90a",
            {".vgpr_count": "200\n    .reqd_workgroup_size: [1024, 1, 1]"},
            "the limit is 128",
        ),
    ],
)
def test_a_kernel_over_the_gpus_limits_causes_a_warning(hipbuild, compiler, arch, changes, warning):
    """The compiler rejects such kernels, so they are assembled, as generated kernels are."""
    assembly = compiler.hip("k.hsaco", arch, "-S").read_text()
    for key, value in changes.items():
        assembly = re.sub(rf"\{key}: +\d+", f"{key}: {value}", assembly)
    (compiler / "k.s").write_text(assembly)
    compiler.tool("clang", "--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "k.s", "-o", "k.hsaco")
    hipbuild.ok("verify", compiler / "k.hsaco")
    found = re.search(r"warning: .* cannot be launched on (.*)", hipbuild.last.err)
    assert warning in found[1] if warning else not found
