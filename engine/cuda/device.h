/* One GPU, and what its streams share. Any thread may call these. */
#ifndef INFERD_CUDA_DEVICE_H
#define INFERD_CUDA_DEVICE_H

#include "engine/cuda/choices.h"
#include "engine/runtime/backend.h"

#include <pthread.h>

struct device {
    struct backend backend;
    struct gpu gpu;
    void *nvml; /* its handle there, or NULL */
    struct choices choices;

    /* Once a wait has lasted this long, CUDA is called no more, as any call might never return. */
    int64_t patience_ns;
    _Atomic bool has_hung;

    /* See libraries/compiled_attention.c. */
    pthread_mutex_t compiled_lock;
    struct compiled_attention *compiled;
    struct cudnnContext *compiler; /* the handle that their plans were made with, and so need */

    /*
     * A call that waits for the whole device spoils a recording that any thread is making. So this
     * is held over recordings, and over whatever makes or frees memory or a library's handle.
     */
    pthread_mutex_t recording_lock;

    pthread_mutex_t busy_lock;
    int busy_streams;
    int64_t busy_ns, counted_until_ns;
};

static inline struct device *device_of(const struct backend *backend)
{
    return (struct device *)backend;
}

/* Adds 1, 0 or -1 to the streams that have work. Returns for how long, in all, any has had some. */
int64_t device_count_busy(struct device *device, int change);

/* These two are gpu_module's. */
const struct gpu *device_open(int index, struct error *error);
struct gpu_usage device_usage(const struct gpu *gpu);

#endif
