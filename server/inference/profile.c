#include "server/inference/profile.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TRACED_RUNS = 5, MAX_TRACE_EVENTS = 200000 };

/* Room for one more item, or the array as it was if memory is short. */
static void *grow(struct profile *profile, void *items, int count, size_t item_bytes)
{
    void *grown = arena_grow(&profile->arena, items, count, item_bytes);
    profile->failed |= !grown;
    return grown ?: items;
}

static void add_track(struct profile *profile, struct profile_track track)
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
                      (struct profile_track){NULL, scheduler_device_name(scheduler, device), device,
                                             w, scheduler_busy_ns(scheduler, device, w)});
    return profile;
}

void profile_free(struct profile *profile)
{
    if (profile)
        arena_free(&profile->arena);
    free(profile);
}

/* ---- Recording ------------------------------------------------------------------------------- */

static struct profile_total *append_total(struct profile *profile, struct profile_totals *totals,
                                          struct node_info node)
{
    totals->items = grow(profile, totals->items, totals->count, sizeof *totals->items);
    if (profile->failed)
        return NULL;
    totals->items[totals->count] = (struct profile_total){node, .least_ns = INT64_MAX};
    return &totals->items[totals->count++];
}

/* Returns -1 if memory is short. */
static int find_or_add_step(struct profile *profile, struct node_info node)
{
    char key[64];
    int length = snprintf(key, sizeof key, "%p %p %p", (const void *)node.name,
                          (const void *)node.op, (const void *)node.origins);
    int *place = map_get(&profile->places, key);
    if (place)
        return *place;
    struct arena *arena = &profile->arena;
    const char *kept = arena_copy(arena, key, length);
    place = arena_copy(arena, &profile->steps.count, sizeof *place);
    if (kept && place && append_total(profile, &profile->steps, node) &&
        map_put(&profile->places, arena, kept, place))
        return *place;
    profile->failed = true;
    return -1;
}

/* Steps mostly come in the same order each time, so the one after the last is tried first. */
static struct profile_total *total_of(struct profile *profile, struct node_info node)
{
    const struct node_info *next = ++profile->cursor < profile->steps.count
                                       ? &profile->steps.items[profile->cursor].node
                                       : NULL;
    if (!next || next->name != node.name || next->op != node.op || next->origins != node.origins)
        profile->cursor = find_or_add_step(profile, node);
    return profile->cursor < 0 ? NULL : &profile->steps.items[profile->cursor];
}

static void add_event(struct profile *profile, const struct step_profile *step, int track,
                      int64_t duration_ns)
{
    if (duration_ns <= 0 || profile->event_count >= MAX_TRACE_EVENTS)
        return;
    profile->events =
        grow(profile, profile->events, profile->event_count, sizeof(struct profile_event));
    if (!profile->failed)
        profile->events[profile->event_count++] = (struct profile_event){
            step->node, track, step->start_ns - profile->profiler_ns, duration_ns};
}

/*
 * A worker's bar is as long as its busy time grew in the step. A GPU gets a track when it is used.
 */
static void trace_step(struct profile *profile, const struct step_profile *step)
{
    const struct gpu *gpu = step->node.gpu;
    int gpu_track = profile->track_count;
    for (int i = 0; i < profile->track_count; i++) {
        struct profile_track *track = &profile->tracks[i];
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
        add_track(profile, (struct profile_track){gpu});
    if (gpu)
        add_event(profile, step, gpu_track, step->wall_ns);
}

void profile_step(struct profile *profile, const struct step_profile *step)
{
    struct profile_total *total = total_of(profile, step->node);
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
        struct profile_total *total = &profile->steps.items[i];
        if (total->this_run_ns || !total->device)
            total->device = scheduler_node_device(profile->scheduler, total->node, task->device);
        total->wall_ns += (double)total->this_run_ns;
        total->least_ns = min_i64(total->least_ns, total->this_run_ns);
        total->this_run_ns = 0;
    }
    profile->run_count++;
    profile->elapsed_ns += task->compute_ns;
}

/* ---- Sums -------------------------------------------------------------------------------------
 */

static void add_total(struct profile_total *sum, const struct profile_total *part)
{
    sum->least_ns = (sum->node_count++ ? sum->least_ns : 0) + part->least_ns;
    sum->wall_ns += part->wall_ns;
    sum->cpu_ns += part->cpu_ns;
    sum->flops += part->flops;
    sum->bytes += part->bytes;
}

static int compare_slowest_first(const void *a, const void *b)
{
    double x = ((const struct profile_total *)a)->wall_ns,
           y = ((const struct profile_total *)b)->wall_ns;
    return (x < y) - (x > y);
}

struct profile_totals profile_summarize(struct profile *profile, struct profile_total *all)
{
    struct profile_totals sums = {0};
    *all = (struct profile_total){{"", "all steps", "", ANY_DEVICE}};
    for (int i = 0; i < profile->steps.count; i++) {
        const struct profile_total *step = &profile->steps.items[i];
        struct profile_total *sum = NULL;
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
