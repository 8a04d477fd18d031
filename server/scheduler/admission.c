/* Who is let into a queue: by the bytes that it holds, and by the wait that is expected. */
#include "server/scheduler/admission.h"

#include "server/scheduler/backlog.h"
#include "server/scheduler/queue.h"
#include "server/scheduler/watch.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/*
 * A burst may wait for all of max_queue_ms. Once that has proved too little, a long queue only adds
 * latency and outlasts the load, so the limit shrinks until there has been no refusal for a while.
 */
enum { OVERLOAD_DIVISOR = 5, OVERLOAD_HOLD_MS = 1000 };

/* However much the large tasks hold, the others may hold this part of max_queue_bytes. */
enum { SMALL_SHARE_DIVISOR = 4 };

/* What a request holds besides its body, roughly. */
enum { TASK_OVERHEAD_BYTES = 4096 };

/* What waiting tasks will cost one kind of device. A call has its run still to come. */
static double lists_ns(const struct queue *queue, const struct task_list *calls,
                       const struct task_list *runs, enum device_kind kind)
{
    double total_ns = 0;
    if (kind == KIND_CPU && calls->count)
        total_ns += task_list_cost_ns(calls, calls->count, (double)calls->work);
    if (kind == queue->lead && calls->count) {
        double usual_calls =
            fmin(calls->count, (double)calls->work / fmax(average_of(&calls->task_work), 1));
        total_ns += task_list_cost_ns(runs, usual_calls, DBL_MAX);
    }
    if (kind == queue->lead && runs->count)
        total_ns += task_list_cost_ns(runs, runs->count, (double)runs->work);
    return total_ns;
}

static double backlog_ns(const struct queue *queue, enum device_kind kind)
{
    return lists_ns(queue, &queue->calls, &queue->runs, kind);
}

/* One large task is no backlog: it takes one worker, and its parts go behind those who wait. */
static double backlog_of_small_ns(const struct queue *queue, enum device_kind kind)
{
    struct task_list calls = queue->calls, runs = queue->runs;
    struct task_list *list = runs.large_count ? &runs : &calls;
    if (list->large_count) {
        list->count--;
        list->work -= list->large_work / list->large_count;
    }
    return lists_ns(queue, &calls, &runs, kind);
}

/* CPUs parse while GPUs compute, so the slower of the two sets the pace. */
static double expected_wait_ms(const struct queue *queue, bool is_large)
{
    double wait_ns = 0;
    for (enum device_kind kind = 0; kind < KIND_COUNT; kind++) {
        if (kind != KIND_CPU && kind != queue->lead)
            continue;
        double own_ns = (is_large ? backlog_ns : backlog_of_small_ns)(queue, kind);
        wait_ns = fmax(wait_ns, backlog_shared_ns(queue, kind, own_ns, backlog_ns) /
                                    (queue->crews[kind].worker_count ?: 1));
    }
    return wait_ns / NS_PER_MS;
}

static bool has_room(const struct queue *queue, int64_t size_bytes, bool is_large)
{
    int64_t limit_bytes = queue->scheduler->settings->max_queue_bytes;
    return queue->held_bytes == 0 || size_bytes <= limit_bytes - queue->held_bytes ||
           (!is_large && size_bytes <= limit_bytes / SMALL_SHARE_DIVISOR - queue->small_bytes);
}

static void hold(struct queue *queue, int64_t size_bytes, int change)
{
    queue->held_bytes += change * size_bytes;
    if (!queue_finds_large(queue, size_bytes))
        queue->small_bytes += change * size_bytes;
}

static bool admit(struct queue *queue, int64_t size_bytes, bool reserves, int64_t now_ns,
                  struct error *error)
{
    const struct settings *settings = queue->scheduler->settings;
    bool is_large = queue_finds_large(queue, size_bytes);
    pthread_mutex_lock(&queue->scheduler->lock);
    int64_t held_bytes = queue->held_bytes;
    double wait_ms = expected_wait_ms(queue, is_large);
    bool is_overloaded = now_ns < queue->overloaded_until_ns;
    bool is_late =
        wait_ms * (is_overloaded ? OVERLOAD_DIVISOR : 1) > (double)settings->max_queue_ms;
    bool is_full = !has_room(queue, size_bytes, is_large);
    int most_waiting = queue->batching->max_queue_size;
    bool is_crowded = most_waiting && queue->calls.count + queue->runs.count >= most_waiting;
    /* That a large task did not fit says nothing of the load, and must cost the others nothing. */
    if (is_late || (is_full && !is_large))
        queue->overloaded_until_ns = now_ns + OVERLOAD_HOLD_MS * NS_PER_MS;
    if (reserves && !is_late && !is_full && !is_crowded)
        hold(queue, size_bytes, 1);
    pthread_mutex_unlock(&queue->scheduler->lock);

    if (!is_late && !is_full && !is_crowded)
        return true;
    series_record_refusal(queue->series,
                          is_late || is_crowded ? REFUSAL_QUEUE_TIME : REFUSAL_QUEUE_BYTES);
    if (is_crowded)
        return error_fail(error, ERROR_BUSY,
                          "Exceeds maximum queue size: the model's config lets %d requests wait",
                          most_waiting);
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

void admission_grow(struct task *task, int64_t size_bytes)
{
    struct task_state *state = &task->state;
    if (size_bytes <= state->size_bytes)
        return;
    hold(state->queue, state->size_bytes, -1);
    state->size_bytes = size_bytes;
    hold(state->queue, state->size_bytes, 1);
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

void task_enter(struct task *task, struct queue *queue)
{
    task->state = (struct task_state){
        .queue = queue, .place_ns = clock_now_ns(), .size_bytes = admission_bytes(0)};
    pthread_mutex_lock(&queue->scheduler->lock);
    hold(queue, task->state.size_bytes, 1);
    pthread_mutex_unlock(&queue->scheduler->lock);
}

void task_move(struct task *task, struct queue *queue)
{
    struct task_state *state = &task->state;
    if (state->queue == queue)
        return;
    pthread_mutex_lock(&queue->scheduler->lock);
    hold(state->queue, state->size_bytes, -1);
    state->queue = queue;
    hold(state->queue, state->size_bytes, 1);
    pthread_mutex_unlock(&queue->scheduler->lock);
}

void task_end(struct task *task)
{
    struct queue *queue = task->state.queue;
    if (!queue)
        return;
    pthread_mutex_lock(&queue->scheduler->lock);
    watch_forget(task);
    hold(queue, task->state.size_bytes, -1);
    pthread_mutex_unlock(&queue->scheduler->lock);
    task->state.queue = NULL;
}
