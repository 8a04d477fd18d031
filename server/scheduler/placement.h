/* The steps of a run that another device does. */
#ifndef INFERD_SCHEDULER_PLACEMENT_H
#define INFERD_SCHEDULER_PLACEMENT_H

#include "server/scheduler/state.h"

struct placed_job;

struct placer {
    struct worker *worker; /* that leads the run */
    struct queue *queue;
};

/* A run's `run_on`, whose context is a placer. */
void placement_run_on(void *context, int device,
                      void (*function)(void *argument, const struct team *team), void *argument);

/* The replica that the device's oldest placed job counts for, or NULL. Hold the lock. */
struct replica *placement_next(const struct device *device);

/* Takes that job, or NULL, under the lock. Do it without. */
struct placed_job *placement_take(struct device *device);
void placement_serve(struct worker *worker, struct placed_job *job);

/* Waits for the jobs that were handed over. Later ones run where they arise. */
void placement_stop(struct scheduler *scheduler);

#endif
