/* What the scheduler's own files share. */
#ifndef INFERD_SCHEDULER_STATE_H
#define INFERD_SCHEDULER_STATE_H

#include "server/scheduler/costs.h"
#include "server/scheduler/scheduler.h"

#include <pthread.h>

enum { MAX_BATCH_TASKS = 1024, MAX_DEVICES = 64 };

#define NS_PER_MS INT64_C(1000000)

/* The most urgent first, and then the oldest. Work is a call's bytes, or a run's input elements. */
struct task_list {
    struct task *first, *last;
    int count;
    int64_t work;
    struct average unit_ns, task_work; /* of those that were served lately */
};

/* A queue on one device. */
struct replica {
    const struct model *model; /* NULL if it does not run there */
    int64_t served_ns;         /* its place in the device's virtual time */
};

struct queue {
    struct scheduler *scheduler;
    const struct batching *batching;
    struct series *series;
    const struct model *model; /* any replica's */
    uint64_t devices;          /* a bit for each that has a replica */
    int threads, worker_count;

    /* The rest is under the scheduler's lock. */
    struct queue *next_active;
    struct task_list calls, runs;
    int64_t waiting_rows; /* of `runs` */
    int64_t held_bytes;
    int64_t overloaded_until_ns;

    int running_tasks; /* these keep the struct, though not the model, alive after queue_free() */
    bool is_freed;

    struct costs costs;
    int64_t wanted_rows; /* as many as might be worth merging */
    struct replica replicas[];
};

struct worker {
    struct device *device;
    struct runner runner;
    struct task *tasks[MAX_BATCH_TASKS];
    struct candidate candidates[MAX_BATCH_TASKS];

    /* The CPU time of the placed jobs that others did for it, less those that it did for them. */
    int64_t borrowed_ns;

    /* Under the lock: its sleep while it waits for a placed job. */
    bool is_asleep;
    int64_t slept_ns, busy_before_sleep_ns;
};

struct device {
    struct scheduler *scheduler;
    int index;
    char name[16];
    struct core_plan cores;
    struct pool *pool;
    struct worker *workers;
    int64_t virtual_ns; /* under the lock: the place of the queue that was served last */

    /* Under the lock, except for a glance at whether there is a first. */
    struct placed_job *_Atomic first_placed;
    struct placed_job *last_placed;
    int waiting_workers;        /* its own, for jobs on other devices */
    pthread_cond_t placed_news; /* for those: a job has come, or one of theirs is done */
};

/* The team that a worker leads, of at most `threads`; 0 is all of its device's. */
static inline struct team worker_team(const struct worker *worker, int threads)
{
    const struct device *device = worker->device;
    int count = device->cores.worker_count;
    return (struct team){device->pool, (int)(worker - device->workers),
                         (int)min_i64(threads ?: count, count)};
}

struct scheduler {
    const struct settings *settings;
    pthread_mutex_t lock;
    struct queue *active; /* those with tasks that wait */

    pthread_t sweeper;
    pthread_cond_t sweeper_wake;
    int64_t sweep_ns; /* when it wakes next */
    bool has_sweeper, is_stopping;

    int device_count;
    struct device devices[];
};

/* ---- queue.c: hold the lock for any task that is in a list ---------------------------------- */

void queue_insert(struct queue *queue, struct task_list *list, struct task *task, int64_t now_ns);
void queue_remove(struct queue *queue, struct task_list *list, struct task *task, int64_t now_ns);

/* When a task that waits in `runs` stops waiting for others to merge with. */
int64_t queue_due_ns(const struct queue *queue, const struct task *task);
bool queue_has_due_run(const struct queue *queue, int64_t now_ns);

/* When a waiting task fails, if no worker has come for it. */
int64_t queue_expiry_ns(const struct queue *queue, const struct task *task);

/* Sets the error of a task that is not worth starting any more, and says whether it is one. */
bool queue_fail_stale(const struct queue *queue, struct task *task, int64_t now_ns,
                      bool asks_client);

/* What so many tasks are expected to cost, if they hold so much work. */
double task_list_cost_ns(const struct task_list *list, double count, double work);

bool task_is_more_urgent(const struct task *a, const struct task *b);

/* ---- dispatch.c ------------------------------------------------------------------------------ */

/* A pool's `work`, whose context is a device. */
bool dispatch_work(void *context, int worker_index);

/* Wakes a worker for a new task, on each of a set of devices. */
void dispatch_notify(struct scheduler *scheduler, uint64_t devices);

/* ---- placement.c: call these without the lock ------------------------------------------------ */

struct placer {
    struct worker *worker; /* that leads the run */
    int threads;           /* as in queue_options */
};

/* A run's `run_on`, whose context is a placer. */
void placement_run_on(void *context, int device,
                      void (*function)(void *argument, const struct team *team), void *argument);

/* Does one job that was placed on the worker's device, or returns false if there is none. */
bool placement_serve(struct worker *worker);

/* The pool's busy time, less the worker's sleep in placement_run_on(). */
int64_t placement_busy_ns(const struct worker *worker);

/* Waits for the jobs that were handed over. Later ones run where they arise. */
void placement_stop(struct scheduler *scheduler);

/* ---- sweeper.c ------------------------------------------------------------------------------- */

/* The thread that fails stale tasks while the workers are busy, and ends the wait of held ones. */
bool sweeper_start(struct scheduler *scheduler, struct error *error);
void sweeper_stop(struct scheduler *scheduler);

/* Tells it of a task that has begun to wait. It needs the lock. */
void sweeper_watch(struct queue *queue, const struct task *task, int64_t now_ns);

#endif
