/* What a shape rule, the reference code of an operator and a tuned kernel are given. */
#ifndef INFERD_GRAPH_CALL_H
#define INFERD_GRAPH_CALL_H

#include "engine/base/numbers.h"
#include "engine/base/pack.h"
#include "engine/base/pool.h"
#include "engine/base/workspace.h"
#include "engine/graph/graph.h"

struct call {
    const struct node *node;

    /*
     * As many as the node has. An input that is left out is NULL; so is an output, except in
     * `infer`. There, an input has data only if its value is known.
     */
    const struct tensor *const *in;
    struct tensor *const *out;
    struct error *error; /* the caller adds the node's name */

    /* The rest is set only while running. */
    struct workspace *workspace;
    const struct team *team;
    const void *state, *params; /* from a kernel's `prepare` and `plan` */
    const struct pack *pack;    /* as in run_options; NULL in a subgraph */
    bool repeats_draws;         /* as in run_options */

    /* Only for a kernel of a back end that has streams. */
    struct stream *stream;
    void *device_scratch; /* as much as its `plan` asked for, until the next step */
    bool may_search;      /* the run is part of a load, so there is time to try algorithms */

    /* Runs one of the node's subgraphs. The caller drops the outputs with datum_drop. */
    bool (*run_graph)(const struct call *call, const struct graph *graph, const struct tensor *in,
                      struct tensor *out);
    void *runner;
};

#define call_fail(call, ...) error_fail((call)->error, ERROR_INVALID, __VA_ARGS__)

/* The number of elements of an input, as a dim; 0 if it is left out. */
int64_t call_length(const struct call *call, int input);

/*
 * An element of an integer input, as a dim; at load it may be a symbol or DIM_UNKNOWN. `index` is
 * below call_length. A number below DIM_LEAST_CONSTANT reads as that.
 */
int64_t call_dim(const struct call *call, int input, int64_t index);

/* Counts a negative axis from the end. False, with the error set, if it is out of range. */
bool call_axis(const struct call *call, int64_t axis, int rank, int *result);

/* The same for an axis that `infer` has accepted. */
static inline int axis_of(int64_t axis, int rank)
{
    return (int)(axis < 0 ? axis + rank : axis);
}

/* Memory until `run` returns: on a cache line, not zeroed. NULL, with the error set, if refused. */
void *call_scratch(const struct call *call, int64_t count, size_t item_bytes);

/* For OP_DYNAMIC: gives an output its shape and memory. On failure the caller cleans up. */
bool call_allocate(const struct call *call, int output, const struct shape *shape);

/*
 * For long loops. False, with the error set, once the run has been cancelled. A step may also just
 * leave its work undone then, as its outputs are never read.
 */
static inline bool call_goes_on(const struct call *call)
{
    return team_goes_on(call->team, call->error);
}

#endif
