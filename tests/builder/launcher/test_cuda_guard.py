"""The wavefront guard's verdicts on preprocessed text."""

import pytest

from hipbuild.builder.launcher.cuda import branches, guard, needs
from hipbuild.builder.launcher.cuda.code import Code

SUM = "v += __shfl_down_sync(~0u, v, d);"


def code_of(text, tmp_path, source=None):
    """`text` is the preprocessor's output for `source`."""
    file = tmp_path / "k.hip"
    file.write_text(source or text)
    library = '# 1 "/library.h" 1\nstruct {} warpSize{};\n'
    return Code(f'{library}# 1 "{file}" 2\n{text}\n', lambda name: name == str(file))


def verdict_on(text, size, tmp_path, source=None):
    return guard.judge(code_of(text, tmp_path, source), size)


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
        "typedef hipcub::WarpReduce<float> WarpReduce;",
        "using WarpScan = hipcub::WarpScan<int>;",
        "using namespace hipcub; typedef WarpReduce<float> WarpReduce;",
        "struct WarpReduce {}; hipcub::WarpReduce<float> r;",
        "constexpr int n = 64; hipcub::WarpReduce<float, n> r;",
        "hipcub::WarpReduce<float, HIPCUB_WARP_THREADS> r;",
        "hipcub::LoadDirectWarpStriped(tid, y, items);",
        "int lane = hipcub::LaneId();",
        "int lane = at::cuda::getLaneId();",
        "constexpr int lanes() { return warpSize; }",
        "template <int N = warpSize> void f();",
        "int n = __builtin_amdgcn_wavefrontsize();",
        "hipDeviceGetAttribute(&n, hipDeviceAttributeWarpSize, 0);",
        "int n = rocprim::arch::wavefront::min_size();",
        "constexpr int n = !kIsHip ? 32 : 0x40;",
        "using Mask = uint64_t; Mask m = ~0; v = __shfl_sync(m, v, 0);",
        "auto m = ~0ull; v = __shfl_sync(m, v, 0);",
        "v = __shfl_sync(__activemask(), v, 0);",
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
        "{ int warpSize = 32; int lane = threadIdx.x % warpSize; }",
        "constexpr unsigned warpSize{32}; int lane = threadIdx.x % warpSize;",
        "constexpr int n = 16; v = __shfl_xor(v, n) + __shfl_xor(v, 0);",
        "constexpr int n = 32; typedef hipcub::WarpReduce<float, n> WarpReduce;",
        "template <class T> struct WarpReduce : Base {}; WarpReduce<float> r;",
        "__attribute__((global)) void warp_reduce(float* y) {} f(warp_reduce<float>);",
        "auto warp_reduce = [](float v) { return v; }; v = warp_reduce(v);",
        "__attribute__((device)) enable_if_t<N == 1, T> WarpReduceSum(T v);",
        "void f(int64_t mask); void g(unsigned mask) { __syncwarp(mask); }",
        "size_t n = 3; v = __shfl_sync((1u << n) - 1, v, 0);",
        "v = __shfl_sync(static_cast<uint32_t>(~0ull), v, 0);",
        "v = lane < warps ? s[lane + 64] : 0;",
        "hipLaunchKernelGGL((k), dim3(n > 1 ? 2 : 1), dim3(64), 0, 0, y);",
        "int warp_row = tid / 64; v = __shfl_sync(~0u, v, 32);",
        "for (int d = 32; d; d /= 2) { if (d < 32) v += __shfl_down_sync(~0u, v, d); }",
        "for (int k = 2; k <= 32; k *= 2) v = __shfl_xor_sync(~0u, v, k - 1);",
        "if (N > 32) v += __shfl_down_sync(~0u, v, 32);",
        "int n = 64; n /= 2; v = __shfl_sync(~0u, v, 0, n);",
        'puts("warpSize"); bool p = tile.any(v);',
        "__attribute__((device)) float WarpReduceSum(float v); float s = WarpReduceSum(1);",
    ],
)
def test_the_guard_accepts_code_for_32_lanes(text, tmp_path):
    assert verdict_on(text, 64, tmp_path).against_warps == []


@pytest.mark.parametrize(
    "text",
    [
        f"constexpr int n = 64; for (int d = n / 2; d > 0; d /= 2) {SUM}",
        f"static const unsigned n = 1 << 6, m = 1; for (auto d = n >> 1; d; d = d >> 1) {SUM}",
        f"enum {{ a, n = 0x40 }}; for (int d = n / 2; d; d /= 2) {{ f(); {SUM} }}",
        f"constexpr int n() {{ return 64; }} for (int d = n() / 2; d; d /= 2) {SUM}",
        f"struct C {{ static constexpr int n = 64; }}; for (int d = C::n / 2; d; d /= 2) {SUM}",
        f"template <int N = 64> T f(T v) {{ for (int d = N / 2; d; d /= 2) {SUM} }}",
        "template <class T, int N> __attribute__((device)) T f(T v) {"
        f" for (int d = N / 2; d; d /= 2) {SUM} }} constexpr int n = 64; f<float, n>(v);",
        "constexpr __attribute__((device)) int n() { return 64; } int lane = tid % n();",
        "const int last = 63; f(x & last); int lane = tid & last;",
        f"for (int d = 1; d < 64; d <<= 1) {SUM}",
        f"for (int d = 1; d <= 32; d *= 2) {SUM}",
        "v += __shfl_down_sync(~0u, v, 32);",
        "v += __shfl_xor(v, 32);",
        "v = __shfl_sync(~0u, v, 63);",
        "const int n = 64; v = __shfl_sync(~0u, v, 0, n);",
        "const int n = 64; int lane = threadIdx.x & (n - 1);",
        "int wid = threadIdx.x >> 6;",
        "int warp_id = tid / 64;",
    ],
)
@pytest.mark.parametrize("size", [32, 64])
def test_code_for_64_lanes_does_not_get_warps_of_32(text, size, tmp_path):
    assert verdict_on(text, size, tmp_path).against_warps


def test_a_template_for_both_sizes_is_accepted(tmp_path):
    template = f"template <int N> T f(T v) {{ for (int d = N / 2; d; d /= 2) {SUM} }}"
    assert not verdict_on(f"{template} f<32>(v); f<64>(v);", 32, tmp_path).against_warps


@pytest.mark.parametrize(
    ("source", "compiled", "is_refused"),
    [
        ("#ifdef USE_ROCM\nf<64>();\n#else\nf<32>();\n#endif", "\nf<64>();", True),
        ("#ifdef USE_ROCM\nf<64>();\n#else\nf<32>();\n#endif", "\n\n\nf<32>();", False),
        ("#ifdef __HIP_PLATFORM_AMD__\nn = 1 << 6;\n#endif", "\nn = 1 << 6;", True),
        ("#if IS_ROCM\n#define LOG_WARP 6\n#endif", "\n#define LOG_WARP 6", True),
        ("#ifdef __NVCC__\nn = 31;\n#else\nn = 0x3f;\n#endif", "\n\n\nn = 0x3f;", True),
        ("#ifdef WITH_CUDA\nfloat s[64];\n#endif", "\nfloat s[64];", False),
        ("#ifdef __HIPCC__\nfloat s[64];\n#endif", "\nfloat s[64];", False),
        ("#ifndef __CUDA_UTILS_H\nfloat s[64];\n#endif", "\nfloat s[64];", False),
    ],
)
def test_any_64_counts_in_a_branch_for_amd(source, compiled, is_refused, tmp_path):
    assert bool(verdict_on(compiled, 64, tmp_path, source).against_warps) == is_refused


@pytest.mark.parametrize(
    ("body", "compiled", "lines"),
    [
        ("#if __CUDA_ARCH__ >= 700\nf();\n#endif", "", [2]),
        ("#ifdef __CUDA_ARCH__\n#if A\n#else\n#endif\n#endif", "", [2]),
        ("#if __CUDA_ARCH__ >= 700\nf();\n#else\ng();\n#endif", "\n\n\n\ng();", []),
        ("#if __CUDA_ARCH__ >= 700 || USE_ROCM\nf();\n#endif", "\n\nf();", []),
        ("#if __CUDA_ARCH__ >= 900\nprefetch();\n#endif\nf();", "\n\n\n\nf();", []),
        ('#if __CUDA_ARCH__ >= 800\nasm("cp.async.wait_all;\\n" ::);\n#else\n#endif', "", []),
        ('#if __CUDA_ARCH__ >= 800\nasm("cp.async.wait_group %0;"\n:: "n"(N));\n#endif', "", []),
        ('#if __CUDA_ARCH__ >= 800\nasm("cp.async.commit_group;");\nf();\n#endif', "", [2]),
        ('#if __CUDA_ARCH__ >= 800\nasm("cp.async.cg.shared.global [%0];");\n#endif', "", [2]),
        ("#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700\nf();\n#endif", "", []),
    ],
)
def test_a_kernel_that_is_empty_without_cuda_arch_is_found(body, compiled, lines, tmp_path):
    code = code_of(f"void k() {{{compiled}", tmp_path, f"void k() {{\n{body}\n}}")
    assert [place.line for place in branches.emptied_bodies(code)] == lines


@pytest.mark.parametrize(
    ("text", "is_needed"),
    [
        ("__attribute__((shared)) float s[1024 / warpSize];", True),
        ("float* rows[warpSize];", True),
        ("float *rows[2][warpSize];", True),
        ("float a[4], b[warpSize];", True),
        ("pair<int, int> p[warpSize];", True),
        ("constexpr int warps(int n) { return n / warpSize; }", True),
        ("template <class T, int N = warpSize> void f();", True),
        ("Tile<pair<int, int>, warpSize> t;", True),
        ("f<warpSize / 2>(v);", True),
        ("enum { n = warpSize };", True),
        ("static_assert(128 % warpSize == 0);", True),
        ("struct alignas(warpSize) S {};", True),
        ("int lane = threadIdx.x % warpSize; s[lane / warpSize] = v;", False),
        ("n = std::min(f(a, b), warpSize);", True),
        ("template <class T> T up(const T& a, const T& b); n = up(n, warpSize);", True),
        ("n = min(n, warpSize) + std::min<int>(n, warpSize) + std::max(n, warpSize / 2);", False),
        ("v = a * s[lane / warpSize];", False),
        ("const int n = properties.warpSize;", False),
    ],
)
def test_warp_size_becomes_a_constant_where_one_may_be_needed(text, is_needed, tmp_path):
    assert needs.constant_warp_size(code_of(text, tmp_path)) == is_needed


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
        ("const unsigned long full = 0xffffffff; v = __shfl_sync(full, v, 0);", [64]),
        ("const unsigned full = 0xffffffff; unsigned m = __ballot_sync(full, p);", []),
        ("unsigned votes = __ballot_sync(__activemask(), p);", [64]),
        ("int n = __popc(__ballot(p));", [64]),
        ("int n = __popcll(__ballot(p));", []),
        ("hipcub::WarpReduce<float>(s[threadIdx.x / 32]).Sum(v);", [64]),
        ("hipcub::WarpReduce<float>(s).Sum(v);", [64]),
        ("hipcub::WarpReduce<float>(s[threadIdx.x / warpSize]).Sum(v);", []),
        ("v = at::native::cuda_utils::WarpReduceSum(v); if (tid % 32 == 0) f(v);", [64]),
        ("for (int d = 16; d; d /= 2) v += __shfl_down(v, d); s[tid / warpSize] = v;", [64]),
        ("const int n = 32; auto t = cg::tiled_partition<n>(b); s[tid / warpSize] = v;", [64]),
        ("auto t = cg::tiled_partition<32>(b); s[tid / 32] = v;", []),
        ("for (int d = 32; d; d /= 2) v += __shfl_down(v, d);", [32]),
        ("const int MAX_WARP_SIZE = 64, BLOCK_SIZE = 32;", []),
    ],
)
def test_a_hard_coded_size_is_warned_of_on_the_other_size(text, warned_for, tmp_path):
    assert [size for size in (32, 64) if verdict_on(text, size, tmp_path).warnings] == warned_for
