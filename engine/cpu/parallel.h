/* Parallel loops over ranges of items. */
#ifndef INFERD_CPU_PARALLEL_H
#define INFERD_CPU_PARALLEL_H

#include "engine/base/pool.h"

/* Does the items from `begin` to `end - 1`. The lane is as in team_for. */
typedef void range_task(const void *context, int64_t begin, int64_t end, int lane);

/*
 * The cost of an item is counted in floats that a simple loop would pass over in the same time.
 * A loop that costs little stays on the calling thread. A long one is given to the task some
 * milliseconds at a time, and is left unfinished once the team is cancelled.
 */
void parallel_for(const struct team *team, int64_t count, double item_cost, range_task *task,
                  const void *context);

/* The same, with denormals read and written as zero: some CPUs take 150 cycles over each. */
void parallel_arithmetic(const struct team *team, int64_t count, double item_cost, range_task *task,
                         const void *context);

extern _Thread_local const struct cancel *parallel_cancel;

/* For a task in which a single item can take long: whether the loop that it serves is cancelled. */
static inline bool parallel_is_cancelled(void)
{
    return cancel_is_set(parallel_cancel);
}

/* The number of parts, at least 1, that work of this cost is worth cutting into. */
int64_t parallel_parts(const struct team *team, double cost);

/* A multiply-add costs this share of a float passed over. */
#define MULTIPLY_ADD_COST 0.1

/* Where part `index` starts, if `count` items are shared out evenly. */
static inline int64_t part_start(int64_t count, int64_t parts, int64_t index)
{
    int64_t larger = count % parts;
    return index * (count / parts) + (index < larger ? index : larger);
}

#endif
