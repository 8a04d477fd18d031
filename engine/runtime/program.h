/*
 * A program is a graph made ready to run on a back end: each node has its kernel and packed
 * weights, and the graph is cut into stages wherever a shape depends on data. Most graphs are one
 * stage.
 */
#ifndef INFERD_RUNTIME_PROGRAM_H
#define INFERD_RUNTIME_PROGRAM_H

#include "engine/engine.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/plan_cache.h"

enum { NO_INDEX = -1 };

/* A node, prepared. */
struct unit {
    const struct node *node;
    const struct kernel *kernel; /* NULL for the reference */
    const void *state;
    int device;
    const struct gpu *gpu; /* that runs its kernel, or NULL */
    const void **uploads;  /* for each of its inputs, a constant's address there, or NULL */
    bool decides_shape;    /* its result is needed to plan, so the planner runs it */

    /* For its inputs and then its outputs: the stage's number for the value. A constant, or an
     * operand that is left out, has NO_INDEX. */
    int *locals;
};

/* Where its kernel wants an input: NULL is the host. */
static inline const struct gpu *unit_input_gpu(const struct unit *unit, int input)
{
    if (!unit->gpu || (unit->kernel->host_inputs | unit->node->op->shape_inputs) & INPUT(input))
        return NULL;
    return unit->gpu;
}

/* A value that enters or leaves a stage. */
struct crossing {
    int local;
    int slot;           /* where a run keeps it between stages */
    bool decides_shape; /* of an input: plans are made for its elements, not just its shape */
    bool is_last_use;   /* of an input, or of an output that nothing uses */
};

/* Nodes whose shapes all follow from the stage's inputs; or a single OP_DYNAMIC node. */
struct stage {
    struct unit *units;
    int unit_count, local_count;
    struct crossing *inputs, *outputs;
    int input_count, output_count;
    struct plan_cache *plans; /* NULL for an OP_DYNAMIC node */
};

struct program {
    const struct graph *graph;
    const struct backend *backend; /* the CPU's */
    enum precision precision;
    int inter_op_threads;
    bool uses_gpu;
    bool rows_stay_apart; /* once the load has shown it: a batch may then be run in slices */
    struct unit *units;
    struct stage *stages;
    int unit_count, stage_count;

    /* The graph's inputs have the first slots. An output that is a constant has NO_INDEX. */
    int slot_count;
    int *output_slots;
    bool shares_inputs; /* it may keep references to its inputs, so they must be blobs */

    uint64_t gpu_inputs; /* see levels.h */

    struct program *children; /* those of the subgraphs, by their `place` */
    int child_count;
    struct weights *weights; /* shared with them */
};

/*
 * Builds a program in the graph's arena, which must be guarded, and frees the constants that have
 * been packed. `*program` is set first, so that it can be released whatever happens.
 */
bool program_build(struct graph *graph, const struct backend *backend,
                   const struct model_options *options, struct program **program,
                   struct error *error);
void program_release(struct program *program); /* accepts NULL */

/* Has no kernels, so every node runs its operator's plain code. */
extern const struct backend reference_backend;

const struct program *program_child(const struct program *program, const struct graph *subgraph);
size_t program_weight_bytes(const struct program *program);
struct plan_counts program_plan_counts(const struct program *program);
void program_print(const struct program *program, struct text *text);
struct node_info unit_info(const struct unit *unit, const struct kernel *kernel);

#endif
