/* GPUs as devices: their workers, and the streams that any worker has on them. */
#include "server/scheduler/devices.h"
#include "server/scheduler/wake.h"

#include <stdio.h>

/* Each has a stream, so that one batch is copied while another is computed. */
enum { GPU_WORKERS = 2 };

bool scheduler_open_gpu(struct scheduler *scheduler, int index, int *device, struct error *error)
{
    for (*device = scheduler->cpu_count; *device < scheduler->device_count; ++*device)
        if (scheduler->devices[*device]->gpu->index == index)
            return true;
    if (*device == MAX_DEVICES)
        return error_fail(error, ERROR_LIMIT, "gpu:%d: the server already has %d devices", index,
                          MAX_DEVICES);
    const struct gpu *gpu = gpu_open(index, error);
    if (!gpu)
        return false;
    struct core_plan cores = {.worker_count = GPU_WORKERS, .numa_node = -1};
    sched_getaffinity(0, sizeof cores.usable, &cores.usable);
    snprintf(cores.reason, sizeof cores.reason, "%d workers, for %s, with %.1f GiB", GPU_WORKERS,
             gpu->name, (double)gpu->memory_bytes / (1 << 30));
    return device_start(scheduler, gpu, &cores, error);
}

/* One worker at a time, so that the others go on serving. */
bool scheduler_open_streams(struct scheduler *scheduler, int index, const struct gpu *gpu,
                            struct error *error)
{
    struct device *device = scheduler->devices[index];
    if (device->streams >> gpu->index & 1)
        return true;
    for (int w = 0; w < device->cores.worker_count; w++)
        if (!wake_for_stream(&device->workers[w], gpu, error))
            return false;
    device->streams |= UINT64_C(1) << gpu->index;
    return true;
}
