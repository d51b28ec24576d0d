// Small CUDA computations that use everything the CUDA compatibility layer provides.
//
// This is plain CUDA. The same text is compiled by nvcc, which gave cuda_answers.inc, by HIP with
// the layer, and for a CPU model of a wavefront. The includer provides the headers, `Bfloat16`
// and `Bfloat162`.
#pragma once

namespace cuda_questions {

namespace cg = cooperative_groups;

// Three warps, so that one wavefront of 64 is full and another is half empty.
constexpr unsigned threads = 96;
constexpr unsigned full = 0xffffffff;

enum Question {
#define ANSWER(name, checksum) name,
#include "cuda_answers.inc"
#undef ANSWER
  count
};

// The questions from half_atomics on need HIP 7.
#ifdef BEFORE_HIP_7
constexpr Question asked = half_atomics;
#else
constexpr Question asked = count;
#endif

__device__ inline unsigned scramble(unsigned x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

template <class To, class From>
__device__ inline To bits_as(From from) {
  To to{};
  memcpy(static_cast<void*>(&to), &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

__device__ inline unsigned size_and_rank(const cg::coalesced_group& group) {
  return group.size() * 100 + group.thread_rank();
}

// In HIP 5, those two functions are ambiguous for a tile.
template <unsigned Size, class Parent>
__device__ unsigned size_and_rank(const cg::thread_block_tile<Size, Parent>&) {
  return Size * 100 + threadIdx.x % Size;
}

// Not inlined, to keep the probe quick to compile.
__device__ __attribute__((noinline)) void add(unsigned* sum, unsigned salt, unsigned long long bits) {
  atomicAdd(sum, scramble(scramble(scramble(salt) + bits) + (bits >> 32)));
}

// One thread's view. A question's checksum covers each value, its thread, and its position.
struct Asker {
  unsigned* checksums;
  unsigned thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
  unsigned x = scramble(thread + 1), y = scramble(x);
  float real = static_cast<float>(x % 100003) * 0.0009765625f;
  unsigned position = 0;

  template <class T>
  __device__ void tell(Question question, T value) {
    add(checksums + question, ++position * threads + thread, bits_as<unsigned long long>(value));
  }

  __device__ void shuffles() {
#pragma unroll 1
    for (int width = 32; width; width /= 2) {
#pragma unroll 1
      for (int step = 0; step < 40; step += 3) {
        tell(shfl, __shfl_sync(full, x, step - 5, width));
        tell(shfl_up, __shfl_up_sync(full, x, step, width));
        tell(shfl_down, __shfl_down_sync(full, x, step, width));
        tell(shfl_xor, __shfl_xor_sync(full, x, step, width));
      }
    }
    tell(shfl_default_width, __shfl_sync(-1, x, y % 64));
    tell(shfl_default_width, __shfl_up_sync(~0, x, 3));
    tell(shfl_default_width, __shfl_down_sync(~0u, x, 3));
    tell(shfl_default_width, __shfl_xor_sync(0xffffffff, x, 17));
    tell(shfl_types, __shfl_down_sync(full, real, 1));
    tell(shfl_types, __shfl_down_sync(full, real * 0.1, 2));
    tell(shfl_types, __shfl_down_sync(full, x * 0x100000001ull + y, 3));
    tell(shfl_half, __shfl_xor_sync(full, bits_as<__half>(x & 0x3fff), 5));
    tell(shfl_half, __shfl_up_sync(full, bits_as<__half2>(x & 0x3fff3fff), 5));
    tell(shfl_half, __shfl_down_sync(full, bits_as<Bfloat16>(x & 0x3fff), 5));
  }

  __device__ void votes(unsigned mask) {
    const bool predicates[] = {(x & 1) != 0, warp == 1, thread == 37, thread != 8};
#pragma unroll 1
    for (bool predicate : predicates) {
      tell(ballot, __ballot_sync(mask, predicate));
      tell(any, __any_sync(mask, predicate) != 0);
      tell(all, __all_sync(mask, predicate) != 0);
      tell(uni, __uni_sync(mask, predicate) != 0);
    }
    tell(match_any, __match_any_sync(mask, x % 5));
    tell(match_any, __match_any_sync(mask, static_cast<unsigned long long>(x % 3) << 40));
    tell(match_any, __match_any_sync(mask, bits_as<float>(x % 3 ? x << 31 : 0x7fc00000)));
    int is_same;
    tell(match_all, __match_all_sync(mask, warp ? warp : x, &is_same));
    tell(match_all, is_same != 0);
    tell(reduce_add, __reduce_add_sync(mask, x));
    tell(reduce_add, __reduce_add_sync(mask, static_cast<int>(x)));
    tell(reduce_min, __reduce_min_sync(mask, x));
    tell(reduce_min, __reduce_min_sync(mask, static_cast<int>(x)));
    tell(reduce_max, __reduce_max_sync(mask, x));
    tell(reduce_max, __reduce_max_sync(mask, static_cast<int>(x)));
    tell(reduce_bits, __reduce_and_sync(mask, ~(1u << x % 32)));
    tell(reduce_bits, __reduce_or_sync(mask, 1u << x % 32));
    tell(reduce_bits, __reduce_xor_sync(mask, x));
  }

  __device__ void masks() {
    // A whole warp, its two halves side by side, and scattered lanes that differ between warps.
    const unsigned choices[] = {full, lane < 16 ? 0xffffu : 0xffff0000u, scramble(warp + 7)};
#pragma unroll 1
    for (unsigned mask : choices) {
      if (mask >> lane & 1) votes(mask);
      __syncwarp(full);
    }
    __shared__ unsigned exchange[threads];
    exchange[thread] = x;
    __syncwarp(full);
    tell(syncwarp, exchange[thread ^ 9]);
    __syncwarp();
    if (x % 3) tell(activemask, static_cast<unsigned>(__activemask()));
    __syncwarp(full);
  }

  template <class Group>
  __device__ void collectives(Question reduce, Question scan, const Group& group) {
    tell(reduce, size_and_rank(group));
    tell(reduce, cg::reduce(group, x, cg::plus<unsigned>()));
    tell(reduce, cg::reduce(group, static_cast<int>(x), cg::less<int>()));
    tell(reduce, cg::reduce(group, real, cg::greater<float>()));
    tell(scan, cg::inclusive_scan(group, x));
    tell(scan, cg::exclusive_scan(group, x));
    tell(scan, cg::inclusive_scan(group, real, cg::less<float>()));
    tell(scan, cg::exclusive_scan(group, static_cast<int>(x), cg::greater<int>()));
  }

  __device__ void groups() {
    const auto block = cg::this_thread_block();
    const auto tile = cg::tiled_partition<32>(block);
    const auto small = cg::tiled_partition<8>(block);
    collectives(tile_reduce, tile_scan, tile);
    collectives(tile_reduce, tile_scan, small);
    tell(operators, cg::reduce(small, x | y, cg::bit_and<unsigned>()));
    tell(operators, cg::reduce(small, x & y, cg::bit_or<unsigned>()));
    tell(operators, cg::reduce(small, x, cg::bit_xor<unsigned>()));
    tell(operators, cg::reduce(small, x, [](unsigned a, unsigned b) { return a * b; }));
    tell(rounding, cg::reduce(tile, bits_as<float>(0x3f000000 | x >> 8), cg::plus<float>()));
#pragma unroll 1
    for (int kind = 0; kind < 3; ++kind) {
      const cg::coalesced_group group = kind == 0   ? cg::labeled_partition(tile, x % 5)
                                        : kind == 1 ? cg::labeled_partition(small, x % 2)
                                                    : cg::binary_partition(tile, y % 3 == 0);
      collectives(partition_reduce, partition_scan, group);
      __syncwarp(full);
    }
    if (y % 4) {
      const cg::coalesced_group active = cg::coalesced_threads();
      tell(coalesced, cg::reduce(active, x, cg::plus<unsigned>()));
      tell(coalesced, static_cast<unsigned>(cg::labeled_partition(active, x % 3).thread_rank()));
    }
    __syncwarp(full);
  }

  __device__ void memory(unsigned* scratch) {
    unsigned* own = scratch + thread;
    __stcg(own, x);
    tell(cache_hints, __ldcg(own));
    __stwt(own, y);
    tell(cache_hints, __ldcv(own));
    __stcs(own, x + y);
    tell(cache_hints, __ldcs(own));
    __stwb(own, x - y);
    __nanosleep(100);
    tell(cache_hints, __ldca(own) + __ldlu(own));
    tell(block_atomics, atomicAdd_block(own, x));
    tell(block_atomics, atomicSub_block(own, y));
    tell(block_atomics, atomicMin_block(own, x));
    tell(block_atomics, atomicMax_block(own, y));
    tell(block_atomics, atomicAnd_block(own, x));
    tell(block_atomics, atomicOr_block(own, y));
    tell(block_atomics, atomicXor_block(own, x));
    tell(block_atomics, atomicInc_block(own, y));
    tell(block_atomics, atomicDec_block(own, x));
    tell(block_atomics, atomicExch_block(own, y));
    tell(block_atomics, atomicCAS_block(own, y, x));
    tell(block_atomics, *own);

    __shared__ unsigned copy[threads];
    const auto block = cg::this_thread_block();
    block.sync();
    cg::memcpy_async(block, copy, scratch, sizeof copy);
    cg::wait(block);
    tell(async_copy, copy[threads - 1 - thread]);
  }

  __device__ void packed() {
    const int a = x, b = y;
    tell(dot_products, __dp4a(a, b, 7));
    tell(dot_products, __dp4a(x, y, 7u));
    tell(dot_products, __dp2a_lo(a, b, 7));
    tell(dot_products, __dp2a_lo(x, y, 7u));
    tell(dot_products, __dp2a_hi(a, b, 7));
    tell(dot_products, __dp2a_hi(x, y, 7u));
    const unsigned z = thread % 2 ? y : (x & 0xffff00ff) | (y & 0xff00);  // Some elements are equal.
#define SIMD(name) tell(simd, name##2(x, z) * 3 + name##4(x, z));
    SIMD(__vadd) SIMD(__vsub) SIMD(__vaddss) SIMD(__vaddus) SIMD(__vsubss) SIMD(__vsubus)
    SIMD(__vabsdiffs) SIMD(__vabsdiffu) SIMD(__vavgu) SIMD(__vhaddu)
    SIMD(__vmaxs) SIMD(__vmaxu) SIMD(__vmins) SIMD(__vminu) SIMD(__vcmpeq) SIMD(__vcmpne)
    SIMD(__vcmpges) SIMD(__vcmpgeu) SIMD(__vcmpgts) SIMD(__vcmpgtu)
    SIMD(__vcmples) SIMD(__vcmpleu) SIMD(__vcmplts) SIMD(__vcmpltu)
#undef SIMD
  }

  __device__ void arithmetic() {
    // Some elements are equal, and some are the lowest value, whose negation overflows.
    const unsigned z = thread % 3 == 0 ? y : thread % 3 == 1 ? (x & 0xffff00ff) | (y & 0xff00) : 0x80008080;
#define SIMD(question, name, ...) tell(question, name##2(__VA_ARGS__) * 3 + name##4(__VA_ARGS__));
#define SET(name) SIMD(simd_set, name, x, z)
    SET(__vseteq) SET(__vsetne) SET(__vsetges) SET(__vsetgeu) SET(__vsetgts) SET(__vsetgtu)
    SET(__vsetles) SET(__vsetleu) SET(__vsetlts) SET(__vsetltu)
    SIMD(simd_sign, __vabs, z) SIMD(simd_sign, __vabsss, z)
    SIMD(simd_sign, __vneg, z) SIMD(simd_sign, __vnegss, z)
    SIMD(simd_sums, __vsads, x, z) SIMD(simd_sums, __vsadu, x, z) SIMD(simd_average, __vavgs, x, z)
#undef SET
#undef SIMD
    tell(vector_dot_products, __dp4a(bits_as<char4>(x), bits_as<char4>(y), 7));
    tell(vector_dot_products, __dp4a(bits_as<uchar4>(x), bits_as<uchar4>(y), 7u));
    const unsigned long long a = x * 0x100000001ull, b = y * 0x100000001ull;
    tell(min_max, umin(x, y) * 3 + umax(x, y));
    tell(min_max, llmin(a, b) * 3ull + llmax(a, b));
    tell(min_max, ullmin(a, b) * 3 + ullmax(a, b));
    const float angle = real / 16 - 3, error = __tanhf(angle) - tanhf(angle);
    tell(fast_tanh, error * error < 1e-6f);

    // The low halves are each pair of: both zeros, both infinities, two NaNs, -1 and a denormal.
    const unsigned special[] = {0, 0x8000, 0x7c00, 0xfc00, 0x7e00, 0xfc01, 0xbc00, 1};
    const __half2 left = bits_as<__half2>(x << 16 | special[thread % 8]);
    const __half2 right = bits_as<__half2>(y << 16 | special[thread / 8 % 8]);
    tell(half2_min_max, __hmin2(left, right));
    tell(half2_min_max, __hmax2(left, right));
  }

#ifndef BEFORE_HIP_7
  // `one` is 1.0 in each element of a T.
  template <class T>
  __device__ void atomic_sums(Question question, unsigned* scratch, unsigned one) {
    T* const values = reinterpret_cast<T*>(scratch);
    __syncthreads();
    scratch[thread] = one | (scramble(thread) & 0x03ff03ff);
    __syncthreads();
    // These sums are rounded, and two neighbors may share a word.
    tell(question, atomicAdd(values + thread, bits_as<T>(one | (y & 0x03ff03ff))));
    __syncthreads();
    tell(question, scratch[thread]);
    __syncthreads();
    scratch[thread] = 0;
    __syncthreads();
    atomicAdd(values + 1, bits_as<T>(one));  // This sum is exact, in any order.
    __syncthreads();
    tell(question, scratch[thread]);
  }

  template <class Tile>
  __device__ void shuffle_structs(const Tile& tile) {
    struct Short { unsigned short a, b, c; } value = bits_as<Short>(x * 0x100000000ull + y);
    tell(struct_shuffles, tile.shfl(value, y % 8));
    tell(struct_shuffles, tile.shfl_up(value, 3));
    tell(struct_shuffles, tile.shfl_down(value, 3));
    tell(struct_shuffles, tile.shfl_xor(value, 5));
  }

  // Older versions of HIP have no complete bfloat16 type, and their groups reject structs.
  __device__ void since_hip_7(unsigned* scratch) {
    atomic_sums<__half>(half_atomics, scratch, 0x3c003c00);
    atomic_sums<__half2>(half_atomics, scratch, 0x3c003c00);
    atomic_sums<Bfloat16>(bfloat16_atomics, scratch, 0x3f803f80);
    atomic_sums<Bfloat162>(bfloat16_atomics, scratch, 0x3f803f80);
    shuffle_structs(cg::tiled_partition<32>(cg::this_thread_block()));
    shuffle_structs(cg::tiled_partition<8>(cg::this_thread_block()));
  }
#endif

  __device__ void constants() {
    const float floats[] = {
        CUDART_INF_F, CUDART_NAN_F, CUDART_MIN_DENORM_F, CUDART_MAX_NORMAL_F, CUDART_NEG_ZERO_F,
        CUDART_ZERO_F, CUDART_ONE_F, CUDART_THIRD_F, CUDART_SQRT_HALF_F, CUDART_SQRT_TWO_F,
        CUDART_PI_F, CUDART_PIO2_F, CUDART_PIO4_F, CUDART_3PIO4_F, CUDART_2_OVER_PI_F,
        CUDART_SQRT_2_OVER_PI_F, CUDART_L2E_F, CUDART_L2T_F, CUDART_LG2_F, CUDART_LGE_F,
        CUDART_LN2_F, CUDART_LNT_F, CUDART_LNPI_F};
    const double doubles[] = {
        CUDART_INF, CUDART_NAN, CUDART_MIN_DENORM, CUDART_NEG_ZERO, CUDART_ZERO, CUDART_ONE,
        CUDART_THIRD, CUDART_SQRT_HALF, CUDART_SQRT_TWO, CUDART_PI, CUDART_PIO2, CUDART_PIO4,
        CUDART_3PIO4, CUDART_2_OVER_PI, CUDART_L2E, CUDART_L2T, CUDART_LG2, CUDART_LGE,
        CUDART_LN2, CUDART_LNT, CUDART_LNPI};
    tell(float_constants, floats[thread % (sizeof floats / sizeof *floats)]);
    tell(double_constants, doubles[thread % (sizeof doubles / sizeof *doubles)]);
  }
};

// Launch one block of `threads`. `checksums` has `count` zeros, and `scratch` has `threads` words.
__global__ void cuda_questions_kernel(unsigned* checksums, unsigned* scratch) {
  Asker asker{checksums};
  asker.shuffles();
  asker.masks();
  asker.groups();
  asker.memory(scratch);
  asker.packed();
  asker.constants();
  asker.arithmetic();
#ifndef BEFORE_HIP_7
  asker.since_hip_7(scratch);
#endif
}

}  // namespace cuda_questions
