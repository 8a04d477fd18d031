/* Where the time of a model's runs goes, step by step. It assumes that nothing else is running. */
#ifndef INFERD_INFERENCE_PROFILE_H
#define INFERD_INFERENCE_PROFILE_H

#include "server/scheduler/scheduler.h"

/* The sums for a node, or for all nodes of one operator. */
struct profile_total {
    struct node_info node;
    const char *device;
    int core; /* of the thread that led it */
    int node_count;
    double wall_ns, cpu_ns, flops, bytes;
    int64_t this_run_ns, least_ns; /* a step in a loop comes many times in a run */
};

struct profile_totals {
    int count;
    struct profile_total *items;
};

struct profile_track {
    const struct gpu *gpu; /* NULL for a worker */
    const char *device_name;
    int device, worker;
    int64_t busy_ns; /* at the end of the last step */
};

struct profile_event {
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
    struct profile_totals steps;
    struct map places; /* of each node among the steps */
    int track_count, event_count;
    struct profile_track *tracks;
    struct profile_event *events;
};

/* NULL when memory is short. Only a profile that `is_traced` has events. */
struct profile *profile_create(const struct scheduler *scheduler, bool is_traced);
void profile_free(struct profile *profile); /* accepts NULL */

/* One thread at a time: call profile_step() from a task's on_step, and end each run. */
void profile_step(struct profile *profile, const struct step_profile *step);
void profile_end_run(struct profile *profile, const struct task *task);

/* The totals by operator and kernel, slowest first, and that of all steps. */
struct profile_totals profile_summarize(struct profile *profile, struct profile_total *all);

#endif
