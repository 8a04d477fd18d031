/* Ties the work of a worker to the clients who wait for it. */
#ifndef INFERD_SCHEDULER_WATCH_H
#define INFERD_SCHEDULER_WATCH_H

#include "server/scheduler/state.h"

/*
 * Whether a task's deadline has passed or, if that is asked, its client has left. The first time,
 * it sets the task's own flag, and counts it. Any thread may call it while the task is its own, or
 * in a list under the lock.
 */
bool task_is_unwanted(struct task *task, int64_t now_ns, bool asks_client);

/* The rest needs the lock. */

/* Clears the flag, which from now on speaks for `only`, or given NULL for all that are watched. */
void watch_begin(struct watch *watch, struct task *only, int64_t now_ns);
void watch_add(struct watch *watch, struct task *task);
void watch_forget(struct task *task); /* it need not be watched */
void watch_end(struct watch *watch);

/* Cancels a worker's team if nobody waits for it. Returns when to check again, or INT64_MAX. */
int64_t watch_check(struct worker *worker, int64_t now_ns);

#endif
