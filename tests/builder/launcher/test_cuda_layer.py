"""The CUDA compatibility layer with the real compiler, and against an NVIDIA GPU's answers."""

import subprocess
from pathlib import Path

import pytest
from support.command import call
from support.device_code import section
from support.stand_ins import python_with_torch
from support.wheels import manifest

from hipbuild.builder.launcher.cuda import layer
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.steps.cuda_layer import install_layer, intrinsic_names
from hipbuild.rocm.toolchain.host import find_host

TESTS = Path(__file__).parents[2]
CSRC = TESTS.parent / "csrc"
KERNEL = """#include <hip/hip_runtime.h>
{head}
__global__ void work(float* y) {{
  float v = y[threadIdx.x];
  {body}
  y[threadIdx.x] = v;
}}
"""
MIXED = "for (int d = warpSize / 2; d; d /= 2) v += __shfl_down_sync(0xffffffff, v, d);"
# As in torch: it converts to both, so HIP's shuffles are ambiguous.
HALF = """#include <hip/hip_fp16.h>
namespace c10 { struct Half { __half h; __device__ operator float() const { return h; }
                              __device__ operator __half() const { return h; } }; }"""


def test_the_layer_gives_nvidias_answers_on_32_and_on_64_lanes():
    model = TESTS / "wavefront_model"
    includes = [f"-I{path}" for path in (model, CSRC / "cuda_compat/include", CSRC / "probe/src")]
    call(
        find_host(None).cxx, "-std=c++17", "-O0", "-w", *includes, model / "main.cpp", "-o", "model"
    )
    answers = (CSRC / "probe/src/cuda_answers.inc").read_text().splitlines()[1:]
    for lanes in ("32", "64"):
        assert call("./model", lanes).splitlines() == answers


@pytest.fixture
def compile_kernel(rocm, tmp_path, capfd):
    """Compile a kernel through the layer. Return its machine code, or else the errors."""
    project, clang = tmp_path / "source", str(rocm.clang)
    for name in ("source", "launcher", "site"):
        (tmp_path / name).mkdir()
    places = [(str(tmp_path), ".")]
    setup = Setup(str(tmp_path), places, {}, [clang], [], False, False, [], None, {}, "no-pool")

    def run(body, head="", *, targets=("gfx90a",), flags=(), has_layer=True):
        source, output = project / "k.hip", tmp_path / "k.o"
        source.write_text(KERNEL.format(head=head, body=body))
        install_layer(tmp_path, project, tmp_path / "site", standard=17, vouched=[], targets=[])

        def compile_with(arguments):
            only = ["--offload-device-only", "--no-gpu-bundle-output"] if len(targets) == 1 else []
            return subprocess.run([clang, *arguments, *only], check=False).returncode

        arguments = [*rocm.hip_flags(find_host(None)), "-O3", *flags, "-c", str(source)]
        arguments += ["-o", str(output), *(f"--offload-arch={target}" for target in targets)]
        if has_layer:
            status = layer.launch(compile_with, clang, arguments, setup)
        else:
            status = compile_with(arguments)
        return capfd.readouterr().err if status else section(output.read_bytes(), ".text")

    return run


def test_cuda_code_compiles_for_a_wavefront_of_64(compile_kernel):
    head = f"""{HALF}
    #include <hip/hip_bf16.h>
    #include <hip/hip_cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    #include "device_launch_parameters.h"
    #include <array>
    namespace cg = cooperative_groups;
    namespace hipcub {{ struct DoubleBuffer {{}}; }}
    enum {{ FULL = 0xffffffff }};
    __global__ void other(const __grid_constant__ cub::DoubleBuffer) {{ __trap(); }}
    auto set() {{ return hipFuncSetAttribute(other, hipFuncAttributeMax, 0); }}
    __device__ c10::Half __shfl_sync(unsigned mask, c10::Half own, int lane) {{
      return {{__shfl_sync(mask, own.h, lane)}};
    }}"""
    body = """
    c10::Half h{v};
    v += __shfl_sync(~0u, h, 1) + __shfl_up_sync(FULL, h, 1) + __shfl_down(h, 1, 32);
    v += float(__shfl_xor_sync(-1, nv_bfloat16(v), 1));
    unsigned mask = __activemask();
    v += __ballot_sync(mask, v > 0) + __reduce_add_sync(uint32_t(-1), 1);
    v += __vsub4(v, 1) + __ldcg(y) + __vabs4(v) + __vsadu2(v, 1) + umin(v, 1) + __tanhf(v);
    v += __dp4a(*(char4*)y, *(char4*)y, 0) + __dp4a(int(v), 1, 0);
    v += __low2float(__hmax2(*(__half2*)y, __half2{}));
    v += __low2float(__hmax2(*(nv_bfloat162*)y, nv_bfloat162{}));
    __syncwarp(mask);
    auto tile = cg::tiled_partition<32>(cg::this_thread_block());
    v = cg::reduce(cg::labeled_partition(tile, int(v)), v, cg::plus<float>());
    v = cg::reduce(cg::coalesced_threads(), v, cg::less<float>());
    v += tile.shfl_xor(float3{v, v, v}, 1).z + tile.shfl(h, 1) + float(tile.shfl_up(h.h, 1));
    v += float(atomicAdd((__half*)y, h.h)) + __low2float(atomicAdd((__half2*)y, {}));
    v += float(atomicAdd((nv_bfloat16*)y, nv_bfloat16(v)));
    atomicAdd((nv_bfloat162*)y, __hadd2(__floats2bfloat162_rn(v, 1), __float2bfloat162_rn(v)));
    v += std::array<float, 2>{1, v}.at(v);"""
    code = compile_kernel(body, head, flags=["--use_fast_math", "-Xptxas", "-v"])
    assert isinstance(code, bytes), code


def test_every_intrinsic_can_be_declared_beside_hips_own(compile_kernel):
    head = f"""struct Mentions {{ int {", ".join(intrinsic_names("intrinsics.h"))}; }};
    struct Calls {{ int first(), {"(), ".join(intrinsic_names("arithmetic.h"))}(); }};"""
    code = compile_kernel("", head)
    assert isinstance(code, bytes), code


def test_code_for_rocm_keeps_its_machine_code(compile_kernel):
    head = """
    template <class T>
    __device__ T __shfl_xor_sync(unsigned, T v, int m) { return __shfl_xor(v, m); }
    __device__ inline int __dp4a(int a, int b, int c) { return a * b + c; }
    #define __trap() abort()
    __constant__ float umin, umax;
    typedef float nv_half;"""
    body = """
    const int half = warpSize / 2;
    for (int d = half; d; d /= 2) v += __shfl_xor_sync(~0u, v, d) + __shfl_up_sync(~0ull, v, d);
    nv_half sum = __dp4a(v, 2u, __popcll(__activemask())) + __ldg(y);
    v += sum + umin * umax;"""
    assert compile_kernel(body, head) == compile_kernel(body, head, has_layer=False) != b""


@pytest.mark.parametrize(
    ("head", "body", "targets", "expected"),
    [
        ("", MIXED, ["gfx1100", "gfx942"], "k.hip:5:1: error: hipbuild: warpSize is 64; gfx942"),
        (
            "#define WARP_SIZE 64",
            MIXED.replace("warpSize", "WARP_SIZE"),
            ["gfx1100"],
            "k.hip:2:1: error: hipbuild: WARP_SIZE is hard-coded as 64",
        ),
        (HALF, "v = __shfl(c10::Half{v}, 1);", ["gfx90a"], "k.hip:7:1: error: hipbuild: __shfl"),
        (
            "",
            "__shared__ float s[warpSize]; s[threadIdx.x % 32] = v;",
            ["gfx90a"],
            "`threadIdx.x % 32` assumes 32 lanes",
        ),
        ("constexpr int n = warpSize;", "", ["gfx90a", "gfx1100"], "host code can see this"),
    ],
    ids=["fat", "64-on-32", "half", "constant", "constant-in-fat"],
)
def test_mixed_sizes_are_refused_with_the_line(compile_kernel, head, body, targets, expected):
    assert expected in compile_kernel(body, head, targets=targets)


def test_warp_size_is_each_targets_own_constant(compile_kernel):
    body = """
    __shared__ float sums[1024 / warpSize];
    v += std::min(int(v), warpSize);
    #ifdef __HIP_DEVICE_COMPILE__
    static_assert(warpSize == (IS_RDNA ? 32 : 64));
    #endif"""
    head = "#ifdef __GFX11__\n#define IS_RDNA 1\n#else\n#define IS_RDNA 0\n#endif"
    code = compile_kernel(body, head, targets=["gfx90a", "gfx1100"])
    assert isinstance(code, bytes), code


def test_a_query_in_another_file_is_refused(compile_kernel, tmp_path):
    (tmp_path / "source/launch.cpp").write_text("\nint block = at::cuda::warp_size();")
    errors = compile_kernel("v = __shfl_sync(~0u, v, 0);")
    assert "launch.cpp:2:1: error: hipbuild: cuda::warp_size is 64 in host code" in errors


def test_a_recipe_can_vouch_and_warnings_survive_both_caches(hipbuild, hip_project):
    python = python_with_torch(Path("venv").absolute(), "7.2")
    kernel = KERNEL.format(head="#define WARP_SIZE 32", body=MIXED)
    (hip_project.folder / "kernel.hip").write_text(kernel)

    def recipe(cuda=""):
        return hip_project.recipe(f"[requires]\ntorch = true\n[cuda]\n{cuda}"), "--python", python

    artifact = hipbuild.wheel(*recipe('vouch."kernel.hip" = "a test"'))
    assert manifest(artifact)["vouched"] == {"kernel.hip": "a test"}
    assert "cuda-layer" in manifest(artifact)["inputs"]
    error = str(hipbuild.wheel_fails(4, *recipe()))
    assert "kernel.hip:5" in error
    assert "cuda.vouch" in error
    assert "64-bit integer" in str(hipbuild.wheel_fails(4, *recipe("compat = false")))

    safe = kernel.replace("warpSize", "WARP_SIZE")
    (hip_project.folder / "kernel.hip").write_text(safe)
    for attempt in ("first", "artifact is cached", "passes are cached"):
        if attempt == "passes are cached":
            hip_project.greet(attempt)
        assert hipbuild.wheel(*recipe())["cached"] == (attempt == "artifact is cached")
        assert "kernel.hip:2: WARP_SIZE is hard-coded as 32, but gfx90a" in hipbuild.last.err


def test_a_warning_names_the_original_of_a_copied_file(hipbuild, hip_project):
    """vLLM copies its sources into build/, which no longer exists when the user reads this."""
    python = python_with_torch(Path("venv").absolute(), "7.2")
    kernel = KERNEL.format(head="#define WARP_SIZE 32", body=MIXED.replace("warpSize", "WARP_SIZE"))
    (hip_project.folder / "kernel.hip").write_text(kernel)
    script = "mkdir build; cp kernel.hip build; hipcc -shared -fPIC build/kernel.hip -o tiny/k.so"
    tables = f'[requires]\ntorch = true\n[wheel.env]\nTINY_SCRIPT = "{script}"'
    hipbuild.wheel(hip_project.recipe(tables), "--python", python)
    assert "warning: kernel.hip:2: WARP_SIZE is hard-coded" in hipbuild.last.err
