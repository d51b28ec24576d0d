#include <hip/hip_runtime.h>

__global__ void saxpy_kernel(float a, const float* x, float* y, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) {
    y[i] += a * x[i];
  }
}

// x and y point to device memory. Returns a hipError_t.
extern "C" int saxpy(float a, const float* x, float* y, int count) {
  saxpy_kernel<<<(count + BLOCK_SIZE - 1) / BLOCK_SIZE, BLOCK_SIZE>>>(a, x, y, count);
  return hipGetLastError();
}
