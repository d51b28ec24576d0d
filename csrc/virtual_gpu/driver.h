// Emulates the amdgpu kernel driver and its GPUs. Load it with LD_PRELOAD.
// It runs no kernels. The directory VIRTUAL_GPU_TOPOLOGY describes VIRTUAL_GPU_COUNT GPUs.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "kfd.h"

#define EXPORTED __attribute__((visibility("default")))

enum { MOST_QUEUES = 1024, DOORBELL_BYTES = 8 };

// requests.c
int open_device(void);
bool is_device(int descriptor);
int answer(enum kfd_request request, void *arguments);

// queues.c
uint64_t nanoseconds(void);
int start_queue(struct kfd_new_queue *request);
int stop_queue(uint32_t id);
