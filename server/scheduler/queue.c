/* A model's waiting tasks: who is let in, in what order they stand, and for how long. */
#include "server/scheduler/state.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/*
 * A burst may wait for all of max_queue_ms. Once that has proved too little, a long queue only adds
 * latency and outlasts the load, so the limit shrinks until there has been no refusal for a while.
 */
enum { OVERLOAD_DIVISOR = 5, OVERLOAD_HOLD_MS = 1000 };

/* What a request holds besides its body, roughly. */
enum { TASK_OVERHEAD_BYTES = 4096 };

struct queue *queue_create(struct scheduler *scheduler, const struct queue_options *options)
{
    struct queue *queue =
        calloc(1, sizeof *queue + scheduler->device_count * sizeof(struct replica));
    if (!queue)
        return NULL;
    queue->scheduler = scheduler;
    queue->batching = options->batching;
    queue->series = options->series;
    queue->threads = options->threads;
    for (int i = 0; i < scheduler->device_count; i++) {
        if (!options->replicas[i])
            continue;
        queue->model = queue->replicas[i].model = options->replicas[i];
        queue->devices |= UINT64_C(1) << i;
        queue->worker_count += scheduler->devices[i].cores.worker_count;
    }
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

/* ---- Admission ------------------------------------------------------------------------------- */

/*
 * Tasks may be much larger or smaller than those that were measured, and cost is seldom in
 * proportion. The lower of two estimates refuses nobody by mistake, and one turn corrects it.
 */
double task_list_cost_ns(const struct task_list *list, double count, double work)
{
    return fmin(work, count * average_of(&list->task_work)) * average_of(&list->unit_ns);
}

/* A call that waits has its run still to come. */
static double backlog_ns(const struct queue *queue)
{
    const struct task_list *calls = &queue->calls, *runs = &queue->runs;
    double usual_calls =
        fmin(calls->count, (double)calls->work / fmax(average_of(&calls->task_work), 1));
    return task_list_cost_ns(calls, calls->count, (double)calls->work) +
           task_list_cost_ns(runs, usual_calls, DBL_MAX) +
           task_list_cost_ns(runs, runs->count, (double)runs->work);
}

/* While this queue's backlog is served, each other one gets as much time, if it can use it. */
static double expected_wait_ms(const struct queue *queue)
{
    double own_ns = backlog_ns(queue), total_ns = 0;
    for (const struct queue *other = queue->scheduler->active; other; other = other->next_active)
        if (queue->devices & other->devices)
            total_ns += fmin(own_ns, backlog_ns(other));
    return total_ns / queue->worker_count / NS_PER_MS;
}

static bool admit(struct queue *queue, int64_t size_bytes, bool reserves, int64_t now_ns,
                  struct error *error)
{
    const struct settings *settings = queue->scheduler->settings;
    pthread_mutex_lock(&queue->scheduler->lock);
    int64_t held_bytes = queue->held_bytes;
    double wait_ms = expected_wait_ms(queue);
    bool is_overloaded = now_ns < queue->overloaded_until_ns;
    bool is_late =
        wait_ms * (is_overloaded ? OVERLOAD_DIVISOR : 1) > (double)settings->max_queue_ms;
    bool is_full = held_bytes > 0 && size_bytes > settings->max_queue_bytes - held_bytes;
    if (is_late || is_full)
        queue->overloaded_until_ns = now_ns + OVERLOAD_HOLD_MS * NS_PER_MS;
    else if (reserves)
        queue->held_bytes += size_bytes;
    pthread_mutex_unlock(&queue->scheduler->lock);

    if (!is_late && !is_full)
        return true;
    series_record_refusal(queue->series, is_late ? REFUSAL_QUEUE_TIME : REFUSAL_QUEUE_BYTES);
    if (is_late)
        return error_fail(error, ERROR_BUSY,
                          "Exceeds maximum queue size: the wait would be about %.0f ms, and "
                          "--max-queue-ms is %" PRId64 "%s",
                          wait_ms, settings->max_queue_ms,
                          is_overloaded ? ", of which a fifth is allowed under overload" : "");
    return error_fail(error, ERROR_BUSY,
                      "Exceeds maximum queue size: the model's requests hold %" PRId64
                      " bytes, and --max-queue-bytes is %" PRId64,
                      held_bytes, settings->max_queue_bytes);
}

static int64_t task_bytes(size_t body_bytes)
{
    return (body_bytes < INT64_MAX / 4 ? (int64_t)body_bytes : INT64_MAX / 4) + TASK_OVERHEAD_BYTES;
}

bool queue_has_room(struct queue *queue, size_t body_bytes, struct error *error)
{
    return admit(queue, task_bytes(body_bytes), false, clock_now_ns(), error);
}

bool task_admit(struct task *task, struct queue *queue, size_t body_bytes, struct error *error)
{
    struct task_state state = {
        .queue = queue, .place_ns = clock_now_ns(), .size_bytes = task_bytes(body_bytes)};
    if (!admit(queue, state.size_bytes, true, state.place_ns, error))
        return false;
    task->state = state;
    return true;
}

void task_end(struct task *task)
{
    struct queue *queue = task->state.queue;
    if (!queue)
        return;
    pthread_mutex_lock(&queue->scheduler->lock);
    queue->held_bytes -= task->state.size_bytes;
    pthread_mutex_unlock(&queue->scheduler->lock);
    task->state.queue = NULL;
}

/* ---- Steps ----------------------------------------------------------------------------------- */

/* A decoded image is larger than its file, so a task's size can grow after its admission. */
static void submit(struct task *task, struct task_list *list, size_t input_bytes,
                   task_callback *callback)
{
    struct queue *queue = task->state.queue;
    int64_t growth_bytes = max_i64(task_bytes(input_bytes) - task->state.size_bytes, 0);
    task->state.size_bytes += growth_bytes;
    task->state.callback = callback;

    struct scheduler *scheduler = queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    int64_t now_ns = clock_now_ns();
    queue->held_bytes += growth_bytes;
    queue_insert(queue, list, task, now_ns);
    /* Once the lock is gone the task may end, and the queue with it. */
    uint64_t devices =
        list == &queue->calls || queue_has_due_run(queue, now_ns) ? queue->devices : 0;
    pthread_mutex_unlock(&scheduler->lock);
    dispatch_notify(scheduler, devices);
}

void task_call(struct task *task, task_callback *callback)
{
    task->state.rows = 0;
    submit(task, &task->state.queue->calls, 0, callback);
}

bool queue_check_input(const struct queue *queue, int index, const struct tensor *tensor,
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

static bool check_inputs(const struct queue *queue, const struct tensor *inputs,
                         struct error *error)
{
    const struct model_info *info = queue->batching->info;
    for (int i = 0; i < info->input_count; i++) {
        if (!queue_check_input(queue, i, &inputs[i], error))
            return false;
        int64_t rows = inputs[i].shape.dims[0];
        if (queue->batching->rule == ROWS_ONE_BY_ONE && rows != inputs[0].shape.dims[0])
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
    if (task->error.code || !check_inputs(queue, task->inputs, &task->error)) {
        task_call(task, callback);
        return;
    }
    size_t size_bytes = 0;
    for (int i = 0; i < queue->batching->info->input_count; i++)
        size_bytes += tensor_bytes(&task->inputs[i]);
    task->state.rows = batching_count_rows(queue->batching, task->inputs);
    task->state.rows_done = 0;
    submit(task, &queue->runs, size_bytes, callback);
}
