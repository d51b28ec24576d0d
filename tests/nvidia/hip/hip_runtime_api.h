// The probe's HIP calls as CUDA's, so that its unchanged source runs on an NVIDIA GPU.
#pragma once

#include <cuda_runtime.h>

using hipError_t = cudaError_t;
using hipModule_t = cudaLibrary_t;
using hipFunction_t = cudaKernel_t;

#define hipSuccess cudaSuccess
#define hipErrorNoDevice cudaErrorNoDevice
#define hipMemcpyHostToDevice cudaMemcpyHostToDevice
#define hipMemcpyDeviceToHost cudaMemcpyDeviceToHost
#define hipFree cudaFree
#define hipGetDeviceCount cudaGetDeviceCount
#define hipGetDeviceProperties cudaGetDeviceProperties
#define hipGetErrorString cudaGetErrorString
#define hipGetLastError cudaGetLastError
#define hipMalloc cudaMalloc
#define hipMemcpy cudaMemcpy
#define hipRuntimeGetVersion cudaRuntimeGetVersion
#define hipSetDevice cudaSetDevice
#define hipModuleGetFunction cudaLibraryGetKernel
#define hipModuleUnload cudaLibraryUnload
#define hipModuleLoadData(module, image) cudaLibraryLoadData(module, image, 0, 0, 0, 0, 0, 0)

struct hipDeviceProp_t : cudaDeviceProp {
  const char* gcnArchName = "an NVIDIA GPU";
};
