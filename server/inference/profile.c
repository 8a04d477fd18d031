#include "server/inference/profile.h"

#include "server/common/utf8.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { TRACED_RUNS = 5, MAX_TRACE_EVENTS = 200000 };

/* The sums for a node, or for all nodes of one operator. */
struct total {
    struct node_info node;
    const char *device;
    int core; /* of the thread that led it */
    int node_count;
    double wall_ns, cpu_ns, flops, bytes;
    int64_t this_run_ns, least_ns; /* a step in a loop comes many times in a run */
};

struct totals {
    int count;
    struct total *items;
};

struct track {
    const struct gpu *gpu; /* NULL for a worker */
    int device, worker;
    int64_t busy_ns; /* at the end of the last step */
};

struct event {
    struct node_info node;
    int track;
    int64_t start_ns, duration_ns;
};

struct profile {
    const struct scheduler *scheduler;
    struct arena arena;
    bool is_traced, failed;
    int run_count, cursor;
    int64_t elapsed_ns, profiler_ns; /* the first includes the second */
    struct totals steps;
    int track_count, event_count;
    struct track *tracks;
    struct event *events;
};

/* Room for one more item, or the array as it was if memory is short. */
static void *grow(struct profile *profile, void *items, int count, size_t item_bytes)
{
    void *grown = arena_grow(&profile->arena, items, count, item_bytes);
    profile->failed |= !grown;
    return grown ?: items;
}

static void add_track(struct profile *profile, struct track track)
{
    profile->tracks = grow(profile, profile->tracks, profile->track_count, sizeof track);
    if (!profile->failed)
        profile->tracks[profile->track_count++] = track;
}

struct profile *profile_create(const struct scheduler *scheduler, bool is_traced)
{
    struct profile *profile = calloc(1, sizeof *profile);
    if (!profile)
        return NULL;
    profile->scheduler = scheduler;
    profile->is_traced = is_traced;
    for (int device = 0; is_traced && device < scheduler_device_count(scheduler); device++)
        for (int w = 0; w < scheduler_device_cores(scheduler, device)->worker_count; w++)
            add_track(profile,
                      (struct track){NULL, device, w, scheduler_busy_ns(scheduler, device, w)});
    return profile;
}

void profile_free(struct profile *profile)
{
    if (profile)
        arena_free(&profile->arena);
    free(profile);
}

/* ---- Recording ------------------------------------------------------------------------------- */

static struct total *append_total(struct profile *profile, struct totals *totals,
                                  struct node_info node)
{
    totals->items = grow(profile, totals->items, totals->count, sizeof *totals->items);
    if (profile->failed)
        return NULL;
    totals->items[totals->count] = (struct total){node, .least_ns = INT64_MAX};
    return &totals->items[totals->count++];
}

/* Steps come in the same order each time, so the search starts after the last one. */
static struct total *total_of(struct profile *profile, struct node_info node)
{
    for (int tried = 0; tried < profile->steps.count; tried++) {
        profile->cursor = (profile->cursor + 1) % profile->steps.count;
        struct total *total = &profile->steps.items[profile->cursor];
        if (total->node.name == node.name && total->node.op == node.op &&
            total->node.origins == node.origins)
            return total;
    }
    profile->cursor = profile->steps.count;
    return append_total(profile, &profile->steps, node);
}

static void add_event(struct profile *profile, const struct step_profile *step, int track,
                      int64_t duration_ns)
{
    if (duration_ns <= 0 || profile->event_count >= MAX_TRACE_EVENTS)
        return;
    profile->events = grow(profile, profile->events, profile->event_count, sizeof(struct event));
    if (!profile->failed)
        profile->events[profile->event_count++] =
            (struct event){step->node, track, step->start_ns - profile->profiler_ns, duration_ns};
}

/*
 * A worker's bar is as long as its busy time grew in the step. A GPU gets a track when it is used.
 */
static void trace_step(struct profile *profile, const struct step_profile *step)
{
    const struct gpu *gpu = step->node.gpu;
    int gpu_track = profile->track_count;
    for (int i = 0; i < profile->track_count; i++) {
        struct track *track = &profile->tracks[i];
        if (track->gpu) {
            gpu_track = track->gpu == gpu ? i : gpu_track;
            continue;
        }
        int64_t before_ns = track->busy_ns;
        track->busy_ns = scheduler_busy_ns(profile->scheduler, track->device, track->worker);
        if (!gpu)
            add_event(profile, step, i, min_i64(track->busy_ns - before_ns, step->wall_ns));
    }
    if (gpu && gpu_track == profile->track_count)
        add_track(profile, (struct track){gpu});
    if (gpu)
        add_event(profile, step, gpu_track, step->wall_ns);
}

void profile_step(struct profile *profile, const struct step_profile *step)
{
    struct total *total = total_of(profile, step->node);
    if (!total)
        return;
    total->core = sched_getcpu();
    total->this_run_ns += step->wall_ns;
    /* The CPU clock is a system call, and the time between two readings includes one. */
    total->cpu_ns += (double)(step->cpu_ns - min_i64(step->setup_ns, step->cpu_ns / 2));
    total->flops += step->flops;
    total->bytes += step->bytes;
    profile->profiler_ns += step->setup_ns;
    if (profile->is_traced && profile->run_count < TRACED_RUNS)
        trace_step(profile, step);
    /* A GPU's steps are timed by the GPU, and reported once it has finished. */
    if (!step->node.gpu)
        profile->profiler_ns += clock_now_ns() - (step->start_ns + step->wall_ns);
}

void profile_end_run(struct profile *profile, const struct task *task)
{
    for (int i = 0; i < profile->steps.count; i++) {
        struct total *total = &profile->steps.items[i];
        if (total->this_run_ns || !total->device)
            total->device = scheduler_node_device(profile->scheduler, total->node, task->device);
        total->wall_ns += (double)total->this_run_ns;
        total->least_ns = min_i64(total->least_ns, total->this_run_ns);
        total->this_run_ns = 0;
    }
    profile->run_count++;
    profile->elapsed_ns += task->compute_ns;
}

/* ---- Reports --------------------------------------------------------------------------------- */

static void add_total(struct total *sum, const struct total *part)
{
    sum->least_ns = (sum->node_count++ ? sum->least_ns : 0) + part->least_ns;
    sum->wall_ns += part->wall_ns;
    sum->cpu_ns += part->cpu_ns;
    sum->flops += part->flops;
    sum->bytes += part->bytes;
}

static int compare_slowest_first(const void *a, const void *b)
{
    double x = ((const struct total *)a)->wall_ns, y = ((const struct total *)b)->wall_ns;
    return (x < y) - (x > y);
}

/* By operator and kernel, slowest first. */
static struct totals summarize(struct profile *profile, struct total *all)
{
    struct totals sums = {0};
    *all = (struct total){{"", "all steps", "", ANY_DEVICE}};
    for (int i = 0; i < profile->steps.count; i++) {
        const struct total *step = &profile->steps.items[i];
        struct total *sum = NULL;
        for (int j = 0; j < sums.count && !sum; j++)
            if (strcmp(sums.items[j].node.op, step->node.op) == 0 &&
                strcmp(sums.items[j].node.kernel, step->node.kernel) == 0)
                sum = &sums.items[j];
        if (sum || (sum = append_total(profile, &sums, step->node)))
            add_total(sum, step);
        add_total(all, step);
    }
    if (sums.count > 1)
        qsort(sums.items, sums.count, sizeof *sums.items, compare_slowest_first);
    return sums;
}

static double mean_us(const struct profile *profile, double total_ns)
{
    return total_ns / 1e3 / (profile->run_count ?: 1);
}

/* Giga-units a second. */
static double rate(double amount, double ns)
{
    return ns > 0 ? amount / ns : 0;
}

static double run_ns(const struct profile *profile)
{
    return (double)(profile->elapsed_ns - profile->profiler_ns);
}

static void write_heading(struct text *text, const char *last)
{
    text_printf(text, "\n%-20s %-14s %9s %9s %9s %6s %7s %8s %6s  %s\n", "op", "kernel", "wall us",
                "best us", "cpu us", "share", "GFLOP/s", "kB", "GB/s", last);
}

static void write_row(const struct profile *profile, const struct total *total, struct text *text)
{
    text_printf(text, "%-20s %-14s %9.1f %9.1f %9.1f %5.1f%% %7.1f %8.0f %6.1f  ", total->node.op,
                total->node.kernel, mean_us(profile, total->wall_ns), (double)total->least_ns / 1e3,
                mean_us(profile, total->cpu_ns), 100 * rate(total->wall_ns, run_ns(profile)),
                rate(total->flops, total->wall_ns), total->bytes / 1e3 / (profile->run_count ?: 1),
                rate(total->bytes, total->wall_ns));
    if (!total->device) {
        text_printf(text, "%d\n", total->node_count);
        return;
    }
    text_printf(text, "%-6s %4d ", total->device, total->core);
    if (!total->node.origins)
        text_printf(text, " (for %s)", total->node.name);
    for (const char *const *name = total->node.origins; name && *name; name++)
        text_printf(text, "%s %s", name == total->node.origins ? "" : ",", *name);
    text_puts(text, "\n");
}

void profile_write_table(struct profile *profile, struct text *text)
{
    struct total all;
    struct totals sums = summarize(profile, &all);
    write_heading(text, "device core  nodes");
    for (int i = 0; i < profile->steps.count; i++)
        write_row(profile, &profile->steps.items[i], text);
    write_heading(text, "steps");
    for (int i = 0; i < sums.count; i++)
        write_row(profile, &sums.items[i], text);
    write_row(profile, &all, text);
    text_printf(text, "\nMeans of %d runs of %.1f us each, not counting %.1f us of measuring.\n",
                profile->run_count, mean_us(profile, run_ns(profile)),
                mean_us(profile, (double)profile->profiler_ns));
    text->failed |= profile->failed;
}

static json_t *origins_json(struct node_info node)
{
    json_t *names = json_array();
    for (const char *const *name = node.origins; name && *name; name++)
        json_array_append_new(names, utf8_json(*name));
    return names;
}

static json_t *total_json(const struct profile *profile, const struct total *total)
{
    int runs = profile->run_count ?: 1;
    json_t *json =
        total->device
            ? json_pack("{s:o, s:o, s:s, s:i}", "name", utf8_json(total->node.name), "nodes",
                        origins_json(total->node), "device", total->device, "core", total->core)
            : json_pack("{s:i}", "steps", total->node_count);
    json_t *costs =
        json_pack("{s:s, s:s, s:f, s:f, s:f, s:f, s:f, s:f}", "op", total->node.op, "kernel",
                  total->node.kernel, "wall_us", mean_us(profile, total->wall_ns), "best_us",
                  (double)total->least_ns / 1e3, "cpu_us", mean_us(profile, total->cpu_ns), "flops",
                  total->flops / runs, "gflops_per_second", rate(total->flops, total->wall_ns),
                  "bytes", total->bytes / runs);
    if (json_object_update_new(json, costs) == 0)
        return json;
    json_decref(json);
    return NULL;
}

static json_t *totals_json(const struct profile *profile, const struct totals *totals)
{
    json_t *list = json_array();
    for (int i = 0; i < totals->count; i++) {
        if (json_array_append_new(list, total_json(profile, &totals->items[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

json_t *profile_json(struct profile *profile)
{
    struct total all;
    struct totals sums = summarize(profile, &all);
    if (profile->failed)
        return NULL;
    return json_pack("{s:i, s:f, s:f, s:f, s:o, s:o}", "runs", profile->run_count, "wall_us",
                     mean_us(profile, run_ns(profile)), "cpu_us", mean_us(profile, all.cpu_ns),
                     "profiler_us", mean_us(profile, (double)profile->profiler_ns), "steps",
                     totals_json(profile, &profile->steps), "ops", totals_json(profile, &sums));
}

json_t *profile_trace(const struct profile *profile)
{
    if (profile->failed)
        return NULL;
    json_t *events = json_array();
    for (int i = 0; i < profile->track_count; i++) {
        const struct track *track = &profile->tracks[i];
        json_t *name = track->gpu
                           ? json_sprintf("gpu:%d", track->gpu->index)
                           : json_sprintf("%s worker %d",
                                          scheduler_device_name(profile->scheduler, track->device),
                                          track->worker);
        json_array_append_new(events,
                              json_pack("{s:s, s:s, s:i, s:i, s:{s:o}}", "name", "thread_name",
                                        "ph", "M", "pid", 1, "tid", i + 1, "args", "name", name));
    }
    for (int i = 0; i < profile->event_count; i++) {
        const struct event *event = &profile->events[i];
        json_array_append_new(
            events,
            json_pack("{s:s, s:s, s:i, s:i, s:f, s:f, s:{s:o, s:o, s:s}}", "name", event->node.op,
                      "ph", "X", "pid", 1, "tid", event->track + 1, "ts",
                      (double)(event->start_ns - profile->events->start_ns) / 1e3, "dur",
                      (double)event->duration_ns / 1e3, "args", "node", utf8_json(event->node.name),
                      "covers", origins_json(event->node), "kernel", event->node.kernel));
    }
    return json_pack("{s:o}", "traceEvents", events);
}
