/* A model's waiting tasks: in what order they stand, for how long, and who may take them. */
#include "server/scheduler/state.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static bool uses_gpu(const struct model *model)
{
    for (int i = 0; i < model_node_count(model); i++)
        if (model_node(model, i).gpu)
            return true;
    return false;
}

static void enlist(struct queue *queue, const struct device *device)
{
    struct crew *crew = &queue->crews[device_kind(device)];
    crew->devices |= device_bit(device);
    crew->worker_count += device->cores.worker_count;
    crew->wanted_rows = queue->batching->max_size;
}

struct queue *queue_create(struct scheduler *scheduler, const struct queue_options *options)
{
    int device_count = scheduler->device_count;
    struct queue *queue = calloc(1, sizeof *queue + device_count * sizeof(struct replica));
    if (!queue)
        return NULL;
    queue->scheduler = scheduler;
    queue->batching = options->batching;
    queue->series = options->series;
    queue->threads = options->threads;
    for (int i = 0; i < device_count; i++) {
        if (!options->replicas[i])
            continue;
        queue->model = options->replicas[i];
        queue->replicas[i] = (struct replica){queue->model, uses_gpu(queue->model)};
        enlist(queue, scheduler->devices[i]);
    }
    bool has_cpu = queue->crews[KIND_CPU].devices, has_gpu = queue->crews[KIND_GPU].devices;
    queue->lead = has_gpu ? KIND_GPU : KIND_CPU;
    queue->is_mixed = has_cpu && has_gpu;
    for (int i = 0; !has_cpu && i < scheduler->cpu_count; i++)
        enlist(queue, scheduler->devices[i]);
    return queue;
}

void queue_free(struct queue *queue)
{
    if (!queue)
        return;
    struct scheduler *scheduler = queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    queue->is_freed = true;
    if (queue->running_tasks == 0)
        free(queue);
    pthread_mutex_unlock(&scheduler->lock);
}

/* ---- The lists ------------------------------------------------------------------------------- */

bool task_is_more_urgent(const struct task *a, const struct task *b)
{
    /* The subtraction wraps 0, the default, around to the very end. */
    return a->priority - 1 < b->priority - 1;
}

static bool goes_before(const struct task *a, const struct task *b)
{
    return a->priority == b->priority ? a->state.place_ns < b->state.place_ns
                                      : task_is_more_urgent(a, b);
}

static void count_waiting(struct queue *queue, struct task_list *list, const struct task *task,
                          int change)
{
    bool was_active = queue->calls.count + queue->runs.count > 0;
    list->count += change;
    series_record_waiting(queue->series, change);
    list->work += change * task->state.work;
    if (list == &queue->runs)
        queue->waiting_rows += change * batching_next_rows(queue->batching, task);
    if (was_active && queue->calls.count + queue->runs.count > 0)
        return;
    struct queue **link = &queue->scheduler->active;
    while (*link && *link != queue)
        link = &(*link)->next_active;
    *link = was_active ? queue->next_active : queue;
    queue->next_active = NULL;
}

static int64_t next_run_elements(const struct queue *queue, const struct task *task)
{
    int64_t elements = 0;
    for (int i = 0; i < queue->batching->info->input_count; i++)
        elements += tensor_count(&task->inputs[i]);
    if (task->state.rows > 0)
        elements = elements / task->state.rows * batching_next_rows(queue->batching, task);
    return elements ?: 1;
}

void queue_insert(struct queue *queue, struct task_list *list, struct task *task, int64_t now_ns)
{
    struct task_state *state = &task->state;
    state->queued_ns = now_ns;
    state->work = list == &queue->runs ? next_run_elements(queue, task) : state->size_bytes;

    state->previous = list->last;
    while (state->previous && goes_before(task, state->previous))
        state->previous = state->previous->state.previous;
    struct task **forward = state->previous ? &state->previous->state.next : &list->first;
    state->next = *forward;
    *forward = task;
    *(state->next ? &state->next->state.previous : &list->last) = task;
    count_waiting(queue, list, task, 1);
    sweeper_watch(queue, task, now_ns);
}

void queue_remove(struct queue *queue, struct task_list *list, struct task *task, int64_t now_ns)
{
    struct task_state *state = &task->state;
    *(state->previous ? &state->previous->state.next : &list->first) = state->next;
    *(state->next ? &state->next->state.previous : &list->last) = state->previous;
    count_waiting(queue, list, task, -1);
    task->queue_ns += now_ns - state->queued_ns;
}

/*
 * Tasks may be much larger or smaller than those that were measured, and cost is seldom in
 * proportion. The lower of two estimates refuses nobody by mistake, and one turn corrects it.
 */
double task_list_cost_ns(const struct task_list *list, double count, double work)
{
    return fmin(work, count * average_of(&list->task_work)) * average_of(&list->unit_ns);
}

/* ---- Time ------------------------------------------------------------------------------------ */

int64_t queue_due_ns(const struct queue *queue, const struct task *task)
{
    const struct batching *batching = queue->batching;
    int64_t wait_ns = batching_is_mergeable(batching, task) ? batching->max_wait_us * 1000 : 0;
    /* Half of the time that is left is kept for the run. */
    if (task->deadline_ns)
        wait_ns = clamp_i64((task->deadline_ns - task->state.queued_ns) / 2, 0, wait_ns);
    return task->state.queued_ns + wait_ns;
}

bool queue_has_due_run(const struct queue *queue, int64_t now_ns)
{
    for (const struct task *task = queue->runs.first; task; task = task->state.next)
        if (queue->waiting_rows >= queue->batching->max_size || queue_due_ns(queue, task) <= now_ns)
            return true;
    return false;
}

uint64_t queue_run_takers(const struct queue *queue, int64_t now_ns)
{
    if (!queue_has_due_run(queue, now_ns))
        return 0;
    bool wants_cpu = queue->is_mixed && mixed_wants_cpu(queue, now_ns);
    return queue->crews[queue->lead].devices | (wants_cpu ? queue->crews[KIND_CPU].devices : 0);
}

uint64_t queue_takers(const struct queue *queue, int64_t now_ns)
{
    return queue_run_takers(queue, now_ns) |
           (queue->calls.first ? queue->crews[KIND_CPU].devices : 0);
}

int64_t queue_expiry_ns(const struct queue *queue, const struct task *task)
{
    /* Admission went by an estimate, and urgent tasks may have cut in since. */
    int64_t patience_ns = 2 * queue->scheduler->settings->max_queue_ms * NS_PER_MS;
    return min_i64(queue_due_ns(queue, task) + patience_ns, task->deadline_ns ?: INT64_MAX);
}

bool queue_fail_stale(const struct queue *queue, struct task *task, int64_t now_ns,
                      bool asks_client)
{
    double waited_ms = (double)(now_ns - task->state.queued_ns) / NS_PER_MS;
    if (task->error.code)
        return true;
    if (task->deadline_ns && now_ns >= task->deadline_ns) {
        series_record_refusal(queue->series, REFUSAL_DEADLINE);
        error_set(&task->error, ERROR_DEADLINE,
                  "Request timeout expired, after %.1f ms in the queue", waited_ms);
    } else if (now_ns >= queue_expiry_ns(queue, task)) {
        series_record_refusal(queue->series, REFUSAL_QUEUE_TIME);
        error_set(&task->error, ERROR_BUSY,
                  "the request waited %.0f ms for a worker, which is twice --max-queue-ms",
                  waited_ms);
    } else if (asks_client && task->is_abandoned && task->is_abandoned(task)) {
        series_record_abandoned(queue->series);
        error_set(&task->error, ERROR_BUSY, "the client left while the request waited");
    }
    return task->error.code;
}

/* ---- Steps ----------------------------------------------------------------------------------- */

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
    dispatch_notify(scheduler, burst.devices);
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
    int64_t growth_bytes = max_i64(admission_bytes(input_bytes) - task->state.size_bytes, 0);
    task->state.size_bytes += growth_bytes;
    task->state.callback = callback;

    struct scheduler *scheduler = queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    int64_t now_ns = clock_now_ns();
    queue->held_bytes += growth_bytes;
    queue_insert(queue, list, task, now_ns);
    /* Once the lock is gone the task may end, and the queue with it. */
    uint64_t devices =
        list == &queue->calls ? queue->crews[KIND_CPU].devices : queue_run_takers(queue, now_ns);
    bool can_wait = burst.is_open && list == &queue->runs && is_brief(queue);
    pthread_mutex_unlock(&scheduler->lock);
    if (can_wait)
        burst.devices |= devices;
    else
        dispatch_notify(scheduler, devices);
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

bool queue_check_inputs(const struct queue *queue, const struct tensor *inputs, int *wrong,
                        struct error *error)
{
    const struct model_info *info = queue->batching->info;
    for (int i = 0; i < info->input_count; i++) {
        *wrong = check_input(queue, i, &inputs[i], error) ? -1 : i;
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

void task_run(struct task *task, task_callback *callback)
{
    struct queue *queue = task->state.queue;
    size_t size_bytes = 0;
    for (int i = 0; i < queue->batching->info->input_count; i++)
        size_bytes += tensor_bytes(&task->inputs[i]);
    task->state.rows = batching_count_rows(queue->batching, task->inputs);
    task->state.rows_done = 0;
    submit(task, &queue->runs, size_bytes, callback);
}
