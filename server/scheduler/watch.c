#include "server/scheduler/watch.h"

/* How often the clients of work under way are asked whether they are still there. */
#define WATCH_PERIOD_NS (20 * NS_PER_MS)

bool task_is_unwanted(struct task *task, int64_t now_ns, bool asks_client)
{
    struct cancel *cancel = &task->state.cancel;
    int64_t deadline_ns = task->deadline_ns;
    if (cancel_is_set(cancel))
        return true;
    if (deadline_ns && now_ns >= deadline_ns) {
        if (cancel_set(cancel, ERROR_DEADLINE))
            series_record_refusal(task->state.queue->series, REFUSAL_DEADLINE);
    } else if (asks_client && task->is_abandoned && task->is_abandoned(task)) {
        if (cancel_set(cancel, ERROR_CANCELLED))
            series_record_abandoned(task->state.queue->series);
    }
    return cancel_is_set(cancel);
}

void watch_begin(struct watch *watch, struct task *only, int64_t now_ns)
{
    atomic_store_explicit(&watch->cancel.reason, ERROR_NONE, memory_order_relaxed);
    watch->only = only;
    watch->asked_ns = now_ns;
}

void watch_add(struct watch *watch, struct task *task)
{
    task->state.watch = watch;
    order_insert(&watch->tasks, &task->state.link, NULL);
}

void watch_forget(struct task *task)
{
    if (task->state.watch)
        order_remove(&task->state.watch->tasks, &task->state.link);
    task->state.watch = NULL;
}

void watch_end(struct watch *watch)
{
    while (watch->tasks.first)
        watch_forget(task_at(watch->tasks.first));
}

int64_t watch_check(struct worker *worker, int64_t now_ns)
{
    struct watch *watch = &worker->watch;
    struct task *first = watch->only ?: task_at(watch->tasks.first);
    if (!first)
        return INT64_MAX;
    /* To ask is a system call, which a brief turn never meets. */
    bool asks_clients = now_ns - watch->asked_ns >= WATCH_PERIOD_NS / 2;
    watch->asked_ns = asks_clients ? now_ns : watch->asked_ns;

    /* Work goes on for as long as anyone waits for it. */
    for (struct task *task = first; task;
         task = watch->only ? NULL : task_at(task->state.link.next))
        if (!task_is_unwanted(task, now_ns, asks_clients))
            return min_i64(now_ns + WATCH_PERIOD_NS, task->deadline_ns ?: INT64_MAX);

    if (cancel_set(&watch->cancel, first->state.cancel.reason))
        pthread_cond_broadcast(&worker->device->placed_news);
    return now_ns + WATCH_PERIOD_NS; /* the tasks of a failed batch are run one after another */
}
