#include <cuda_runtime.h>
__global__ void sum(float* y) {
  float v = y[threadIdx.x];
  for (int d = warpSize / 2; d; d /= 2) v += __shfl_down_sync(0xffffffff, v, d);
  if (threadIdx.x % 32 == 0) y[threadIdx.x] = v;
}
