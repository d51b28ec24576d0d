#include "hip_runtime_api.h"

#define __shfl_xor(value, distance) __shfl_xor_sync(0xffffffff, value, distance)
