/* What the waiting tasks are expected to cost. Hold the lock. */
#ifndef INFERD_SCHEDULER_BACKLOG_H
#define INFERD_SCHEDULER_BACKLOG_H

#include "server/scheduler/state.h"

/* What so many tasks are expected to cost, if they hold so much work. */
double task_list_cost_ns(const struct task_list *list, double count, double work);

/*
 * The time that a queue's devices of one kind spend until they have given it `own_ns`. Each other
 * queue gets as much meanwhile, if its backlog can use it.
 */
double backlog_shared_ns(const struct queue *queue, enum device_kind kind, double own_ns,
                         double (*backlog_ns)(const struct queue *queue, enum device_kind kind));

#endif
