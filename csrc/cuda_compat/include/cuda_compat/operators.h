// The operators of CUDA's reductions and scans.
#pragma once
#pragma GCC system_header

#include <hip/hip_runtime.h>

namespace cooperative_groups {

#define HIPBUILD_OPERATOR(name, expression)                      \
  template <class T>                                             \
  struct name {                                                  \
    __device__ T operator()(T a, T b) const { return expression; } \
  };
HIPBUILD_OPERATOR(plus, a + b)
HIPBUILD_OPERATOR(less, b < a ? b : a)
HIPBUILD_OPERATOR(greater, a < b ? b : a)
HIPBUILD_OPERATOR(bit_and, a & b)
HIPBUILD_OPERATOR(bit_or, a | b)
HIPBUILD_OPERATOR(bit_xor, a ^ b)

}  // namespace cooperative_groups
