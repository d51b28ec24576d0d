// atomicAdd for __half, __half2 and their bfloat16 counterparts.
// It is a template, so that it loses to HIP's or torch's own function where there is one.
#pragma once
#pragma GCC system_header

#include <hip/hip_runtime.h>

#include <type_traits>

struct __half;
struct __half2;
struct __hip_bfloat16;
struct __hip_bfloat162;

namespace cuda_compat {
template <class T>
using if_half = std::enable_if_t<
    std::is_same<T, __half>::value || std::is_same<T, __hip_bfloat16>::value ||
    std::is_same<T, __half2>::value || std::is_same<T, __hip_bfloat162>::value, T>;

// torch switches operator+ off for these types.
template <class T>
__device__ inline std::enable_if_t<sizeof(T) == 2, T> add(T a, T b) { return __hadd(a, b); }
template <class T>
__device__ inline std::enable_if_t<sizeof(T) == 4, T> add(T a, T b) { return __hadd2(a, b); }
}  // namespace cuda_compat

template <class T>
__device__ inline T (atomicAdd)(T* address, cuda_compat::if_half<T> value) {
  using Bits = std::conditional_t<sizeof(T) == 2, unsigned short, unsigned>;
  Bits* const target = reinterpret_cast<Bits*>(address);
  Bits expected = __hip_atomic_load(target, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT), desired;
  T old;
  do {
    __builtin_memcpy(static_cast<void*>(&old), &expected, sizeof(T));
    const T sum = cuda_compat::add(old, value);
    __builtin_memcpy(&desired, &sum, sizeof(T));
  } while (!__hip_atomic_compare_exchange_strong(target, &expected, desired, __ATOMIC_RELAXED,
                                                 __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT));
  return old;
}
