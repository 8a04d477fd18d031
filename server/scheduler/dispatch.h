/* What a worker does next. */
#ifndef INFERD_SCHEDULER_DISPATCH_H
#define INFERD_SCHEDULER_DISPATCH_H

#include <stdbool.h>

/* A pool's `work`, whose context is a device. */
bool dispatch_work(void *context, int worker_index);

#endif
