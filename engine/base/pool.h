/*
 * The thread pool: one worker per core.
 *
 * A worker first asks the pool's owner for work of its own. When there is none, it helps with the
 * parallel loops of the others, and soon after that it sleeps. So a lone job gets every core and
 * a backlog gets one job per core, with no setting to choose.
 */
#ifndef INFERD_BASE_POOL_H
#define INFERD_BASE_POOL_H

#include "engine/base/error.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct pool;

struct pool_options {
    int worker_count;
    const int *cores; /* the core that each worker is pinned to; NULL pins none */

    /* Does one job on worker `worker`, or returns false if there is none. May be NULL. */
    bool (*work)(void *context, int worker);
    void *context;

    const char *name; /* of its threads, before their number; NULL is "worker" */
};

struct pool *pool_create(const struct pool_options *options, struct error *error);

/* Waits for the jobs that are running, and starts no more. */
void pool_stop(struct pool *pool);
void pool_destroy(struct pool *pool); /* stops it first; accepts NULL */

/* Says that `work` has jobs for `count` more workers. Any thread may call it. */
void pool_notify(struct pool *pool, int count);

int pool_worker_count(const struct pool *pool);

/* The CPU time of a worker, less its spinning. It never falls. */
int64_t pool_busy_ns(struct pool *pool, int worker);

/* The time that others have spent on the loops that a worker led. */
int64_t pool_helped_ns(const struct pool *pool, int worker);

/* The flag that stops one piece of work. Zeroed, the work goes on. Once set, it stays set. */
struct cancel {
    /* ERROR_DEADLINE; ERROR_CANCELLED, if nobody waits; or ERROR_BUSY, if the server stops. */
    _Atomic enum error_code reason;

    /* For work that no other thread watches: team_goes_on() then sets the flag. 0 is never. */
    int64_t deadline_ns;
};

/* Any thread may call it. The first reason stands, and only its call returns true. */
bool cancel_set(struct cancel *cancel, enum error_code reason);

static inline bool cancel_is_set(const struct cancel *cancel)
{
    return cancel && atomic_load_explicit(&cancel->reason, memory_order_relaxed) != ERROR_NONE;
}

/* The right of one thread to run parallel loops. Zeroed, it runs them on that thread alone. */
struct team {
    struct pool *pool;
    int leader;  /* the calling worker; or the worker count, for one thread outside the pool */
    int threads; /* at most this many take part, the leader included */
    struct cancel *cancel; /* may be NULL */
};

/* For a long loop within one index of a parallel loop, which just returns. It is one load. */
static inline bool team_is_cancelled(const struct team *team)
{
    return cancel_is_set(team->cancel);
}

/* False, with the flag's reason as the error, once the work has been cancelled. */
bool team_goes_on(const struct team *team, struct error *error);

/* `lane` is below team_lanes(), and no two calls that overlap in time have the same one. */
typedef void team_task(void *context, int64_t index, int lane);

static inline int team_lanes(const struct team *team)
{
    return team->pool && team->threads > 1 ? team->threads : 1;
}

/* A clock of the calling leader's CPU time, plus the time that others have spent in its loops. */
int64_t team_cpu_ns(const struct team *team);

/*
 * Calls `task` once for each index below `count`, and returns when all are done. No nesting. Once
 * the team is cancelled, no further index begins: ask team_goes_on() before trusting the results.
 */
void team_for(const struct team *team, int64_t count, team_task *task, void *context);

/*
 * For a task: scratch that no other core ever touches, since taking a cache line from one can cost
 * more than reading it from memory. NULL if there is none, and the task must use its lane's.
 */
void *team_own_memory(const struct team *team, size_t size_bytes);

#endif
