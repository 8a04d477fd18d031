/*
 * The scheduler shares each device's workers fairly among the models, and merges requests into
 * batches. Every function may be called from any thread, a task's callbacks included.
 *
 * A request is a task:
 *
 *     task_admit    once its body is here, before any parsing or decoding
 *     task_call     any number of times, to parse or decode on a worker
 *     task_run      to run the model
 *     task_end      always, if it was admitted
 */
#ifndef INFERD_SCHEDULER_SCHEDULER_H
#define INFERD_SCHEDULER_SCHEDULER_H

#include "server/common/settings.h"
#include "server/metrics/metrics.h"

struct scheduler;

/* The requests of one version of one model. */
struct queue;

struct task;

/*
 * Called on a worker, exactly once for each task_call() or task_run(). If `task->error.code` is
 * set, the task has failed and should only be answered: ERROR_DEADLINE when its deadline passed,
 * ERROR_BUSY when it waited too long or was abandoned, or the error of the run. The scheduler does
 * not touch the task again, so the callback may pass it on, or end and free it. `team` is for
 * parallel loops within the callback.
 */
typedef void task_callback(struct task *task, const struct team *team);

/* Zero it first. While it is queued, until its callback, it and its arena are the scheduler's. */
struct task {
    /* Set by the caller. Any of these may change between one step and the next. */
    void *context;
    uint64_t priority;   /* 1 is the most urgent; 0 is the default, which yields to all others */
    int64_t deadline_ns; /* on clock_now_ns(); 0 is none */

    /* If set, a worker asks this before it starts on a task that has had to wait. */
    bool (*is_abandoned)(struct task *task);

    /* If set, the task runs alone, and this is its run_options.on_step, given `context`. */
    void (*on_step)(void *context, const struct step_profile *step);

    const struct tensor *inputs; /* for task_run(), in the order of the model's ports */
    struct arena *arena;         /* for task_run(); it receives the outputs */

    /* Results. */
    struct tensor *outputs; /* in the order of the model's ports */
    struct error error;
    int64_t queue_ns;   /* all the waiting for workers */
    int64_t compute_ns; /* the runs that it was part of */
    const char *device; /* where it ran: "cpu:0" */

    struct task_state {
        struct queue *queue;
        struct task *previous, *next;
        task_callback *callback;
        int64_t admitted_ns, queued_ns, cost_ns;
        int64_t size_bytes;
        int64_t rows, rows_done;
        uint64_t shape_key;
    } state; /* the scheduler's own */
};

/*
 * Both fail with an ERROR_BUSY, and count the refusal, when the queue is full. queue_has_room()
 * reserves nothing: it is for turning a request away before its body is stored. A client should
 * try again after RETRY_AFTER_SECONDS.
 */
bool queue_has_room(struct queue *queue, size_t body_bytes, struct error *error);
bool task_admit(struct task *task, struct queue *queue, size_t body_bytes, struct error *error);
enum { RETRY_AFTER_SECONDS = 1 };

void task_call(struct task *task, task_callback *callback);

/*
 * Checks the inputs, then runs the model on them, merged, padded or split as its config allows.
 * A wrong input is an ERROR_INVALID that names it.
 */
void task_run(struct task *task, task_callback *callback);

/* Gives back the task's room, and does nothing if it has none. The queue must still exist. */
void task_end(struct task *task);

/* Checks one input as task_run() does. Use it rather than model_check_input(), as it allows many
 * rows where the model has a fixed batch of 1. */
bool queue_check_input(const struct queue *queue, int index, const struct tensor *tensor,
                       struct error *error);

/* ---- Set-up ---------------------------------------------------------------------------------- */

/* Starts the workers, and logs the devices. It borrows `settings`. */
struct scheduler *scheduler_create(const struct settings *settings, struct error *error);
void scheduler_free(struct scheduler *scheduler); /* accepts NULL; its queues must be gone */

#endif
