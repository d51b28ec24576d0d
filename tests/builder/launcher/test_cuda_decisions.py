"""The CUDA layer's decisions that need no compiler: flags, launch brackets and the guard."""

import shlex

import pytest

from hipbuild.builder.launcher.cuda import guard, layer, nvcc
from hipbuild.builder.launcher.cuda.code import Code
from hipbuild.builder.steps.cuda_layer import join_launch_brackets

FAST = "-fgpu-flush-denormals-to-zero -fno-hip-fp32-correctly-rounded-divide-sqrt"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--use_fast_math", FAST),
        ("-use_fast_math --ftz=false", f"{FAST} -fno-gpu-flush-denormals-to-zero"),
        ("-fmad false", "-Xarch_device -ffp-contract=off"),
        ("-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90", ""),
        ("'--generate-code arch=compute_80,code=sm_80' -arch sm_80 -arch=native -code=sm_80", ""),
        ("-maxrregcount 64 --maxrregcount=32 -t4 -t 4 --threads=0 -lineinfo -G", ""),
        (
            "-Xptxas -v --ptxas-options=-O3,-v -Xcudafe --diag_suppress=186 -Xfatbin -compress-all",
            "",
        ),
        ("--expt-relaxed-constexpr -expt-extended-lambda -diag-suppress 20012,186", ""),
        ("-ccbin /usr/bin/g++ -rdc=true -Werror all-warnings -Werror", "-Werror"),
        ("-Xcompiler -fPIC,-Wall -Xcompiler=-fopenmp", "-fPIC -Wall -fopenmp"),
        ("""--compiler-options "'-fPIC -O0'" """, "-fPIC -Xarch_host -O0"),
        ("-Xcompiler -ffast-math,-Wl,-z,now", "-Xarch_host -ffast-math -Wl,-z,now"),
        ("--std c++20 -std c++17 --optimize 3 -O 2", "-std=c++20 -std=c++17 -O3 -O2"),
        ("--define-macro A=1,B --pre-include a.h -x cu", "-DA=1 -DB -include a.h -x hip"),
        ("--default-stream per-thread -dc", "-fgpu-default-stream=per-thread -c"),
    ],
)
def test_nvcc_flags_are_translated(given, expected):
    assert nvcc.translate([*shlex.split(given), "k.hip"]) == [*expected.split(), "k.hip"]


def test_clangs_flags_are_unchanged():
    flags = "-O -O3 -std=c++20 -Werror=return-type -Xclang -G -mllvm -time -o keep -I arch -m64"
    assert nvcc.translate(flags.split()) == flags.split()


def test_an_options_file_is_translated(tmp_path):
    (tmp_path / "options").write_text("-lineinfo\n-DA")
    assert nvcc.translate(["--options-file", str(tmp_path / "options")]) == ["-DA"]


def test_only_an_older_standard_is_raised():
    given = ["-std=c++17", "-std=gnu++1y", "-std=c++23", "-std=c11"]
    assert nvcc.with_standard(given, 20) == ["-std=c++20", "-std=gnu++20", *given[2:]]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("k << <1, 64 >> > (x);", "k <<< 1, 64  >>> (x);"),
        ("k<T> < < <n >> 1, f<4> > > >(x);", "k<T> <<<  n >> 1, f<4>   >>>(x);"),
        ("k<<<dim3{1},\n2>> >(x);", "k<<<dim3{1},\n2 >>>(x);"),
        ("#define L k << <1, 2 >> >\n", "#define L k <<< 1, 2  >>>\n"),
        ('puts("k << <1, 2 >> >(x)"); // k << <1, 2 >> >(x)', None),
        ('auto s = R"(k << <1, 2 >> >(x))";', None),
        ("friend S& operator  << <A<B<C> > >(S&, T);", None),
        ("x = a << b; f<A<B<C>> >(x >> 1);", None),
    ],
)
def test_only_launches_get_their_brackets_joined(given, expected):
    assert join_launch_brackets(given) == (expected or given)


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("csrc/cuda/sum_cuda.cu", "/p/csrc/hip/sum_hip.hip", True),
        ("sum.cuh", "/p/csrc/sum_hip.cuh", True),
        ("csrc/*.hip", "/p/csrc/sum.hip", True),
        ("sum.cu", "/p/sum_hip.hip", False),
        ("*_cuda.cu", "/p/sum.hip", False),
        ("sum.cu", "/p/checksum.hip", False),
    ],
)
def test_a_vouched_pattern_matches_hipifys_copy(pattern, path, expected):
    assert layer.matches(pattern, path) == expected


def verdict_on(text, size, tmp_path, source=None):
    """`text` is the preprocessor's output for `source`."""
    file = tmp_path / "k.hip"
    file.write_text(source or text)
    library = '# 1 "/library.h" 1\nint size = warpSize;\n'
    code = Code(f'{library}# 1 "{file}" 2\n{text}\n', lambda name: name == str(file))
    return guard.judge(code, size)


@pytest.mark.parametrize(
    "line",
    [
        "for (int d = warpSize / 2; d; d /= 2);",
        "int n = (C10_WARP_SIZE_INTERNAL());",
        "dim3 block(at::cuda::warp_size());",
        "int n = properties.warpSize;",
        "{ const int warpSize = 32; } int n = warpSize;",
        "#define WARP_SIZE 64",
        "constexpr int kThreadsPerWarp{64};",
        "float s[C10_WARP_SIZE_UPPER_BOUND];",
        "constexpr int n = is_rocm ? 64 : 32;",
        "typedef hipcub::WarpReduce<pair<int, int>> R;",
        "v = at::native::cuda_utils::BlockReduceSum(v, s);",
        "v = WARP_SHFL_DOWN(v, 1);",
        "v = __shfl(f(a, b), 0);",
        "v = __shfl_xor(v, d);",
        "v = __shfl_sync(~0u, v, 0, 64);",
        "v = __shfl_sync(~0ull, v, 0);",
        "uint64_t m = ~0; v = __shfl_sync(m, v, 0);",
        "int n = __popc(__ballot(p));",
        "int lane = __lane_id();",
        "int lane = threadIdx.x % 64;",
        "auto g = cg::coalesced_threads();",
        "for (int d = 32; d; d >>= 1) v += __shfl_down_sync(~0u, v, d);",
        'asm("v_readlane_b32 %0, %1, 63" : "=s"(a) : "v"(b));',
    ],
)
def test_the_guard_finds_what_has_64_lanes(line, tmp_path):
    found = verdict_on(f"int first;\n\n{line}\nint last;", 64, tmp_path).against_warps
    assert {finding.place.line for finding in found} == {3}


@pytest.mark.parametrize(
    "text",
    [
        "for (int d = 16; d; d /= 2) v += __shfl_down_sync(0xffffffff, v, d);",
        "#define WARP_SIZE 32\nint lane = threadIdx.x % 32, row = threadIdx.x % 64;",
        "v = __shfl(v, 0, 32) + __shfl_xor(v, 16);",
        "{ const int warpSize = 32; int lane = threadIdx.x % warpSize; }",
        "hipcub::WarpReduce<float, 32> a; hipcub::BlockReduce<float, 64> b;",
        'puts("warpSize"); bool p = tile.any(v);',
        "__attribute__((device)) float WarpReduceSum(float v); float s = WarpReduceSum(1);",
    ],
)
def test_the_guard_accepts_code_for_32_lanes(text, tmp_path):
    assert verdict_on(text, 64, tmp_path).against_warps == []


def test_a_size_of_any_name_counts_only_in_the_branch_that_is_compiled(tmp_path):
    source = "#ifdef USE_ROCM\nlaunch<64>();\n#else\nlaunch<32>();\n#endif"
    assert verdict_on("\nlaunch<64>();", 64, tmp_path, source).against_warps
    assert not verdict_on("\n\n\nlaunch<32>();", 64, tmp_path, source).against_warps


@pytest.mark.parametrize(
    ("text", "size", "is_refused"),
    [
        ("int lane = threadIdx.x & 31; v = __shfl(v, i);", 64, True),
        ("int lane = threadIdx.x & 31; v = __shfl(v, i);", 32, False),
        ("v = __shfl(v, i, 32);", 64, False),
        ("v = __shfl_down(v, warpSize / 2);", 64, False),
        ("v = __shfl_down(v, warpSize / 2); s[threadIdx.x / 32] = v;", 64, True),
        ("#define WARP_SIZE 64\nv = __shfl_down(v, 64 / 2);", 64, False),
        ("#define WARP_SIZE 64\nv = __shfl_down(v, 64 / 2);", 32, True),
    ],
)
def test_plain_shuffles_of_half_need_code_for_the_targets_size(text, size, is_refused, tmp_path):
    assert bool(verdict_on(text, size, tmp_path).against_half_shuffles) == is_refused


@pytest.mark.parametrize(
    ("text", "warned_for"),
    [
        ("#define WARP_SIZE 64", [32]),
        ("const int kWarpSize = 32;", [64]),
        ("unsigned votes = __ballot(p);", [64]),
        ("unsigned long long int votes = __ballot(p);", []),
        ("v = __shfl_sync(0xffffffffUL, v, 0);", [64]),
        ("int lane = threadIdx.x % 32; v = __shfl(v, 0);", [64]),
        ("int lane = threadIdx.x % 32; v = __shfl(v, 0, 32);", []),
        ("const int MAX_WARP_SIZE = 64, BLOCK_SIZE = 32;", []),
    ],
)
def test_a_hard_coded_size_is_warned_of_on_the_other_size(text, warned_for, tmp_path):
    assert [size for size in (32, 64) if verdict_on(text, size, tmp_path).warnings] == warned_for
