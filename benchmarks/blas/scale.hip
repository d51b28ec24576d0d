// One kernel, and one call of each library.
#include <hip/hip_runtime.h>
#include <hipblas/hipblas.h>
#include <hipblaslt/hipblaslt.h>

__global__ void twice(float* x) { x[threadIdx.x] *= 2; }

extern "C" int start(float* x, hipblasHandle_t* plain, hipblasLtHandle_t* light) {
  twice<<<1, 64>>>(x);
  return hipblasCreate(plain) + hipblasLtCreate(light);
}
