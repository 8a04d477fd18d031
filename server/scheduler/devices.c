/* The scheduler's life, and that of its devices: each is a pool of workers on a set of cores. */
#include "server/scheduler/devices.h"

#include "server/common/log.h"
#include "server/metrics/exposition.h"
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

static void write_gpu_metrics(const struct scheduler *scheduler, struct text *text)
{
    static const struct {
        const char *name, *type, *help;
    } FAMILIES[] = {
        {"inferd_gpu_busy_seconds_total", "counter", "Time that each GPU has worked."},
        {"inferd_gpu_utilization_ratio", "gauge", "Share of the recent time that it has worked."},
        {"inferd_gpu_memory_used_bytes", "gauge", "Memory in use on each GPU."},
    };
    int first = scheduler->cpu_count, end = scheduler->device_count;
    struct gpu_usage usages[MAX_DEVICES];
    for (int i = first; i < end; i++)
        usages[i] = gpu_usage(scheduler->devices[i]->gpu);
    for (int f = 0; f < COUNT_OF(FAMILIES) && first < end; f++) {
        exposition_family(text, FAMILIES[f].name, FAMILIES[f].type, FAMILIES[f].help);
        for (int i = first; i < end; i++) {
            const double values[] = {usages[i].busy_seconds, usages[i].utilization,
                                     (double)usages[i].memory_used_bytes};
            char labels[32];
            snprintf(labels, sizeof labels, "device=\"%s\"", scheduler->devices[i]->name);
            if (values[f] >= 0)
                exposition_sample(text, FAMILIES[f].name, labels, values[f]);
        }
    }
}

static void write_gpu_events(const struct scheduler *scheduler, struct text *text)
{
    static const char *const EVENTS[GPU_EVENT_COUNT] = {[GPU_RECORDING] = "recording",
                                                        [GPU_FAILED_RECORDING] = "failed_recording",
                                                        [GPU_REPLAY] = "replay",
                                                        [GPU_SEARCH] = "search",
                                                        [GPU_FAILED_SEARCH] = "failed_search",
                                                        [GPU_DROPPED_ENGINE] = "dropped_engine",
                                                        [GPU_FALLBACK] = "fallback"};
    const char *name = "inferd_gpu_events_total";
    if (scheduler->cpu_count < scheduler->device_count)
        exposition_family(text, name, "counter",
                          "CUDA Graphs, searches and what gave way on each GPU.");
    for (int i = scheduler->cpu_count; i < scheduler->device_count; i++) {
        const struct device *device = scheduler->devices[i];
        for (int event = 0; event < GPU_EVENT_COUNT; event++) {
            char labels[64];
            snprintf(labels, sizeof labels, "device=\"%s\",event=\"%s\"", device->name,
                     EVENTS[event]);
            exposition_sample(text, name, labels, (double)gpu_event_count(device->gpu, event));
        }
    }
}

void scheduler_write_metrics(const struct scheduler *scheduler, struct text *text)
{
    const char *name = "inferd_core_busy_seconds_total";
    exposition_family(text, name, "counter", "Time that each worker has worked, less spinning.");
    for (int i = 0; i < scheduler->cpu_count; i++) {
        const struct device *device = scheduler->devices[i];
        const struct core_plan *cores = &device->cores;
        for (int w = 0; w < cores->worker_count; w++) {
            char labels[64];
            snprintf(labels, sizeof labels, "device=\"%s\",core=\"%s%d\"", device->name,
                     cores->is_pinned ? "" : "worker-", cores->is_pinned ? cores->cores[w] : w);
            exposition_sample(text, name, labels, (double)scheduler_busy_ns(scheduler, i, w) / 1e9);
        }
    }
    write_gpu_metrics(scheduler, text);
    write_gpu_events(scheduler, text);
}
