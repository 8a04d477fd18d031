/* A thread for each GPU, which notices its loss while no run is there to meet it. */
#ifndef INFERD_SCHEDULER_SENTRY_H
#define INFERD_SCHEDULER_SENTRY_H

#include "server/scheduler/state.h"

bool sentry_start(struct scheduler *scheduler, const struct gpu *gpu, struct error *error);
void sentries_stop(struct scheduler *scheduler);

#endif
