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
};

struct device {
    struct scheduler *scheduler;
    int index;
    char name[16];
    struct core_plan cores;
    struct pool *pool;
    struct worker *workers;
    int64_t virtual_ns; /* under the lock: the place of the queue that was served last */
};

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

/* ---- sweeper.c ------------------------------------------------------------------------------- */

/* The thread that fails stale tasks while the workers are busy, and ends the wait of held ones. */
bool sweeper_start(struct scheduler *scheduler, struct error *error);
void sweeper_stop(struct scheduler *scheduler);

/* Tells it of a task that has begun to wait. It needs the lock. */
void sweeper_watch(struct queue *queue, const struct task *task, int64_t now_ns);

#endif
