#include <cuda_runtime.h>
__global__ void invert(float* y) {
  asm("rcp.approx.f32 %0, %1;" : "=f"(y[0]) : "f"(y[1]));
}
