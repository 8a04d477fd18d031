#include "server/scheduler/order.h"

static struct link **slot_of(struct order *order, const struct link *link)
{
    return link->parent ? &link->parent->children[link->parent->children[1] == link] : &order->root;
}

/* Swaps a link with its parent, which leaves the order as it is. */
static void lift(struct order *order, struct link *link)
{
    struct link *parent = link->parent;
    bool side = parent->children[1] == link;
    struct link *inner = link->children[!side];
    *slot_of(order, parent) = link;
    link->parent = parent->parent;
    link->children[!side] = parent;
    parent->parent = link;
    parent->children[side] = inner;
    if (inner)
        inner->parent = parent;
}

/* Weights that owe nothing to the keys keep the tree shallow, in whatever order those come. */
static uint32_t next_weight(struct order *order)
{
    order->random = order->random * 1664525U + 1013904223U;
    return order->random;
}

void order_insert(struct order *order, struct link *link, link_order *goes_before)
{
    /* A list that only grows at its end is never searched, so its tree may stay a chain. */
    struct link *parent = order->last;
    bool is_after = true;
    if (parent && goes_before && goes_before(link, parent)) {
        for (struct link *at = order->root; at; at = at->children[is_after]) {
            parent = at;
            is_after = !goes_before(link, at);
        }
    }
    *link = (struct link){.parent = parent, .weight = goes_before ? next_weight(order) : 0};
    if (parent) {
        link->previous = is_after ? parent : parent->previous;
        link->next = is_after ? parent->next : parent;
    }
    *(parent ? &parent->children[is_after] : &order->root) = link;
    *(link->previous ? &link->previous->next : &order->first) = link;
    *(link->next ? &link->next->previous : &order->last) = link;
    while (link->parent && link->parent->weight < link->weight)
        lift(order, link);
}

void order_remove(struct order *order, struct link *link)
{
    struct link **children = link->children;
    while (children[0] && children[1])
        lift(order, children[children[1]->weight > children[0]->weight]);
    struct link *child = children[0] ?: children[1];
    *slot_of(order, link) = child;
    if (child)
        child->parent = link->parent;
    *(link->previous ? &link->previous->next : &order->first) = link->next;
    *(link->next ? &link->next->previous : &order->last) = link->previous;
}
