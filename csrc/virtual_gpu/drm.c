// The few libdrm functions that the runtime calls.
#include "driver.h"

#define UNUSED __attribute__((unused))

// The start of libdrm's struct amdgpu_gpu_info.
struct gpu_info { uint32_t unused[18], counter_khz; };

EXPORTED int drmOpenRender(UNUSED int minor) { return open_device(); }
EXPORTED int amdgpu_device_get_fd(UNUSED void *device) { return open_device(); }
EXPORTED int amdgpu_device_deinitialize(UNUSED void *device) { return 0; }

EXPORTED int amdgpu_device_initialize(UNUSED int descriptor, UNUSED uint32_t *major,
                                      UNUSED uint32_t *minor, void **device) {
    static char any_device;
    *device = &any_device;
    return 0;
}

EXPORTED const char *amdgpu_get_marketing_name(UNUSED void *device) {
    return "Virtual GPU (runs no kernel)";
}

EXPORTED int amdgpu_query_gpu_info(UNUSED void *device, struct gpu_info *info) {
    *info = (struct gpu_info){.counter_khz = 100000};
    return 0;
}
