/*
 * Hands the placed steps of a run to a worker of another device.
 *
 * A placed job never waits for another, and a worker that waits for one does those that come to its
 * own device. So every job finds a worker, however the models are placed.
 */
#include "server/scheduler/state.h"

/* It lives on the stack of the worker that waits for it. */
struct placed_job {
    void (*function)(void *argument, const struct team *team);
    void *argument;
    int threads;
    struct device *home;

    /* Under the lock. */
    struct placed_job *next;
    bool is_done;
    int64_t cpu_ns;
};

/* Does the oldest job of the worker's device, if it has one. Lets go of the lock meanwhile. */
static bool serve(struct worker *worker)
{
    struct device *device = worker->device;
    struct placed_job *job = device->first_placed;
    if (!job)
        return false;
    device->first_placed = job->next;
    pthread_mutex_unlock(&device->scheduler->lock);

    struct team team = worker_team(worker, job->threads);
    int64_t start_ns = team_cpu_ns(&team);
    job->function(job->argument, &team);
    int64_t cpu_ns = team_cpu_ns(&team) - start_ns;
    worker->borrowed_ns -= cpu_ns;

    pthread_mutex_lock(&device->scheduler->lock);
    job->cpu_ns = cpu_ns;
    job->is_done = true;
    pthread_cond_broadcast(&job->home->placed_news);
    return true;
}

bool placement_serve(struct worker *worker)
{
    struct device *device = worker->device;
    if (!device->first_placed)
        return false;
    pthread_mutex_lock(&device->scheduler->lock);
    bool found = serve(worker);
    pthread_mutex_unlock(&device->scheduler->lock);
    return found;
}

/* ---- Waiting --------------------------------------------------------------------------------- */

/* The pool takes a worker for busy until its turn ends, though it may sleep here. */
static int64_t turns_ns(const struct worker *worker)
{
    return pool_busy_ns(worker->device->pool, (int)(worker - worker->device->workers));
}

static void sleep_until_news(struct worker *worker)
{
    worker->busy_before_sleep_ns = turns_ns(worker) - worker->slept_ns;
    worker->is_asleep = true;
    pthread_cond_wait(&worker->device->placed_news, &worker->device->scheduler->lock);
    worker->is_asleep = false;
    worker->slept_ns = turns_ns(worker) - worker->busy_before_sleep_ns;
}

int64_t placement_busy_ns(const struct worker *worker)
{
    pthread_mutex_t *lock = &worker->device->scheduler->lock;
    pthread_mutex_lock(lock);
    int64_t busy_ns =
        worker->is_asleep ? worker->busy_before_sleep_ns : turns_ns(worker) - worker->slept_ns;
    pthread_mutex_unlock(lock);
    return busy_ns;
}

/* False once the scheduler is stopping, as the target's workers may be gone. */
static bool submit(struct placed_job *job, struct device *target)
{
    struct scheduler *scheduler = target->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    bool is_open = !scheduler->is_stopping;
    if (is_open) {
        if (target->first_placed)
            target->last_placed->next = job;
        else
            target->first_placed = job;
        target->last_placed = job;
        job->home->waiting_workers++;
        pthread_cond_broadcast(&target->placed_news);
    }
    pthread_mutex_unlock(&scheduler->lock);
    if (is_open)
        pool_notify(target->pool);
    return is_open;
}

static void await(const struct placed_job *job, struct worker *worker)
{
    struct device *home = worker->device;
    pthread_mutex_lock(&home->scheduler->lock);
    while (!job->is_done)
        if (!serve(worker))
            sleep_until_news(worker);
    worker->borrowed_ns += job->cpu_ns;
    if (--home->waiting_workers == 0 && home->scheduler->is_stopping)
        pthread_cond_broadcast(&home->placed_news);
    pthread_mutex_unlock(&home->scheduler->lock);
}

void placement_run_on(void *context, int device,
                      void (*function)(void *argument, const struct team *team), void *argument)
{
    const struct placer *placer = context;
    struct worker *worker = placer->worker;
    struct device *target = &worker->device->scheduler->devices[device];
    struct placed_job job = {function, argument, placer->threads, worker->device};
    if (target != worker->device && submit(&job, target)) {
        await(&job, worker);
    } else {
        struct team team = worker_team(worker, placer->threads);
        function(argument, &team);
    }
}

void placement_stop(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    scheduler->is_stopping = true;
    for (int i = 0; i < scheduler->device_count; i++)
        while (scheduler->devices[i].waiting_workers > 0)
            pthread_cond_wait(&scheduler->devices[i].placed_news, &scheduler->lock);
    pthread_mutex_unlock(&scheduler->lock);
}
