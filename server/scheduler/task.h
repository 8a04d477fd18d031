/* A request, as the scheduler sees it. */
#ifndef INFERD_SCHEDULER_TASK_H
#define INFERD_SCHEDULER_TASK_H

#include "engine/engine.h"
#include "server/common/pooler.h"
#include "server/scheduler/order.h"

struct task;

/*
 * Called exactly once for each task_call() or task_run(), on a thread of the scheduler's. If
 * `task->error.code` is set, the task has failed and should only be answered: ERROR_DEADLINE when
 * its deadline passed, ERROR_CANCELLED when its client left, ERROR_BUSY when it waited too long, or
 * the error of the run. The callback may pass the task on, or end and free it.
 *
 * `team` is for parallel loops within the callback. Until the task is passed on or ended, its
 * deadline and its client's leaving cancel the team: ask team_goes_on() after each such loop.
 */
typedef void task_callback(struct task *task, const struct team *team);

/* Zero it first. While it is queued, until its callback, it and its arena are the scheduler's. */
struct task {
    /* Set by the caller. Any of these may change between one step and the next. */
    void *context;
    uint64_t priority; /* 1 is the most urgent; 0 is the default, which yields to all others */
    _Atomic int64_t deadline_ns; /* on clock_now_ns(); 0 is none. A callback may change it */

    /*
     * If set, asked now and then until task_end(), on any thread, and also while a callback runs.
     * It must not block or call the scheduler.
     */
    bool (*is_abandoned)(struct task *task);

    /*
     * If set, the task runs alone, and this is its run_options.on_step, given `context`. Calls
     * never overlap, but that of a placed step comes from a worker of the step's device.
     */
    void (*on_step)(void *context, const struct step_profile *step);

    const struct tensor *inputs;       /* for task_run(), in the order of the model's ports */
    const struct image_levels *levels; /* as in run_options */
    struct arena *arena;               /* for task_run(); it receives the outputs */

    /* Set by task_set_texts(), if the inputs are texts that are padded on the right. */
    struct task_texts {
        const int64_t *lengths; /* for each row, as is the next */
        const int64_t *prompt_counts;
        const struct pooler *pooler; /* if set, the first output is its vectors, and the only one */
    } texts;

    bool is_trial; /* its runs are not counted */

    /* Results. */
    struct error error;
    struct tensor *outputs; /* in the order of the model's ports */
    int64_t queue_ns;       /* all the waiting for workers */
    int64_t compute_ns;     /* the runs that it was part of */
    int64_t batch_rows;     /* in the last of those */
    const char *device;     /* where it ran: "cpu:0" */

    struct task_state {
        struct queue *queue;
        struct link link;     /* in a list of the queue, or of a watch */
        struct watch *watch;  /* of the worker that has it, or NULL */
        struct cancel cancel; /* set once nobody waits for it */
        task_callback *callback;
        int64_t place_ns; /* orders tasks of equal priority */
        int64_t queued_ns, size_bytes, work;
        int64_t rows, rows_done; /* `rows` is 0 if the task must run whole and alone */
        struct {
            const int64_t *order; /* of its rows */
            int64_t rows, tokens; /* in its next run */
        } texts;
    } state; /* the scheduler's own */
};

#endif
