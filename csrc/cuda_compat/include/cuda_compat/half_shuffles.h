// HIP's plain shuffles for c10::Half, which converts to both float and __half and so is ambiguous.
// They span the wavefront, as HIP's do for every other type.
#pragma once
#pragma GCC system_header

#include <cuda_compat/lanes.h>

namespace c10 {
struct Half;
}

#define HIPBUILD_HALF_SHUFFLE(name, Lane)                                                          \
  template <class T, class... Width, std::enable_if_t<std::is_same<T, c10::Half>::value, int> = 0> \
  __device__ inline T (name)(T value, Lane lane, Width... width) {                                 \
    cuda_compat::uses_wavefront();                                                                 \
    return cuda_compat::move_words(value, [=](int word) { return (name)(word, lane, width...); }); \
  }
HIPBUILD_HALF_SHUFFLE(__shfl, int)
HIPBUILD_HALF_SHUFFLE(__shfl_up, unsigned)
HIPBUILD_HALF_SHUFFLE(__shfl_down, unsigned)
HIPBUILD_HALF_SHUFFLE(__shfl_xor, int)
