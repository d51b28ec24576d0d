#include <cuda_runtime.h>
#include <rccl/rccl.h>

#include <cstdio>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "tree.h"

template <typename T>
__global__ void clear(T* x) { x[threadIdx.x] = T(); }

void clear_each(void* x) {
  clear<<<1, 1>>>(static_cast<float*>(x));
#ifdef HAS_FNUZ_KERNELS
  clear<<<1, 1>>>(static_cast<__hip_fp8_e4m3_fnuz*>(x));
#endif
}

int main() {
  printf("# from %s\n", __FILE__);
#ifdef WITH_MPI
  int ranks = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  printf("ranks: %d\n", ranks);
  MPI_Finalize();
#endif
  int gpus = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&gpus)) {
    puts(cudaGetErrorString(status));
    return 0;
  }
  float values[8] = {1, 2, 3, 4, 5, 6, 7, 8}, sums[8] = {}, *in, *out;
  ncclComm_t all;
  if (cudaMalloc((void**)&in, sizeof values) || cudaMalloc((void**)&out, sizeof sums) ||
      cudaMemcpy(in, values, sizeof values, cudaMemcpyHostToDevice) ||
      cudaMemcpy(out, sums, sizeof sums, cudaMemcpyHostToDevice) || ncclCommInitAll(&all, 1, nullptr) ||
      ncclAllReduce(in, out, 8, ncclFloat, ncclSum, all, nullptr) ||
      cudaMemcpy(sums, out, sizeof sums, cudaMemcpyDeviceToHost)) {
    return 1;
  }
  int wrong = 0;
  for (int i = 0; i < 8; ++i) wrong += sums[i] != values[i];
  printf("# Out of bounds values : %d %s\n# the end\n", wrong, wrong ? "FAILED" : "OK");
}
