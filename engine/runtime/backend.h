/*
 * A back end: the tuned kernels of one kind of device. A kernel prepares once per model, plans once
 * per shape, and then only runs. A node that no kernel accepts runs its operator's reference code.
 *
 * The kernels of a back end that has streams only queue work. In their `run`, the data of a tensor
 * is an address on the device, on a multiple of 256 bytes. The runtime uploads the constants and
 * copies whatever else is needed. A node that none of them accepts goes to the CPU's back end.
 */
#ifndef INFERD_RUNTIME_BACKEND_H
#define INFERD_RUNTIME_BACKEND_H

#include "engine/engine.h"
#include "engine/graph/op.h"
#include "engine/runtime/stream.h"

struct preparation {
    const struct backend *backend;
    const struct node *node;
    struct arena *arena; /* the model's; it cannot fail */
    struct error *error;

    enum precision precision;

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

/* The same for a back end that has streams: the address on the device of a copy of `bytes`. */
const void *preparation_upload(struct preparation *preparation, int input, const char *layout,
                               const void *bytes, size_t size_bytes);

struct kernel_plan {
    struct arena *arena; /* the plan's; it cannot fail */

    /* Set by the kernel. */
    const void *params; /* becomes call->params */
    bool declined; /* the reference runs this shape; only for a CPU kernel that packed nothing */
    size_t device_scratch_bytes;

    /*
     * On the CPU, the parts of a tensor's last axis may lie inside it, side by side from
     * `first_column` on. The kernel that joins or cuts them then skips those, which it knows by
     * their address.
     */
    enum parts { PARTS_NONE, PARTS_ARE_INPUTS, PARTS_ARE_OUTPUTS } parts;
    int64_t first_column;

    /*
     * A kernel that can write or read such a part points these into its params. The planner may
     * widen them: the elements from row to row, in output 0 and in the first few inputs.
     */
    int64_t *output_stride, *input_strides;
    int strided_input_count;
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

    /*
     * As an operator's `run`. Data is aligned for its type only. May run on many threads at once.
     */
    bool (*run)(const struct call *call);

    /* Inputs that output 0 may overwrite, if they have its shape and type and no later use. */
    uint32_t overwrites;

    /* With streams: inputs that `run` reads on the host. The operator's shape inputs always are. */
    uint32_t host_inputs;

    /* With streams: it waits, allocates or depends on more than its call, so is never replayed. */
    bool is_unrecordable;
};

struct backend {
    const char *name;

    /* The first kernel that accepts the node, or NULL. */
    const struct kernel *(*select)(const struct backend *backend, const struct node *node);

    /*
     * Device memory, for packed weights and for the arena in which a plan keeps its values: on a
     * cache line or, with streams, on 256 bytes. NULL when there is none left. For any thread.
     */
    void *(*allocate)(const struct backend *backend, size_t size_bytes);
    void (*release)(const struct backend *backend, void *memory);

    const struct stream_functions *streams; /* NULL for the CPU */
};

/* `allocate` and `release` for a back end that computes in the host's memory. */
void *host_allocate(const struct backend *backend, size_t size_bytes);
void host_release(const struct backend *backend, void *memory);

#endif
