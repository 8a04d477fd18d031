#include "server/scheduler/sweeper.h"

#include "server/common/thread.h"
#include "server/scheduler/queue.h"
#include "server/scheduler/wake.h"
#include "server/scheduler/watch.h"

/*
 * A sweep holds the lock, so however long the queues, it rests this many times as long as it ran.
 */
enum { REST_FACTOR = 20 };

struct sweep {
    int64_t now_ns, next_ns;
    bool asks_clients;
    uint64_t devices; /* those that a held run is now due on */
    struct order stale;
};

static void sweep_list(struct sweep *sweep, struct queue *queue, struct task_list *list)
{
    for (struct task *task = task_at(list->tasks.first), *next; task; task = next) {
        next = task_at(task->state.link.next);
        if (queue_fail_stale(queue, task, sweep->now_ns, sweep->asks_clients)) {
            queue_remove(queue, list, task, sweep->now_ns);
            order_insert(&sweep->stale, &task->state.link, NULL);
        } else {
            sweep->next_ns =
                min_i64(sweep->next_ns, queue_next_event_ns(queue, task, sweep->now_ns));
        }
    }
}

static void sweep_workers(struct sweep *sweep, const struct scheduler *scheduler)
{
    for (int i = 0; i < scheduler->device_count; i++) {
        struct device *device = scheduler->devices[i];
        for (int w = 0; w < device->cores.worker_count; w++)
            sweep->next_ns =
                min_i64(sweep->next_ns, watch_check(&device->workers[w], sweep->now_ns));
    }
}

/* Lets go of the lock for a while. */
static void sweep_queues(struct scheduler *scheduler, int64_t now_ns, bool asks_clients)
{
    struct sweep sweep = {now_ns, INT64_MAX, asks_clients};
    for (struct queue *queue = queue_at(scheduler->active.first), *next; queue; queue = next) {
        next = queue_at(queue->link.next);
        sweep_list(&sweep, queue, &queue->calls);
        sweep_list(&sweep, queue, &queue->runs);
        if (queue->batching->max_wait_us > 0)
            sweep.devices |= queue_run_takers(queue, now_ns);
    }
    /* Every task waited before it was taken, so no worker needs to call the sweeper. */
    sweep_workers(&sweep, scheduler);
    int64_t rest_ns = min_i64(REST_FACTOR * (clock_now_ns() - now_ns), ASK_PERIOD_NS);
    scheduler->sweep_ns = max_i64(sweep.next_ns, now_ns + rest_ns);

    pthread_mutex_unlock(&scheduler->lock);
    wake_devices(scheduler, sweep.devices);
    for (struct task *task = task_at(sweep.stale.first), *next; task; task = next) {
        next = task_at(task->state.link.next);
        task->state.callback(task, &(struct team){0});
    }
    pthread_mutex_lock(&scheduler->lock);
}

static void *sweeper_main(void *argument)
{
    struct scheduler *scheduler = argument;
    int64_t asked_ns = 0;
    pthread_mutex_lock(&scheduler->lock);
    while (!scheduler->is_stopping) {
        int64_t now_ns = clock_now_ns(), wake_ns = scheduler->sweep_ns;
        if (now_ns < wake_ns) {
            thread_wait_until(&scheduler->sweeper_wake, &scheduler->lock, wake_ns);
        } else {
            asked_ns = now_ns - asked_ns >= ASK_PERIOD_NS ? now_ns : asked_ns;
            sweep_queues(scheduler, now_ns, asked_ns == now_ns);
        }
    }
    pthread_mutex_unlock(&scheduler->lock);
    return NULL;
}

bool sweeper_start(struct scheduler *scheduler, struct error *error)
{
    scheduler->sweep_ns = INT64_MAX;
    scheduler->has_sweeper =
        thread_start(&scheduler->sweeper, "sweeper", sweeper_main, scheduler, error);
    return scheduler->has_sweeper;
}

void sweeper_stop(struct scheduler *scheduler)
{
    if (!scheduler->has_sweeper)
        return;
    pthread_mutex_lock(&scheduler->lock);
    scheduler->is_stopping = true;
    pthread_cond_signal(&scheduler->sweeper_wake);
    pthread_mutex_unlock(&scheduler->lock);
    pthread_join(scheduler->sweeper, NULL);
}
