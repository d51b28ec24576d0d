// Let a cooperative group shuffle a struct, such as float3 or c10::Half, as CUDA's groups can.
// HIP's groups call these functions with their own width, so they must be declared first.
#pragma once
#pragma GCC system_header

#include <cuda_compat/lanes.h>

namespace c10 {
struct Half;
}

namespace cuda_compat {
// HIP already shuffles any other type that converts to float.
template <class T>
using if_struct = std::enable_if_t<
    std::is_class<T>::value &&
    (std::is_same<T, c10::Half>::value || !std::is_convertible<T, float>::value), T>;
}

#define HIPBUILD_GROUP_SHUFFLE(name, Lane)                                                      \
  template <class T>                                                                            \
  __device__ inline cuda_compat::if_struct<T> (name)(T value, Lane lane, int width) {           \
    return cuda_compat::move_words(value, [=](int word) { return (name)(word, lane, width); }); \
  }
HIPBUILD_GROUP_SHUFFLE(__shfl, int)
HIPBUILD_GROUP_SHUFFLE(__shfl_up, unsigned)
HIPBUILD_GROUP_SHUFFLE(__shfl_down, unsigned)
HIPBUILD_GROUP_SHUFFLE(__shfl_xor, int)
