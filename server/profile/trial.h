/* Times a model through the scheduler, with clients that each ask again once they are answered. */
#ifndef INFERD_PROFILE_TRIAL_H
#define INFERD_PROFILE_TRIAL_H

#include "server/profile/profile.h"

struct trial {
    struct queue *queue;
    const struct tensor *inputs;
    int client_count;

    /* It ends at the first of these, but each client has at least one answer. */
    int64_t duration_ns, max_requests;

    struct profile *profile; /* may be NULL; needs a single client */
};

struct trial_result {
    int64_t request_count;
    double seconds, cpu_seconds; /* the latter of the whole process */
    double least_us, mean_us, p50_us, p90_us, p99_us, most_us;
};

bool trial_run(const struct trial *trial, struct trial_result *result, struct error *error);

#endif
