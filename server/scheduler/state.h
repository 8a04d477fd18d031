/* The structs that the scheduler's one lock guards. */
#ifndef INFERD_SCHEDULER_STATE_H
#define INFERD_SCHEDULER_STATE_H

#include "server/scheduler/costs.h"
#include "server/scheduler/scheduler.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MAX_BATCH_TASKS = 1024 };

enum device_kind { KIND_CPU, KIND_GPU, KIND_COUNT };

/* A shorter run is over before a woken worker repays what it takes from the network threads. */
enum { BRIEF_RUN_NS = 500000 };

/* The most urgent first, and then the oldest. Work is a call's bytes, or a run's input elements. */
struct task_list {
    struct order tasks;
    int count, large_count; /* see queue_finds_large() */
    int64_t work, large_work;
    struct average unit_ns, task_work; /* of those that were served lately */
};

static inline struct task *task_at(const struct link *link)
{
    return link_owner(link, struct task, state.link);
}

/* A queue on one device. */
struct replica {
    const struct model *model; /* NULL if it does not run there */
    bool uses_gpu;             /* so its runs are not timed on the CPU clock */
    int64_t served_ns;         /* its place in the device's virtual time */
    struct queue *queue;
    struct link link; /* in its device's `waiting` */
};

/*
 * The devices of one kind that serve a queue. CPUs take its calls even if it has no replica there.
 */
struct crew {
    uint64_t devices;
    int worker_count;

    /* Under the lock. */
    struct costs costs;
    int64_t wanted_rows; /* as many as might be worth merging */
};

struct queue {
    struct scheduler *scheduler;
    const struct batching *batching;
    struct series *series;
    const struct model *model; /* any replica's */
    int threads;
    struct crew crews[KIND_COUNT];
    enum device_kind lead; /* takes runs from the front: GPUs, if there are any */
    bool is_mixed;         /* CPUs have replicas too, and take from the back */

    /* The rest is under the scheduler's lock. */
    struct link link;                /* in the scheduler's `active` */
    struct task_list calls, runs;    /* the averages of `runs` are the lead's */
    int64_t waiting_rows;            /* of `runs` */
    int64_t held_bytes, small_bytes; /* of all its tasks, and of those that are not large */
    int64_t overloaded_until_ns;
    bool is_trying_cpu; /* a mixed queue's first run on a CPU is under way */

    int running_tasks; /* these keep the struct, though not the model, alive after queue_free() */
    bool is_freed;

    struct replica replicas[];
};

static inline struct queue *queue_at(const struct link *link)
{
    return link_owner(link, struct queue, link);
}

/* The tasks that a worker has taken, until each is passed on or ended. */
struct watch {
    struct cancel cancel; /* of the worker's team; set and cleared under the lock */
    struct order tasks;
    struct task *only; /* if set, the flag speaks for this one alone */
    int64_t asked_ns;  /* when its clients were last known to be there */
};

struct worker {
    struct device *device;
    struct watch watch;
    struct runner runner;
    struct task *tasks[MAX_BATCH_TASKS];
    struct candidate candidates[MAX_BATCH_TASKS];

    /* The CPU time of the placed jobs that others did for it, less those that it did for them. */
    int64_t borrowed_ns;

    int64_t free_at_ns;            /* under the lock: when its turn should end, or 0 */
    struct errand *_Atomic errand; /* to do before its next turn */
};

struct device {
    struct scheduler *scheduler;
    int index;
    char name[16];
    const struct gpu *gpu; /* NULL for a CPU */
    struct core_plan cores;
    struct pool *pool;
    struct worker *workers;
    uint64_t streams; /* a bit for each GPU that all of its workers have a stream on */

    /* The rest is under the lock. */
    int64_t virtual_ns;         /* the place of the queue that was served last */
    struct order waiting;       /* the replicas of the active queues, the least served first */
    struct order placed;        /* jobs, the oldest first */
    int waiting_workers;        /* its own, for jobs on other devices */
    pthread_cond_t placed_news; /* for those: a job has come, or one of theirs is done */
};

static inline enum device_kind device_kind(const struct device *device)
{
    return device->gpu ? KIND_GPU : KIND_CPU;
}

static inline uint64_t device_bit(const struct device *device)
{
    return UINT64_C(1) << device->index;
}

/* The team that a worker leads, of at most `threads`; 0 is all of its device's. */
static inline struct team worker_team(const struct worker *worker, int threads)
{
    const struct device *device = worker->device;
    int count = device->gpu ? 1 : device->cores.worker_count;
    return (struct team){device->pool, (int)(worker - device->workers),
                         (int)min_i64(threads ?: count, count)};
}

struct scheduler {
    const struct settings *settings;
    pthread_mutex_t lock;
    struct order active; /* the queues with tasks that wait */
    int active_count;

    pthread_t sweeper;
    pthread_cond_t sweeper_wake;
    int64_t sweep_ns; /* when it wakes next */
    bool has_sweeper, is_stopping;

    struct sentry *sentries;
    void (*alarm)(void);
    atomic_bool is_broken; /* set under the lock, after `fatal` */
    struct error fatal;

    int cpu_count;
    atomic_int device_count; /* raised once a device is whole */
    struct device *devices[MAX_DEVICES];
};

#endif
