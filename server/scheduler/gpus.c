/* GPUs as devices: their workers, and the streams that any worker has on them. */
#include "server/scheduler/devices.h"
#include "server/scheduler/sentry.h"
#include "server/scheduler/wake.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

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
    if (!gpu || !sentry_start(scheduler, gpu, error))
        return false;
    struct core_plan cores = {.worker_count = GPU_WORKERS, .numa_node = -1};
    sched_getaffinity(0, sizeof cores.usable, &cores.usable);
    snprintf(cores.reason, sizeof cores.reason, "%d workers, for %s, with %.1f GiB", GPU_WORKERS,
             gpu->name, (double)gpu->memory_bytes / (1 << 30));
    return device_start(scheduler, gpu, &cores, error);
}

static bool open_stream(struct runner *runner, const void *gpu, struct error *error)
{
    return runner_open_stream(runner, gpu, error);
}

/* One worker at a time, so that the others go on serving. */
bool scheduler_open_streams(struct scheduler *scheduler, int index, const struct gpu *gpu,
                            struct error *error)
{
    struct device *device = scheduler->devices[index];
    if (device->streams >> gpu->index & 1)
        return true;
    for (int w = 0; w < device->cores.worker_count; w++)
        if (!wake_for_errand(&device->workers[w], open_stream, gpu, error))
            return false;
    device->streams |= UINT64_C(1) << gpu->index;
    return true;
}

void scheduler_take_gpu_warnings(const struct scheduler *scheduler, struct text *warnings)
{
    for (int i = scheduler->cpu_count; i < scheduler->device_count; i++)
        gpu_take_warnings(scheduler->devices[i]->gpu, warnings);
}

/* A container has the files of only the cards that it was given. */
static int count_card_files(const char *folder)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/nvidia[0-9]*", folder);
    glob_t found = {0};
    int count = glob(pattern, GLOB_NOSORT, NULL, &found) == 0 ? (int)found.gl_pathc : 0;
    globfree(&found);
    return count;
}

int scheduler_count_unused_gpus(const struct scheduler *scheduler, const char *device_folder)
{
    int used = scheduler->device_count - scheduler->cpu_count;
    struct gpu_survey survey;
    if (used > 0 && gpu_survey(&survey, &(struct error){0}))
        return survey.count - used;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && (!*visible || *visible == '-') ? 0 : count_card_files(device_folder);
}
