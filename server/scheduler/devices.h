/* Each device is a pool of workers. */
#ifndef INFERD_SCHEDULER_DEVICES_H
#define INFERD_SCHEDULER_DEVICES_H

#include "server/scheduler/state.h"

/* Starts the workers of the next device, on the calling thread's cores unless they are pinned. */
bool device_start(struct scheduler *scheduler, const struct gpu *gpu, const struct core_plan *cores,
                  struct error *error);

#endif
