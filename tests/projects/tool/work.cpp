#ifdef __HIP__
#include <hip/hip_runtime.h>

__global__ void fill(int* x) { *x = 42; }

int count_gpus() {
  int count = 0;
  return hipGetDeviceCount(&count) == hipSuccess ? count : 0;
}
#else
int count_gpus() { return -1; }
#endif
