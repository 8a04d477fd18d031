/* For a queue with replicas on both kinds of device, and runs that wait. Hold the lock. */
#ifndef INFERD_SCHEDULER_MIXED_H
#define INFERD_SCHEDULER_MIXED_H

#include "server/scheduler/state.h"

/* How soon its GPUs might answer the last of them. */
double mixed_gpu_answer_ns(const struct queue *queue, int64_t now_ns);

/* Whether a CPU would be sooner. */
bool mixed_wants_cpu(const struct queue *queue, int64_t now_ns);

#endif
