// HIP's runtime header, followed by the parts of the layer that the launcher found this file to use.
#ifndef HIPBUILD_HIP_RUNTIME_H
#define HIPBUILD_HIP_RUNTIME_H
#pragma GCC system_header

#include_next <hip/hip_runtime.h>

#ifdef HIPBUILD_MASKED_FUNCTIONS
#include <cuda_compat/warp.h>
#endif

#ifdef HIPBUILD_HALF_SHUFFLES
#include <cuda_compat/half_shuffles.h>
#endif

#ifdef HIPBUILD_INTRINSICS
#include <cuda_compat/intrinsics.h>
using HIPBUILD_INTRINSICS;
#endif

// hipify translates only the names of CUB that it lists.
#ifdef HIPBUILD_CUB
namespace hipcub {}
namespace cub = hipcub;
#endif

// CUDA's __activemask(), for a file that keeps the result in 32 bits.
#ifdef HIPBUILD_ACTIVEMASK
#include <cuda_compat/lanes.h>
#define __activemask() ::cuda_compat::ballot(true)
#endif

#ifdef HIPBUILD_GROUP_SHUFFLES
#include <cuda_compat/group_shuffles.h>
#endif

#ifdef HIPBUILD_HALF_ATOMICS
#include <cuda_compat/half_atomics.h>
#endif

#endif
