// HIP's cooperative groups, followed by the partitions that CUDA's header also has.
#ifndef HIPBUILD_HIP_COOPERATIVE_GROUPS_H
#define HIPBUILD_HIP_COOPERATIVE_GROUPS_H
#pragma GCC system_header

#ifdef HIPBUILD_PARTITIONS
#include <hip/hip_runtime.h>
#endif

#include_next <hip/hip_cooperative_groups.h>

#ifdef HIPBUILD_PARTITIONS
#include <cuda_compat/partitions.h>
#endif

#endif
