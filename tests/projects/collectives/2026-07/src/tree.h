// July 2026. It has the kernels of January, and uses a name that RCCL has only from 2.28 on.
#include <hip/hip_fp8.h>

#if !defined(__HIP_DEVICE_COMPILE__) || defined(__gfx942__)
#define HAS_FNUZ_KERNELS
#endif

static_assert(NCCL_CTA_POLICY_ZERO == 2, "the value that RCCL gives it");

// This stands for the header of an RCCL that has the name. A flag must not clash with it.
#pragma clang diagnostic error "-Wmacro-redefined"
#define NCCL_CTA_POLICY_ZERO 0x02
