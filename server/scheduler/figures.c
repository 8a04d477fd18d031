/* The metrics of the devices. */
#include "server/scheduler/state.h"

#include "server/metrics/exposition.h"

#include <stdio.h>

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
