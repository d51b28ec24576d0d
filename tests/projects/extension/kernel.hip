#include <hip/hip_runtime.h>

__global__ void twice(float* x) { x[threadIdx.x] *= 2; }

extern "C" void launch(float* x) { twice<<<1, 64>>>(x); }
