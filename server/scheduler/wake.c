#include "server/scheduler/wake.h"

#include <semaphore.h>

/* The device of a worker in its turn's last callback. It will look for more work unprompted. */
static _Thread_local const struct device *returning_to;

void wake_devices(struct scheduler *scheduler, uint64_t devices)
{
    if (returning_to && devices & device_bit(returning_to)) {
        uint64_t cpus = UINT64_MAX >> (MAX_DEVICES - scheduler->cpu_count);
        devices &= returning_to->gpu ? cpus : ~cpus;
        returning_to = NULL;
    }
    for (; devices; devices &= devices - 1)
        pool_notify(scheduler->devices[__builtin_ctzll(devices)]->pool, 1);
}

void wake_expect_return(const struct device *device)
{
    returning_to = device;
}

/* ---- Errands --------------------------------------------------------------------------------- */

/* It lives on the stack of the thread that waits for it. */
struct errand {
    errand_function *function;
    const void *context;
    struct error *error;
    bool has_succeeded;
    sem_t done;
};

bool wake_run_errand(struct worker *worker)
{
    struct errand *errand = worker->errand;
    if (!errand)
        return false;
    errand->has_succeeded = errand->function(&worker->runner, errand->context, errand->error);
    worker->errand = NULL;
    sem_post(&errand->done);
    return true;
}

bool wake_for_errand(struct worker *worker, errand_function *function, const void *context,
                     struct error *error)
{
    struct errand errand = {function, context, error};
    sem_init(&errand.done, 0, 0);
    worker->errand = &errand;
    pool_notify(worker->device->pool, worker->device->cores.worker_count);
    while (sem_wait(&errand.done) != 0)
        continue;
    sem_destroy(&errand.done);
    return errand.has_succeeded;
}
