/* A model's waiting tasks: in what order they stand, for how long, and who may take them. */
#include "server/scheduler/queue.h"

#include "server/scheduler/mixed.h"
#include "server/scheduler/watch.h"

#include <limits.h>
#include <stdlib.h>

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
        queue->replicas[i].queue = queue;
        if (!options->replicas[i])
            continue;
        queue->model = options->replicas[i];
        queue->replicas[i] =
            (struct replica){queue->model, model_first_gpu(queue->model) != NULL, .queue = queue};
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

/* ---- The active queues ----------------------------------------------------------------------- */

static bool is_less_served(const struct link *a, const struct link *b)
{
    return link_owner(a, struct replica, link)->served_ns <
           link_owner(b, struct replica, link)->served_ns;
}

static uint64_t all_devices(const struct queue *queue)
{
    return queue->crews[KIND_CPU].devices | queue->crews[KIND_GPU].devices;
}

static bool is_active(const struct queue *queue)
{
    return queue->calls.count + queue->runs.count > 0;
}

static void activate(struct queue *queue)
{
    struct scheduler *scheduler = queue->scheduler;
    order_insert(&scheduler->active, &queue->link, NULL);
    scheduler->active_count++;
    for (uint64_t devices = all_devices(queue); devices; devices &= devices - 1) {
        struct device *device = scheduler->devices[__builtin_ctzll(devices)];
        struct replica *replica = &queue->replicas[device->index];
        replica->served_ns = max_i64(replica->served_ns, device->virtual_ns);
        order_insert(&device->waiting, &replica->link, is_less_served);
    }
}

static void deactivate(struct queue *queue)
{
    struct scheduler *scheduler = queue->scheduler;
    order_remove(&scheduler->active, &queue->link);
    scheduler->active_count--;
    for (uint64_t devices = all_devices(queue); devices; devices &= devices - 1) {
        int index = __builtin_ctzll(devices);
        order_remove(&scheduler->devices[index]->waiting, &queue->replicas[index].link);
    }
}

void queue_charge(struct queue *queue, struct device *device, int64_t spent_ns)
{
    struct replica *replica = &queue->replicas[device->index];
    replica->served_ns += spent_ns;
    if (spent_ns != 0 && is_active(queue) && all_devices(queue) & device_bit(device)) {
        order_remove(&device->waiting, &replica->link);
        order_insert(&device->waiting, &replica->link, is_less_served);
    }
}

/* ---- The lists ------------------------------------------------------------------------------- */

bool task_is_more_urgent(const struct task *a, const struct task *b)
{
    /* The subtraction wraps 0, the default, around to the very end. */
    return a->priority - 1 < b->priority - 1;
}

bool queue_finds_large(const struct queue *queue, int64_t size_bytes)
{
    enum { LARGE_DIVISOR = 16 };
    return size_bytes > queue->scheduler->settings->max_queue_bytes / LARGE_DIVISOR;
}

static bool goes_before(const struct link *one, const struct link *other)
{
    const struct task *a = task_at(one), *b = task_at(other);
    return a->priority == b->priority ? a->state.place_ns < b->state.place_ns
                                      : task_is_more_urgent(a, b);
}

static void count_waiting(struct queue *queue, struct task_list *list, const struct task *task,
                          int change)
{
    bool was_active = is_active(queue);
    list->count += change;
    series_record_waiting(queue->series, change);
    list->work += change * task->state.work;
    if (queue_finds_large(queue, task->state.size_bytes)) {
        list->large_count += change;
        list->large_work += change * task->state.work;
    }
    if (list == &queue->runs)
        queue->waiting_rows += change * batching_next_rows(queue->batching, task);
    if (was_active != is_active(queue))
        (was_active ? deactivate : activate)(queue);
}

static int64_t next_run_elements(const struct queue *queue, const struct task *task)
{
    if (task->texts.lengths)
        return task->state.texts.tokens * queue->batching->info->input_count;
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
    task->priority = task->priority ?: (uint64_t)queue->batching->default_priority;
    state->queued_ns = now_ns;
    state->work = list == &queue->runs ? next_run_elements(queue, task) : state->size_bytes;
    order_insert(&list->tasks, &state->link, goes_before);
    count_waiting(queue, list, task, 1);

    struct scheduler *scheduler = queue->scheduler;
    int64_t event_ns = queue_next_event_ns(queue, task, now_ns);
    if (event_ns < scheduler->sweep_ns) {
        scheduler->sweep_ns = event_ns;
        pthread_cond_signal(&scheduler->sweeper_wake);
    }
}

void queue_remove(struct queue *queue, struct task_list *list, struct task *task, int64_t now_ns)
{
    struct task_state *state = &task->state;
    order_remove(&list->tasks, &state->link);
    count_waiting(queue, list, task, -1);
    task->queue_ns += now_ns - state->queued_ns;
}

/* ---- Time ------------------------------------------------------------------------------------ */

/* When a task that waits in `runs` stops waiting for others to merge with. */
static int64_t due_time_ns(const struct queue *queue, const struct task *task)
{
    const struct batching *batching = queue->batching;
    int64_t wait_ns = batching_is_mergeable(batching, task) ? batching->max_wait_us * 1000 : 0;
    /* Half of the time that is left is kept for the run. */
    if (task->deadline_ns)
        wait_ns = clamp_i64((task->deadline_ns - task->state.queued_ns) / 2, 0, wait_ns);
    return task->state.queued_ns + wait_ns;
}

static bool fills_a_run(const struct queue *queue)
{
    const struct batching *batching = queue->batching;
    return queue->waiting_rows >=
               min_i64(batching->preferred_size ?: INT_MAX, batching->max_size) ||
           (batching->texts &&
            queue->runs.work >= (int64_t)batching->max_tokens * batching->info->input_count);
}

bool queue_has_due_run(const struct queue *queue, int64_t now_ns)
{
    for (const struct task *task = task_at(queue->runs.tasks.first); task;
         task = task_at(task->state.link.next))
        if (fills_a_run(queue) || due_time_ns(queue, task) <= now_ns)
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
           (queue->calls.count ? queue->crews[KIND_CPU].devices : 0);
}

/* A request that is split has been waited for only until its first run. */
static int64_t model_expiry_ns(const struct queue *queue, const struct task *task)
{
    int64_t most_us = task->compute_ns ? 0 : queue->batching->max_queue_us;
    return most_us ? task->state.queued_ns - task->queue_ns + most_us * 1000 : INT64_MAX;
}

/* When a waiting task fails, if no worker has come for it. */
static int64_t expiry_ns(const struct queue *queue, const struct task *task)
{
    /* Admission went by an estimate, and urgent tasks may have cut in since. */
    int64_t patience_ns = 2 * queue->scheduler->settings->max_queue_ms * NS_PER_MS;
    return min_i64(min_i64(due_time_ns(queue, task) + patience_ns, model_expiry_ns(queue, task)),
                   task->deadline_ns ?: INT64_MAX);
}

int64_t queue_next_event_ns(const struct queue *queue, const struct task *task, int64_t now_ns)
{
    int64_t due_ns = due_time_ns(queue, task);
    return min_i64(min_i64(expiry_ns(queue, task), now_ns + ASK_PERIOD_NS),
                   due_ns > now_ns ? due_ns : INT64_MAX);
}

bool queue_fail_stale(const struct queue *queue, struct task *task, int64_t now_ns,
                      bool asks_client)
{
    double waited_ms = (double)(now_ns - task->state.queued_ns) / NS_PER_MS;
    if (task->error.code)
        return true;
    if (task_is_unwanted(task, now_ns, asks_client)) {
        if (task->state.cancel.reason == ERROR_DEADLINE)
            error_set(&task->error, ERROR_DEADLINE,
                      "Request timeout expired, after %.1f ms in the queue", waited_ms);
        else
            error_set(&task->error, ERROR_CANCELLED, "the client left while the request waited");
    } else if (now_ns >= model_expiry_ns(queue, task)) {
        series_record_refusal(queue->series, REFUSAL_QUEUE_TIME);
        error_set(&task->error, ERROR_BUSY,
                  "Request timeout expired, after the %.1f ms that the model's config lets it wait",
                  (double)queue->batching->max_queue_us / 1000);
    } else if (now_ns >= expiry_ns(queue, task)) {
        series_record_refusal(queue->series, REFUSAL_QUEUE_TIME);
        error_set(&task->error, ERROR_BUSY,
                  "the request waited %.0f ms for a worker, which is twice --max-queue-ms",
                  waited_ms);
    }
    return task->error.code;
}
