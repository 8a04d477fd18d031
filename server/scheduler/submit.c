/* The steps of a task: each puts it in one of its queue's lists, and wakes a worker. */
#include "server/scheduler/admission.h"
#include "server/scheduler/queue.h"
#include "server/scheduler/texts.h"
#include "server/scheduler/wake.h"
#include "server/scheduler/watch.h"

#include <inttypes.h>

static _Thread_local struct {
    bool is_open;
    uint64_t devices; /* to wake at its end */
} burst;

void scheduler_begin_burst(void)
{
    burst.is_open = true;
}

void scheduler_end_burst(struct scheduler *scheduler)
{
    wake_devices(scheduler, burst.devices);
    burst.is_open = false;
    burst.devices = 0;
}

/* Whether all that waits would be run in a moment. */
static bool is_brief(const struct queue *queue)
{
    double runs_ns = costs_most_ns(&queue->crews[queue->lead].costs, queue->runs.work);
    return runs_ns > 0 && runs_ns < BRIEF_RUN_NS;
}

/* A decoded image is larger than its file, so a task's size can grow after its admission. */
static void submit(struct task *task, struct task_list *list, size_t input_bytes,
                   task_callback *callback)
{
    struct queue *queue = task->state.queue;
    task->state.callback = callback;

    struct scheduler *scheduler = queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    int64_t now_ns = clock_now_ns();
    watch_forget(task);
    admission_grow(task, admission_bytes(input_bytes));
    queue_insert(queue, list, task, now_ns);
    /* Once the lock is gone the task may end, and the queue with it. */
    uint64_t devices =
        list == &queue->calls ? queue->crews[KIND_CPU].devices : queue_run_takers(queue, now_ns);
    bool can_wait = burst.is_open && list == &queue->runs && is_brief(queue);
    pthread_mutex_unlock(&scheduler->lock);
    if (can_wait)
        burst.devices |= devices;
    else
        wake_devices(scheduler, devices);
}

void task_call(struct task *task, task_callback *callback)
{
    task->state.rows = 0;
    submit(task, &task->state.queue->calls, 0, callback);
}

static bool check_input(const struct queue *queue, int index, const struct tensor *tensor,
                        struct error *error)
{
    if (queue->batching->rule == ROWS_ONE_BY_ONE && tensor->shape.rank > 0 &&
        tensor->shape.dims[0] > 1) {
        struct tensor row = *tensor;
        struct error unused;
        row.shape.dims[0] = 1;
        if (model_check_input(queue->model, index, &row, &unused))
            return true;
    }
    return model_check_input(queue->model, index, tensor, error);
}

bool queue_check_inputs(const struct queue *queue, const struct tensor *inputs,
                        const struct image_levels *levels, int *wrong, struct error *error)
{
    const struct model_info *info = queue->batching->info;
    for (int i = 0; i < info->input_count; i++) {
        struct tensor input = inputs[i];
        if (levels && levels->input == i)
            input.dtype = info->inputs[i].dtype;
        *wrong = check_input(queue, i, &input, error) ? -1 : i;
        if (*wrong >= 0)
            return false;
        int64_t rows = inputs[i].shape.dims[0];
        if (queue->batching->rule == ROWS_ONE_BY_ONE && inputs[i].dtype != DTYPE_NONE &&
            rows != inputs[0].shape.dims[0])
            return error_fail(error, ERROR_INVALID,
                              "input '%s' has %" PRId64 " rows, but input '%s' has %" PRId64,
                              info->inputs[i].name, rows, info->inputs[0].name,
                              inputs[0].shape.dims[0]);
    }
    return true;
}

bool task_set_texts(struct task *task, const struct queue *queue, struct task_texts texts,
                    struct error *error)
{
    task->texts = texts;
    return !texts.lengths || texts_begin(queue->batching, task, error);
}

void task_run(struct task *task, task_callback *callback)
{
    struct queue *queue = task->state.queue;
    size_t size_bytes = 0;
    for (int i = 0; i < queue->batching->info->input_count; i++)
        size_bytes += tensor_bytes(&task->inputs[i]);
    if (!task->texts.lengths) {
        task->state.rows = batching_count_rows(queue->batching, task->inputs);
        task->state.rows_done = 0;
    }
    submit(task, &queue->runs, size_bytes, callback);
}
