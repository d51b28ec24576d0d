// The amdkfd ioctls that need a reply. The numbers and layouts are the kernel's stable interface.
// They are defined here because some are missing from older distributions' headers.
#pragma once
#include <stdint.h>

enum { KFD_REQUEST_TYPE = 'K', KFD_EVENT_SLOTS = 4096, KFD_WAIT_TIMED_OUT = 1 };

enum kfd_request {
    KFD_GET_VERSION = 0x01,
    KFD_CREATE_QUEUE = 0x02,
    KFD_DESTROY_QUEUE = 0x03,
    KFD_GET_CLOCKS = 0x05,
    KFD_CREATE_EVENT = 0x08,
    KFD_WAIT_FOR_EVENTS = 0x0c,
    KFD_GET_APERTURES = 0x14,
    KFD_ALLOCATE = 0x16,
    KFD_MAP = 0x18,
    KFD_UNMAP = 0x19,
    KFD_SET_XNACK = 0x21,
    KFD_GET_FREE_MEMORY = 0x23,
};

// Each struct is truncated after the last field that is used.
struct kfd_version { uint32_t major, minor; };
struct kfd_new_queue {
    uint64_t ring, write_index, read_index, doorbell_offset;
    uint32_t ring_bytes, gpu_id, type, percentage, priority, id;
};
struct kfd_clocks { uint64_t gpu, cpu, system, ticks_per_second; };
struct kfd_new_event { uint64_t page_offset; uint32_t trigger, type, auto_reset, node, id, slot; };
struct kfd_wait { uint64_t events; uint32_t count, for_all, timeout, result; };
struct kfd_aperture {
    uint64_t lds_base, lds_limit, scratch_base, scratch_limit, memory_base, memory_limit;
    uint32_t gpu_id, padding;
};
struct kfd_apertures { struct kfd_aperture *list; uint32_t count; };
struct kfd_allocation { uint64_t address, size, handle, file_offset; };
struct kfd_mapping { uint64_t handle, gpu_ids; uint32_t gpu_count, done_count; };
