/* The thread that keeps time while the workers are busy. */
#ifndef INFERD_SCHEDULER_SWEEPER_H
#define INFERD_SCHEDULER_SWEEPER_H

#include "server/scheduler/state.h"

/* It fails stale tasks, ends the wait of held ones, and cancels work that nobody waits for. */
bool sweeper_start(struct scheduler *scheduler, struct error *error);
void sweeper_stop(struct scheduler *scheduler);

#endif
