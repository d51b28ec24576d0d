// The device files, and the replies to the HSA runtime's ioctls.
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

enum { FIRST_GPU_ID = 2, PAGE_BYTES = 4096 };

static int memory = -1;  // One sparse file backs every device file and all GPU memory.

static void make_memory(void) {
    memory = memfd_create("virtual-gpu", MFD_CLOEXEC);
    if (memory >= 0 && ftruncate(memory, 1LL << 50)) memory = -1;
}

int open_device(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_memory);
    return fcntl(memory, F_DUPFD_CLOEXEC, 0);
}

bool is_device(int descriptor) {
    struct stat ours, theirs;
    return memory >= 0 && !fstat(memory, &ours) && !fstat(descriptor, &theirs) &&
           ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static void list_apertures(struct kfd_apertures *apertures) {
    const char *value = getenv("VIRTUAL_GPU_COUNT");
    uint32_t count = value ? atoi(value) : 1;
    for (uint32_t gpu = 0; gpu < count && gpu < apertures->count; gpu++) {
        apertures->list[gpu] = (struct kfd_aperture){
            .gpu_id = FIRST_GPU_ID + gpu,
            .memory_base = 1 << 24,
            .memory_limit = (1ULL << 47) - 1,
            .lds_base = 1ULL << 48,
            .lds_limit = (1ULL << 48) + UINT32_MAX,
            .scratch_base = 2ULL << 48,
            .scratch_limit = (2ULL << 48) + UINT32_MAX,
        };
    }
    apertures->count = count;
}

// Allocations are never freed, since only pages that are touched use memory.
static void allocate(struct kfd_allocation *allocation) {
    static _Atomic uint64_t used = MOST_QUEUES * DOORBELL_BYTES;
    uint64_t pages = (allocation->size + PAGE_BYTES - 1) / PAGE_BYTES;
    allocation->handle = allocation->file_offset = atomic_fetch_add(&used, pages * PAGE_BYTES);
}

static void create_event(struct kfd_new_event *event) {
    static _Atomic uint32_t count;
    event->id = ++count;
    event->slot = event->id % KFD_EVENT_SLOTS;
}

// Returns an errno value. Requests that need no reply, such as the trap handler's, succeed.
int answer(enum kfd_request request, void *arguments) {
    struct kfd_mapping *mapping = arguments;
    int32_t *xnack = arguments;
    uint64_t now = nanoseconds();
    switch (request) {
    case KFD_GET_VERSION: *(struct kfd_version *)arguments = (struct kfd_version){1, 14}; break;
    case KFD_GET_APERTURES: list_apertures(arguments); break;
    case KFD_GET_FREE_MEMORY: *(uint64_t *)arguments = 16ULL << 30; break;
    case KFD_ALLOCATE: allocate(arguments); break;
    case KFD_CREATE_EVENT: create_event(arguments); break;
    case KFD_CREATE_QUEUE: return start_queue(arguments);
    case KFD_DESTROY_QUEUE: return stop_queue(*(uint32_t *)arguments);
    case KFD_MAP:
    case KFD_UNMAP: mapping->done_count = mapping->gpu_count; break;
    case KFD_GET_CLOCKS:
        *(struct kfd_clocks *)arguments = (struct kfd_clocks){now, now, now, 1000000000};
        break;
    case KFD_SET_XNACK:
        if (*xnack < 0) *xnack = 0;  // A negative mode queries the current one.
        break;
    case KFD_WAIT_FOR_EVENTS:  // The runtime rechecks its signals after each wait.
        usleep(1000);
        ((struct kfd_wait *)arguments)->result = KFD_WAIT_TIMED_OUT;
        break;
    }
    return 0;
}
