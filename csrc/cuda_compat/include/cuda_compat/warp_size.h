// Make warpSize usable in constant expressions, as it was before HIP 7.
// The launcher forces this header in, and defines HIPBUILD_WAVEFRONT for the host pass.
#pragma once
#pragma GCC system_header

#include <hip/hip_runtime_api.h>  // hipDeviceProp_t::warpSize keeps its name.
#define warpSize hipbuild_run_time_warp_size
#include <hip/hip_runtime.h>
#undef warpSize

namespace cuda_compat {
struct WarpSize {
  __host__ __device__ __attribute__((always_inline, const)) constexpr operator int() const noexcept {
#ifdef __HIP_DEVICE_COMPILE__
    // Other uses keep HIP's expression, and so their machine code.
    if (!__builtin_is_constant_evaluated()) return __builtin_amdgcn_wavefrontsize();
#endif
#if defined(__GFX8__) || defined(__GFX9__)
    return 64;
#else
    return HIPBUILD_WAVEFRONT;
#endif
  }
};
}  // namespace cuda_compat
#ifndef HIPBUILD_INT_WARP_SIZE
static constexpr cuda_compat::WarpSize warpSize{};
#else
// A template such as std::min deduces the type, which is int in CUDA.
static constexpr int warpSize = cuda_compat::WarpSize{};
#endif
