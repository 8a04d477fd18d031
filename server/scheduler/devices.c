/* The scheduler's life, and that of its devices: each is a pool of workers on a set of cores. */
#include "server/scheduler/devices.h"

#include "server/common/log.h"
#include "server/scheduler/dispatch.h"
#include "server/scheduler/placement.h"
#include "server/scheduler/sentry.h"
#include "server/scheduler/sweeper.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void device_free(struct device *device)
{
    pool_destroy(device->pool);
    for (int w = 0; device->workers && w < device->cores.worker_count; w++)
        runner_free(&device->workers[w].runner);
    free(device->workers);
    pthread_cond_destroy(&device->placed_news);
    free(device);
}

bool device_start(struct scheduler *scheduler, const struct gpu *gpu, const struct core_plan *cores,
                  struct error *error)
{
    struct device *device = malloc(sizeof *device);
    if (!device)
        return error_no_memory(error);
    *device = (struct device){scheduler, scheduler->device_count, .gpu = gpu, .cores = *cores,
                              .workers = calloc(cores->worker_count, sizeof *device->workers)};
    snprintf(device->name, sizeof device->name, gpu ? "gpu:%d" : "cpu:%d",
             gpu ? gpu->index : device->index);
    pthread_cond_init(&device->placed_news, NULL);
    for (int w = 0; device->workers && w < cores->worker_count; w++)
        device->workers[w].device = device;
    struct pool_options options = {.worker_count = cores->worker_count,
                                   .cores = cores->is_pinned ? device->cores.cores : NULL,
                                   .work = dispatch_work,
                                   .context = device,
                                   .name = gpu ? device->name : NULL};
    if (!(device->workers || error_no_memory(error)) ||
        !(device->pool = pool_create(&options, error))) {
        device_free(device);
        return false;
    }
    log_printf(LOG_INFO, "%s has %s", device->name, cores->reason);
    scheduler->devices[device->index] = device;
    scheduler->device_count++;
    return true;
}

static bool start_cpu(struct scheduler *scheduler, const struct topology *topology,
                      const char *list, cpu_set_t *all, struct error *error)
{
    struct core_plan cores;
    if (!topology_plan(topology, list, scheduler->settings->pin_threads, &cores, error))
        return false;
    int total = CPU_COUNT(all) + CPU_COUNT(&cores.usable);
    CPU_OR(all, all, &cores.usable);
    if (CPU_COUNT(all) < total)
        return error_fail(error, ERROR_INVALID, "it shares a core with an earlier device");
    sched_setaffinity(0, sizeof cores.usable, &cores.usable);
    return device_start(scheduler, NULL, &cores, error);
}

static bool start(struct scheduler *scheduler, struct error *error)
{
    const struct settings *settings = scheduler->settings;
    const struct string_list *lists = &settings->cpu_devices;
    if (settings->cores && lists->count)
        return error_fail(error, ERROR_INVALID, "give either cores or cpu_devices, not both");
    if (scheduler->cpu_count > MAX_DEVICES)
        return error_fail(error, ERROR_LIMIT, "there may be at most %d cpu_devices", MAX_DEVICES);
    struct topology *topology = topology_read(error);
    cpu_set_t all;
    CPU_ZERO(&all);
    bool ok = topology;
    for (int i = 0; ok && i < scheduler->cpu_count; i++)
        ok = start_cpu(scheduler, topology, lists->count ? lists->items[i] : settings->cores, &all,
                       error) ||
             error_wrap(error, "cpu:%d", i);
    topology_free(topology);
    if (!ok)
        return false;
    sched_setaffinity(0, sizeof all, &all);
    return sweeper_start(scheduler, error);
}

struct scheduler *scheduler_create(const struct settings *settings, struct error *error)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler) {
        error_no_memory(error);
        return NULL;
    }
    scheduler->settings = settings;
    scheduler->cpu_count = settings->cpu_devices.count ?: 1;
    pthread_mutex_init(&scheduler->lock, NULL);
    pthread_cond_init(&scheduler->sweeper_wake, NULL);
    if (start(scheduler, error))
        return scheduler;
    scheduler_free(scheduler);
    return NULL;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    sentries_stop(scheduler);
    sweeper_stop(scheduler);
    placement_stop(scheduler);
    /*
     * A worker that ends its last turn may still wake another device, so all stop before any goes.
     */
    for (int i = 0; i < scheduler->device_count; i++)
        pool_stop(scheduler->devices[i]->pool);
    for (int i = 0; i < scheduler->device_count; i++)
        device_free(scheduler->devices[i]);
    pthread_cond_destroy(&scheduler->sweeper_wake);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler);
}

int scheduler_cpu_count(const struct scheduler *scheduler)
{
    return scheduler->cpu_count;
}

const char *scheduler_default_devices(const struct scheduler *scheduler)
{
    return scheduler->settings->default_devices;
}

int scheduler_device_count(const struct scheduler *scheduler)
{
    return scheduler->device_count;
}

const char *scheduler_device_name(const struct scheduler *scheduler, int device)
{
    return scheduler->devices[device]->name;
}

const struct gpu *scheduler_device_gpu(const struct scheduler *scheduler, int device)
{
    return scheduler->devices[device]->gpu;
}

const struct core_plan *scheduler_device_cores(const struct scheduler *scheduler, int device)
{
    return &scheduler->devices[device]->cores;
}

int64_t scheduler_busy_ns(const struct scheduler *scheduler, int device, int worker)
{
    return pool_busy_ns(scheduler->devices[device]->pool, worker);
}

const char *scheduler_node_device(const struct scheduler *scheduler, struct node_info node,
                                  const char *home)
{
    for (int i = 0; i < scheduler->device_count; i++) {
        const struct device *device = scheduler->devices[i];
        if (node.gpu ? node.gpu == device->gpu : node.device == i && !device->gpu)
            return device->name;
    }
    return home && strncmp(home, "gpu", 3) == 0 ? "cpu" : home;
}
