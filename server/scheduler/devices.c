/* The scheduler's life, and that of its devices: each is a pool of workers on a set of cores. */
#include "server/scheduler/state.h"

#include "server/common/log.h"
#include "server/metrics/exposition.h"

#include <stdio.h>
#include <stdlib.h>

static bool plan_devices(struct scheduler *scheduler, cpu_set_t *all, struct error *error)
{
    const struct settings *settings = scheduler->settings;
    const struct string_list *lists = &settings->cpu_devices;
    struct topology *topology = topology_read(error);
    bool ok = topology;
    CPU_ZERO(all);
    for (int i = 0; ok && i < scheduler->device_count; i++) {
        struct device *device = &scheduler->devices[i];
        snprintf(device->name, sizeof device->name, "cpu:%d", i);
        ok = topology_plan(topology, lists->count ? lists->items[i] : settings->cores,
                           settings->pin_threads, &device->cores, error);
        int total = CPU_COUNT(all) + CPU_COUNT(&device->cores.usable);
        CPU_OR(all, all, &device->cores.usable);
        if (ok && CPU_COUNT(all) < total)
            ok = error_fail(error, ERROR_INVALID, "it shares a core with an earlier device");
        if (!ok)
            error_prefix(error, "%s", device->name);
    }
    topology_free(topology);
    return ok;
}

static bool start_device(struct device *device, struct error *error)
{
    const struct core_plan *cores = &device->cores;
    device->workers = calloc(cores->worker_count, sizeof *device->workers);
    if (!device->workers)
        return error_no_memory(error);
    for (int i = 0; i < cores->worker_count; i++)
        device->workers[i].device = device;
    /* Workers that are not pinned inherit this thread's cores. */
    sched_setaffinity(0, sizeof cores->usable, &cores->usable);
    struct pool_options options = {.worker_count = cores->worker_count,
                                   .cores = cores->is_pinned ? cores->cores : NULL,
                                   .work = dispatch_work,
                                   .context = device};
    device->pool = pool_create(&options, error);
    if (device->pool)
        log_printf(LOG_INFO, "%s has %s", device->name, cores->reason);
    return device->pool;
}

static bool start(struct scheduler *scheduler, struct error *error)
{
    const struct settings *settings = scheduler->settings;
    if (settings->cores && settings->cpu_devices.count)
        return error_fail(error, ERROR_INVALID, "give either cores or cpu_devices, not both");
    if (scheduler->device_count > MAX_DEVICES)
        return error_fail(error, ERROR_LIMIT, "there may be at most %d cpu_devices", MAX_DEVICES);
    cpu_set_t all;
    if (!plan_devices(scheduler, &all, error))
        return false;
    for (int i = 0; i < scheduler->device_count; i++)
        if (!start_device(&scheduler->devices[i], error))
            return false;
    sched_setaffinity(0, sizeof all, &all);
    return sweeper_start(scheduler, error);
}

struct scheduler *scheduler_create(const struct settings *settings, struct error *error)
{
    int count = settings->cpu_devices.count ?: 1;
    struct scheduler *scheduler = calloc(1, sizeof *scheduler + count * sizeof(struct device));
    if (!scheduler) {
        error_no_memory(error);
        return NULL;
    }
    scheduler->settings = settings;
    scheduler->device_count = count;
    pthread_mutex_init(&scheduler->lock, NULL);
    pthread_cond_init(&scheduler->sweeper_wake, NULL);
    for (int i = 0; i < count; i++) {
        scheduler->devices[i] = (struct device){scheduler, i};
        pthread_cond_init(&scheduler->devices[i].placed_news, NULL);
    }
    if (start(scheduler, error))
        return scheduler;
    scheduler_free(scheduler);
    return NULL;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    sweeper_stop(scheduler);
    placement_stop(scheduler);
    for (int i = 0; i < scheduler->device_count; i++) {
        struct device *device = &scheduler->devices[i];
        pool_destroy(device->pool);
        for (int w = 0; device->workers && w < device->cores.worker_count; w++)
            runner_free(&device->workers[w].runner);
        free(device->workers);
        pthread_cond_destroy(&device->placed_news);
    }
    pthread_cond_destroy(&scheduler->sweeper_wake);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler);
}

int scheduler_device_count(const struct scheduler *scheduler)
{
    return scheduler->device_count;
}

const struct core_plan *scheduler_device_cores(const struct scheduler *scheduler, int device)
{
    return &scheduler->devices[device].cores;
}

int64_t scheduler_busy_ns(const struct scheduler *scheduler, int device, int worker)
{
    return placement_busy_ns(&scheduler->devices[device].workers[worker]);
}

void scheduler_write_metrics(const struct scheduler *scheduler, struct text *text)
{
    const char *name = "inferd_core_busy_seconds_total";
    exposition_family(text, name, "counter", "Time that each worker has worked, less spinning.");
    for (int i = 0; i < scheduler->device_count; i++) {
        const struct device *device = &scheduler->devices[i];
        const struct core_plan *cores = &device->cores;
        for (int w = 0; w < cores->worker_count; w++) {
            char labels[64];
            snprintf(labels, sizeof labels, "device=\"%s\",core=\"%s%d\"", device->name,
                     cores->is_pinned ? "" : "worker-", cores->is_pinned ? cores->cores[w] : w);
            exposition_sample(text, name, labels, (double)scheduler_busy_ns(scheduler, i, w) / 1e9);
        }
    }
}
