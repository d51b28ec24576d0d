#include <hip/hip_runtime.h>

#include <hipcub/block/block_reduce.hpp>

__global__ void block_sum(float* x) {
  using Reduce = hipcub::BlockReduce<float, 64>;
  __shared__ Reduce::TempStorage storage;
  x[threadIdx.x] = Reduce(storage).Sum(x[threadIdx.x]);
}

extern "C" void sum(float* x) { block_sum<<<1, 64>>>(x); }
