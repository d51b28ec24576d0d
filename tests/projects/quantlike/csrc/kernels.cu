#include <hip/hip_runtime.h>

#include <hipcub/block/block_load.hpp>

#include "common.cuh"

#ifdef __HIP_DEVICE_COMPILE__
static_assert(wavefront <= rocprim::arch::wavefront::min_size(), "no GPU may be given too much");
#endif

// rocPRIM asserts that a block which transposes is a whole number of the GPU's real wavefronts.
template <int threads>
__global__ void add_pairs(float* x) {
  constexpr auto way = threads < wavefront ? hipcub::BLOCK_LOAD_DIRECT : hipcub::BLOCK_LOAD_WARP_TRANSPOSE;
  using Load = hipcub::BlockLoad<float, threads, 2, way>;
  __shared__ typename Load::TempStorage storage;
  float pair[2];
  Load(storage).Load(x, pair);
  x[threadIdx.x] = pair[0] + pair[1];
}

extern "C" void add(float* x, bool small) {
#if !(DROPS_SMALL_BLOCKS && BNB_WARP_SIZE == 64)
  if (small) return add_pairs<32><<<1, 32>>>(x);
#endif
  add_pairs<64><<<1, 64>>>(x);
}

#if HAS_MATRIX_KERNELS && (!defined(__HIP_DEVICE_COMPILE__) || defined(__GFX11__))
__global__ void gemm_4bit_wmma(float* x) { x[threadIdx.x] *= 2; }
#endif
