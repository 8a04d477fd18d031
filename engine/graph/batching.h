/*
 * Whether different clients' rows may share a run. A free first axis proves nothing: a Softmax over
 * it, or a reduction over everything, mixes one client's data into another's answer. So the axis is
 * followed from the inputs to the outputs, by each operator's rule.
 */
#ifndef INFERD_GRAPH_BATCHING_H
#define INFERD_GRAPH_BATCHING_H

#include "engine/graph/graph.h"

/*
 * NULL if the graph keeps rows apart; else the reason, in the graph's arena. It leaves the graph
 * inferred for inputs that all have the same number of rows, so infer it again afterwards.
 */
const char *batching_obstacle(struct graph *graph);

/* How a value depends on the batch. */
struct rows {
    enum {
        ROWS_NONE,
        ROWS_COUNT, /* its content holds the number of rows, as a shape does */
        ROWS_ALONG, /* rows lie along `axis` */
        ROWS_ITEMS, /* axis 0 lists the items of a ragged tensor, each made from its own row */
    } kind;
    int axis;
    int64_t outer; /* the axis is this many blocks of all the rows, as after [S,N] becomes [S*N] */
    const struct value *lengths; /* of those items */
};

/*
 * One step of that proof, for a node that is inferred with ROWS_SYMBOL for the number of rows.
 * Fills in `rows`, which goes by value id, for the outputs. False if they are not shown to be kept
 * apart.
 */
bool batching_follow_node(const struct node *node, struct rows *rows);

#endif
