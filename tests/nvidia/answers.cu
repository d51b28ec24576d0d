// Print csrc/probe/src/cuda_answers.inc, from a run of the questions on an NVIDIA GPU.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math_constants.h>

#include <cstdio>

using Bfloat16 = __nv_bfloat16;
using Bfloat162 = __nv_bfloat162;
#include "cuda_questions.h"

int main() {
  using namespace cuda_questions;
  unsigned *memory, checksums[count];
  cudaDeviceProp gpu;
  cudaGetDeviceProperties(&gpu, 0);
  cudaMalloc(&memory, (count + threads) * sizeof *memory);
  cudaMemset(memory, 0, (count + threads) * sizeof *memory);
  cuda_questions_kernel<<<1, threads>>>(memory, memory + count);
  if (cudaError_t error = cudaMemcpy(checksums, memory, sizeof checksums, cudaMemcpyDeviceToHost)) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return 1;
  }
  std::printf("// Printed by tests/nvidia/answers.cu on an %s, with CUDA %d.%d.\n", gpu.name,
              __CUDACC_VER_MAJOR__, __CUDACC_VER_MINOR__);
#define ANSWER(name, checksum) std::printf("ANSWER(%s, 0x%08xu)\n", #name, checksums[cuda_questions::name]);
#include "cuda_answers.inc"
}
