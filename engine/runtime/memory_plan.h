/* Lays out the buffers of a plan so that those which are alive at the same time do not overlap. */
#ifndef INFERD_RUNTIME_MEMORY_PLAN_H
#define INFERD_RUNTIME_MEMORY_PLAN_H

#include <stddef.h>
#include <stdint.h>

struct lifetime {
    size_t size_bytes;
    int first_wave, last_wave; /* both included */
    size_t offset;             /* the result */

    /* Private: its place among those alive, and what holds for its subtree. */
    struct lifetime *below, *above;
    size_t end, low, high, widest_gap;
    uint32_t priority;
    int first_death;
};

/* `lifetimes` is in the order of their first waves, and the alignment is a power of two. Returns
 * the total size, or SIZE_MAX. */
size_t memory_plan(struct lifetime *const *lifetimes, int count, size_t alignment);

#endif
