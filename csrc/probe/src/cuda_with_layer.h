// The questions, with the parts of the layer that the launcher would switch on for them.
#pragma once

#ifndef BEFORE_HIP_7
// HIP's groups must see these shuffles.
#include <cuda_compat/group_shuffles.h>
#include <cuda_compat/half_atomics.h>
#endif

#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_compat/arithmetic.h>
#include <cuda_compat/intrinsics.h>
#include <cuda_compat/partitions.h>
#include <cuda_compat/warp.h>
#include <math_constants.h>

#include <cstring>

namespace cuda_questions {
using namespace cuda_compat::intrinsics;
using cuda_compat::intrinsics::__activemask;  // It hides the one that spans the wavefront.
using cuda_compat::intrinsics::__tanhf;       // It hides glibc's.
}  // namespace cuda_questions

#include "cuda_questions.h"
