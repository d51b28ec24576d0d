// January 2026. The host launches kernels for the fnuz 8-bit floats, and only gfx942 gets their code.
#include <hip/hip_fp8.h>

#if !defined(__HIP_DEVICE_COMPILE__) || defined(__gfx942__)
#define HAS_FNUZ_KERNELS
#endif
