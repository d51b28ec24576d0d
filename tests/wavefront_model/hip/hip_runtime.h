// The few things that the CUDA compatibility layer takes from HIP, on a CPU. See main.cpp.
#pragma once

#include <cmath>
#include <cstddef>

#define __device__
#define __global__
#define __shared__ static
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_s_sleep(cycles)
#define __builtin_amdgcn_wave_barrier() __ballot(1)
// The other lanes run between a load and its exchange, so that an exchange can fail.
#define __hip_atomic_load(at, order, scope) [&] { auto old = *at; __ballot(1); return old; }()
#define __hip_atomic_compare_exchange_strong(at, expected, desired, success, failure, scope) \
  __atomic_compare_exchange_n(at, expected, desired, false, success, failure)

struct char4 { signed char x, y, z, w; };
struct uchar4 { unsigned char x, y, z, w; };

extern struct Index { unsigned x; } threadIdx;
extern int warpSize;

unsigned long long __ballot(int predicate);
int __shfl(int value, int source, int width = warpSize);
void __syncthreads();

inline unsigned __lane_id() { return threadIdx.x % warpSize; }

inline int __shfl_up(int value, unsigned distance, int width = warpSize) {
  return __shfl(value, __lane_id() - (__lane_id() % width >= distance ? distance : 0), width);
}
inline int __shfl_down(int value, unsigned distance, int width = warpSize) {
  return __shfl(value, __lane_id() + (__lane_id() % width + distance < width ? distance : 0), width);
}
inline int __shfl_xor(int value, int mask, int width = warpSize) {
  return __shfl(value, __lane_id() ^ mask, width);
}

// Only one lane runs at a time.
#define ATOMIC(name, result)                        \
  inline unsigned name(unsigned* at, unsigned b) {  \
    const unsigned a = *at;                         \
    *at = result;                                   \
    return a;                                       \
  }
ATOMIC(atomicAdd, a + b)
ATOMIC(atomicSub, a - b)
ATOMIC(atomicMin, a < b ? a : b)
ATOMIC(atomicMax, a < b ? b : a)
ATOMIC(atomicAnd, a & b)
ATOMIC(atomicOr, a | b)
ATOMIC(atomicXor, a ^ b)
ATOMIC(atomicInc, a >= b ? 0 : a + 1)
ATOMIC(atomicDec, a == 0 || a > b ? b : a - 1)
ATOMIC(atomicExch, b)
inline unsigned atomicCAS(unsigned* at, unsigned expected, unsigned value) {
  return atomicExch(at, *at == expected ? value : *at);
}
