/* How other threads get a worker's attention. Call these without the lock. */
#ifndef INFERD_SCHEDULER_WAKE_H
#define INFERD_SCHEDULER_WAKE_H

#include "server/scheduler/state.h"

/* Wakes a worker for a new task, on each of a set of devices. */
void wake_devices(struct scheduler *scheduler, uint64_t devices);

/*
 * Says that the calling worker is about to look for more work on this device, so that the next task
 * it submits need wake no other. NULL takes it back.
 */
void wake_expect_return(const struct device *device);

/* Has a worker call a function between two turns, and waits until it has. One thread at a time. */
typedef bool errand_function(struct runner *runner, const void *context, struct error *error);
bool wake_for_errand(struct worker *worker, errand_function *function, const void *context,
                     struct error *error);

/* The worker's side of that. False if there is nothing to do. */
bool wake_run_errand(struct worker *worker);

#endif
