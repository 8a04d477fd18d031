/*
 * Hands the placed steps of a run to a worker of another device.
 *
 * A placed job never waits for another, and a worker that waits for one does those that come to its
 * own device. So every job finds a worker, however the models are placed. Its time counts
 * as its model's on the device that does it, so the models there still get their turns.
 */
#include "server/scheduler/placement.h"

#include "server/scheduler/queue.h"

/* It lives on the stack of the worker that waits for it. */
struct placed_job {
    void (*function)(void *argument, const struct team *team);
    void *argument;
    struct queue *queue;
    struct device *home;

    /* Under the lock. */
    struct link link;
    bool is_taken, is_done;
    int64_t cpu_ns;
};

struct replica *placement_next(const struct device *device)
{
    const struct placed_job *job = link_owner(device->placed.first, struct placed_job, link);
    return job ? &job->queue->replicas[device->index] : NULL;
}

struct placed_job *placement_take(struct device *device)
{
    struct placed_job *job = link_owner(device->placed.first, struct placed_job, link);
    if (job) {
        order_remove(&device->placed, &job->link);
        job->is_taken = true;
    }
    return job;
}

void placement_serve(struct worker *worker, struct placed_job *job)
{
    struct device *device = worker->device;
    struct team team = worker_team(worker, job->queue->threads);
    int64_t start_ns = team_cpu_ns(&team);
    job->function(job->argument, &team);
    int64_t cpu_ns = team_cpu_ns(&team) - start_ns;
    worker->borrowed_ns -= cpu_ns;

    pthread_mutex_lock(&device->scheduler->lock);
    queue_charge(job->queue, device, cpu_ns);
    job->cpu_ns = cpu_ns;
    job->is_done = true;
    pthread_cond_broadcast(&job->home->placed_news);
    pthread_mutex_unlock(&device->scheduler->lock);
}

/* False once the scheduler is stopping, as the target's workers may be gone. */
static bool submit(struct placed_job *job, struct device *target)
{
    struct scheduler *scheduler = target->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    bool is_open = !scheduler->is_stopping;
    if (is_open) {
        order_insert(&target->placed, &job->link, NULL);
        job->home->waiting_workers++;
        pthread_cond_broadcast(&target->placed_news);
    }
    pthread_mutex_unlock(&scheduler->lock);
    if (is_open)
        pool_notify(target->pool, 1);
    return is_open;
}

/* False if the run was cancelled while the job still stood in line, so that it was taken back. */
static bool await(struct placed_job *job, struct worker *worker, struct device *target)
{
    struct device *home = worker->device;
    pthread_mutex_lock(&home->scheduler->lock);
    while (!job->is_done) {
        if (!job->is_taken && cancel_is_set(&worker->watch.cancel)) {
            order_remove(&target->placed, &job->link);
            break;
        }
        struct placed_job *other = placement_take(home);
        if (other) {
            pthread_mutex_unlock(&home->scheduler->lock);
            placement_serve(worker, other);
            pthread_mutex_lock(&home->scheduler->lock);
        } else {
            pthread_cond_wait(&home->placed_news, &home->scheduler->lock);
        }
    }
    worker->borrowed_ns += job->cpu_ns;
    if (--home->waiting_workers == 0 && home->scheduler->is_stopping)
        pthread_cond_broadcast(&home->placed_news);
    pthread_mutex_unlock(&home->scheduler->lock);
    return job->is_done;
}

void placement_run_on(void *context, int device,
                      void (*function)(void *argument, const struct team *team), void *argument)
{
    const struct placer *placer = context;
    struct worker *worker = placer->worker;
    struct device *target = worker->device->scheduler->devices[device];
    struct placed_job job = {function, argument, placer->queue, worker->device};
    if (target == worker->device || !submit(&job, target) || !await(&job, worker, target)) {
        struct team team = worker_team(worker, placer->queue->threads);
        function(argument, &team);
    }
}

void placement_stop(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    scheduler->is_stopping = true;
    for (int i = 0; i < scheduler->device_count; i++)
        while (scheduler->devices[i]->waiting_workers > 0)
            pthread_cond_wait(&scheduler->devices[i]->placed_news, &scheduler->lock);
    pthread_mutex_unlock(&scheduler->lock);
}
