/*
 * A back end: the tuned kernels of one kind of device. A kernel prepares once per model, plans once
 * per shape, and then only runs. A node that no kernel accepts runs its operator's reference code.
 */
#ifndef INFERD_RUNTIME_BACKEND_H
#define INFERD_RUNTIME_BACKEND_H

#include "engine/graph/op.h"

struct preparation {
    const struct backend *backend;
    const struct node *node;
    struct arena *arena; /* the model's; it cannot fail */
    struct error *error;

    /* Set by the kernel. */
    const void *state;      /* becomes call->state */
    uint32_t packed_inputs; /* constants that `run` never reads, and whose data may thus be NULL */

    struct weights *weights;
};

/*
 * Memory for a constant input in a kernel's own layout, owned by the model. Nodes that share the
 * constant and name the same layout get the same memory: fill it only if `*is_new`. So the layout's
 * name must say all that the bytes depend on. NULL, with the error set, if memory is short.
 */
void *preparation_pack(struct preparation *preparation, int input, const char *layout,
                       size_t size_bytes, bool *is_new);

struct kernel_plan {
    struct arena *arena; /* the plan's; it cannot fail */

    /* Set by the kernel. */
    const void *params; /* becomes call->params */
    bool declined;      /* the reference runs this shape; only for a kernel that packed nothing */
};

struct kernel {
    const char *name;

    /* Decides on what is known at load. */
    bool (*accepts)(const struct node *node);

    /* Optional. */
    bool (*prepare)(struct preparation *preparation);

    /*
     * Optional. The call has its state, and shapes that the operator has checked, but data only
     * for constants and shape inputs. A plan serves any number of threads, and must be quick.
     */
    void (*plan)(const struct call *call, struct kernel_plan *plan);

    /* As an operator's `run`. Data is aligned for its type only. May run on many threads at once.
     */
    bool (*run)(const struct call *call);

    /* Inputs that output 0 may overwrite, if they have its shape and type and no later use. */
    uint32_t overwrites;
};

struct backend {
    const char *name;

    /* The first kernel that accepts the node, or NULL. */
    const struct kernel *(*select)(const struct backend *backend, const struct node *node);

    /*
     * Device memory, for packed weights and for the arena in which a plan keeps its values: on a
     * cache line, and NULL when there is none left.
     */
    void *(*allocate)(size_t size_bytes);
    void (*release)(void *memory);
};

#endif
