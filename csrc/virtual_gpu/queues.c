// The GPU's side of a queue: each packet is marked as done, and nothing is run.
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

enum { INVALID_PACKET = 1, IDLE_MICROSECONDS = 200 };

struct signal { int64_t kind; _Atomic int64_t value; uint64_t event[2], start, end; };
// Every kind of AQL packet starts with its type and ends with its completion signal.
struct packet { _Atomic uint16_t header; char body[54]; struct signal *signal; };
struct queue { struct kfd_new_queue ring; pthread_t thread; atomic_bool is_open; };

static struct queue queues[MOST_QUEUES];
static pthread_mutex_t queues_lock = PTHREAD_MUTEX_INITIALIZER;

uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void *retire_packets(void *argument) {
    struct queue *queue = argument;
    struct packet *packets = (struct packet *)queue->ring.ring;
    _Atomic uint64_t *read = (_Atomic uint64_t *)queue->ring.read_index;
    _Atomic uint64_t *written = (_Atomic uint64_t *)queue->ring.write_index;
    while (queue->is_open) {
        struct packet *packet = &packets[*read % (queue->ring.ring_bytes / sizeof *packet)];
        if (*read >= *written || (packet->header & 0xff) == INVALID_PACKET) {
            usleep(IDLE_MICROSECONDS);
            continue;
        }
        struct signal *signal = packet->signal;
        packet->header = INVALID_PACKET;
        ++*read;
        if (signal) {
            signal->start = signal->end = nanoseconds();
            --signal->value;
        }
    }
    return NULL;
}

int start_queue(struct kfd_new_queue *request) {
    int error = ENOMEM;
    pthread_mutex_lock(&queues_lock);
    for (uint32_t id = 0; id < MOST_QUEUES; id++) {
        struct queue *queue = &queues[id];
        if (queue->is_open) continue;
        request->id = id;
        request->doorbell_offset = DOORBELL_BYTES * id;
        queue->ring = *request;
        queue->is_open = true;
        error = pthread_create(&queue->thread, NULL, retire_packets, queue);
        queue->is_open = !error;
        break;
    }
    pthread_mutex_unlock(&queues_lock);
    return error;
}

int stop_queue(uint32_t id) {
    pthread_mutex_lock(&queues_lock);
    bool was_open = id < MOST_QUEUES && atomic_exchange(&queues[id].is_open, false);
    if (was_open) pthread_join(queues[id].thread, NULL);
    pthread_mutex_unlock(&queues_lock);
    return was_open ? 0 : EINVAL;
}
