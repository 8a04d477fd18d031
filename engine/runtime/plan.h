/*
 * A plan runs one stage for one set of input shapes: a flat array of steps, whose values lie at
 * fixed offsets in the executor's arena. It is immutable, and holds no address of any executor.
 */
#ifndef INFERD_RUNTIME_PLAN_H
#define INFERD_RUNTIME_PLAN_H

#include "engine/runtime/program.h"

#include <stdatomic.h>

enum place {
    PLACE_NONE,   /* an optional operand that is left out */
    PLACE_FIXED,  /* a constant, or a result of the planner's: the tensor has its data */
    PLACE_ARENA,  /* `where` is an offset */
    PLACE_INPUT,  /* `where` counts the stage's inputs */
    PLACE_OUTPUT, /* `where` counts the stage's outputs */
};

struct operand {
    struct tensor tensor;
    enum place place;
    size_t where;
    const struct gpu *gpu; /* whose memory it is in, or NULL */
};

struct step {
    const struct unit *unit;
    const struct kernel *kernel; /* NULL for the reference */
    const void *params;
    int wave; /* steps of one wave neither depend on each other nor share memory that they write */

    /* The node's inputs and then its outputs; or the source and target of a copy. */
    struct operand *operands;
    int operand_count;

    const struct gpu *gpu; /* that runs it, or at one end of the copy */
    bool is_copy;          /* for the unit, which needs a value on another device */
    bool is_recordable;    /* its work is the same in every run */
    size_t scratch_offset; /* in the GPU's arena */
};

/* The arena that a plan needs on one GPU. */
struct footprint {
    const struct gpu *gpu;
    size_t arena_bytes;
};

struct plan {
    atomic_int references;
    struct arena memory; /* holds the plan itself too */
    struct plan_key key;
    uint64_t serial; /* no other plan of the process has it, and it is not 0 */

    struct step *steps; /* by wave */
    int step_count, max_operands;
    size_t arena_bytes;
    struct footprint *footprints;
    int footprint_count;

    /* Where each of the stage's outputs is after the steps. One that is elsewhere than in its own
     * place is a view of an input, a constant or another output, and is copied. */
    struct operand *results;
};

struct plan_request {
    const struct stage *stage;
    const struct tensor *inputs; /* whose data is read only where they decide shapes */
    struct plan_key key;
    bool in_waves; /* otherwise each step is a wave of its own, which takes less memory */
    struct workspace *workspace;
    struct team team; /* of one thread, for the values that decide shapes */
};

/* Returns one reference, or NULL with the error set. */
struct plan *plan_create(const struct plan_request *request, struct error *error);
void plan_release(struct plan *plan);

/* node_blame, with the shapes of the inputs. */
bool call_blame(const struct call *call);

#endif
