#include "server/scheduler/backlog.h"

#include <math.h>

/* It is only an estimate, so this many queues stand for all. */
enum { MAX_SAMPLED_QUEUES = 64 };

/*
 * Tasks may be much larger or smaller than those that were measured, and cost is seldom in
 * proportion. The lower of two estimates refuses nobody by mistake, and one turn corrects it.
 */
double task_list_cost_ns(const struct task_list *list, double count, double work)
{
    return fmin(work, count * average_of(&list->task_work)) * average_of(&list->unit_ns);
}

double backlog_shared_ns(const struct queue *queue, enum device_kind kind, double own_ns,
                         double (*backlog_ns)(const struct queue *queue, enum device_kind kind))
{
    if (own_ns == 0)
        return 0;
    const struct scheduler *scheduler = queue->scheduler;
    double others_ns = 0;
    int seen = 0;
    for (const struct queue *other = queue_at(scheduler->active.first);
         other && seen < MAX_SAMPLED_QUEUES; other = queue_at(other->link.next)) {
        seen += other != queue;
        if (other != queue && queue->crews[kind].devices & other->crews[kind].devices)
            others_ns += fmin(own_ns, backlog_ns(other, kind));
    }
    return own_ns + others_ns * (scheduler->active_count - 1) / (seen ?: 1);
}
