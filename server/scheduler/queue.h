/* A model's waiting tasks. Hold the lock for any task that is in a list. */
#ifndef INFERD_SCHEDULER_QUEUE_H
#define INFERD_SCHEDULER_QUEUE_H

#include "server/scheduler/state.h"

void queue_insert(struct queue *queue, struct task_list *list, struct task *task, int64_t now_ns);
void queue_remove(struct queue *queue, struct task_list *list, struct task *task, int64_t now_ns);

/* Moves a queue's place in a device's virtual time. */
void queue_charge(struct queue *queue, struct device *device, int64_t spent_ns);

bool queue_has_due_run(const struct queue *queue, int64_t now_ns);

/* The devices that would take a run now, and those that would take a run or a call. */
uint64_t queue_run_takers(const struct queue *queue, int64_t now_ns);
uint64_t queue_takers(const struct queue *queue, int64_t now_ns);

/* When a waiting task next needs the sweeper. */
int64_t queue_next_event_ns(const struct queue *queue, const struct task *task, int64_t now_ns);

#define ASK_PERIOD_NS (50 * NS_PER_MS) /* between two questions to the clients that wait */

/* Sets the error of a task that is not worth starting any more, and says whether it is one. */
bool queue_fail_stale(const struct queue *queue, struct task *task, int64_t now_ns,
                      bool asks_client);

bool task_is_more_urgent(const struct task *a, const struct task *b);

/* Whether so many bytes are much of all that a queue may hold. */
bool queue_finds_large(const struct queue *queue, int64_t size_bytes);

#endif
