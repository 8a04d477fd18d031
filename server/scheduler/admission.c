/* Who is let into a queue: by the bytes that it holds, and by the wait that is expected. */
#include "server/scheduler/state.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/*
 * A burst may wait for all of max_queue_ms. Once that has proved too little, a long queue only adds
 * latency and outlasts the load, so the limit shrinks until there has been no refusal for a while.
 */
enum { OVERLOAD_DIVISOR = 5, OVERLOAD_HOLD_MS = 1000 };

/* What a request holds besides its body, roughly. */
enum { TASK_OVERHEAD_BYTES = 4096 };

/* What the waiting tasks will cost one kind of device. A call has its run still to come. */
static double backlog_ns(const struct queue *queue, enum device_kind kind)
{
    const struct task_list *calls = &queue->calls, *runs = &queue->runs;
    double calls_ns =
        kind == KIND_CPU ? task_list_cost_ns(calls, calls->count, (double)calls->work) : 0;
    if (kind != queue->lead)
        return calls_ns;
    double usual_calls =
        fmin(calls->count, (double)calls->work / fmax(average_of(&calls->task_work), 1));
    return calls_ns + task_list_cost_ns(runs, usual_calls, DBL_MAX) +
           task_list_cost_ns(runs, runs->count, (double)runs->work);
}

/* While this queue's backlog is served, each other one gets as much time, if it can use it. */
static double crew_wait_ns(const struct queue *queue, enum device_kind kind)
{
    const struct crew *crew = &queue->crews[kind];
    double own_ns = backlog_ns(queue, kind), total_ns = 0;
    for (const struct queue *other = queue->scheduler->active; other; other = other->next_active)
        if (crew->devices & other->crews[kind].devices)
            total_ns += fmin(own_ns, backlog_ns(other, kind));
    return total_ns / (crew->worker_count ?: 1);
}

/* CPUs parse while GPUs compute, so the slower of the two sets the pace. */
static double expected_wait_ms(const struct queue *queue)
{
    return fmax(crew_wait_ns(queue, KIND_CPU), crew_wait_ns(queue, KIND_GPU)) / NS_PER_MS;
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

int64_t admission_bytes(size_t size_bytes)
{
    return (size_bytes < INT64_MAX / 4 ? (int64_t)size_bytes : INT64_MAX / 4) + TASK_OVERHEAD_BYTES;
}

bool queue_has_room(struct queue *queue, size_t body_bytes, struct error *error)
{
    return admit(queue, admission_bytes(body_bytes), false, clock_now_ns(), error);
}

bool task_admit(struct task *task, struct queue *queue, size_t body_bytes, struct error *error)
{
    struct task_state state = {
        .queue = queue, .place_ns = clock_now_ns(), .size_bytes = admission_bytes(body_bytes)};
    if (!admit(queue, state.size_bytes, true, state.place_ns, error))
        return false;
    task->state = state;
    return true;
}

void task_move(struct task *task, struct queue *queue)
{
    struct task_state *state = &task->state;
    if (state->queue == queue)
        return;
    pthread_mutex_lock(&queue->scheduler->lock);
    state->queue->held_bytes -= state->size_bytes;
    queue->held_bytes += state->size_bytes;
    pthread_mutex_unlock(&queue->scheduler->lock);
    state->queue = queue;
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
