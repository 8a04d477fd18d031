/* The room that tasks hold in a queue. */
#ifndef INFERD_SCHEDULER_ADMISSION_H
#define INFERD_SCHEDULER_ADMISSION_H

#include "server/scheduler/state.h"

/* What a task of this size counts as, against max_queue_bytes. */
int64_t admission_bytes(size_t size_bytes);

/* Has an admitted task, which is in no list, count as at least so much. Hold the lock. */
void admission_grow(struct task *task, int64_t size_bytes);

#endif
