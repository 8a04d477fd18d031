/* A sorted list, linked through its members. Each change takes logarithmic time at most. */
#ifndef INFERD_SCHEDULER_ORDER_H
#define INFERD_SCHEDULER_ORDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct link {
    struct link *previous, *next;

    /* A treap over the same members finds the place of a new one. */
    struct link *parent, *children[2];
    uint32_t weight;
};

/* Ready to use when zeroed. */
struct order {
    struct link *first, *last, *root;
    uint32_t random;
};

/* The struct that a link, which may be NULL, is a member of. */
#define link_owner(link, type, member) ((type *)link_base(link, offsetof(type, member)))

static inline void *link_base(const struct link *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}

typedef bool link_order(const struct link *a, const struct link *b);

/* It stands behind all that it does not go before. Given no `goes_before`, it stands last. */
void order_insert(struct order *order, struct link *link, link_order *goes_before);
void order_remove(struct order *order, struct link *link);

#endif
