/* Times a model, with clients that each ask again once they are answered. */
#ifndef INFERD_COMMANDS_MEASURE_TIMING_H
#define INFERD_COMMANDS_MEASURE_TIMING_H

#include "server/inference/profile.h"

enum { TIMING_MAX_REQUESTS = 10000000 }; /* each one's latency is kept */

struct timing {
    struct queue *queue;
    const struct tensor *inputs;
    int client_count;

    /* It ends at the first of these, but each client has at least one answer. */
    int64_t duration_ns, max_requests;

    struct profile *profile; /* may be NULL; needs a single client */

    /* If set, a request is a call of this, on a thread of its client's, and not a run of `inputs`.
     */
    bool (*request)(void *context, struct error *error);
    void *context;

    /* If set, it is shown the outputs of each run of `inputs`, on any thread. */
    void (*on_outputs)(void *context, const struct tensor *outputs);
};

struct timing_result {
    int64_t request_count;
    double seconds, cpu_seconds; /* the latter of the whole process */
    double least_us, mean_us, p50_us, p90_us, p99_us, most_us;
};

bool timing_run(const struct timing *timing, struct timing_result *result, struct error *error);

#endif
