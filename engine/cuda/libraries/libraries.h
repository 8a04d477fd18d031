/* The nodes that run on cuDNN or cuBLASLt, and what their kernels share. */
#ifndef INFERD_CUDA_LIBRARIES_LIBRARIES_H
#define INFERD_CUDA_LIBRARIES_LIBRARIES_H

#include "engine/cuda/nodes/call.h"

extern const struct kernel cudnn_conv, cudnn_recurrent;
extern const struct kernel cublas_matmul, cublas_attention, cublas_recurrent;

/* In one slice, unless a single row has more. Only tests change it. */
extern int64_t attention_most_scores;

/* Whether a node is of this operator, and computes in floats that a GPU has. */
static inline bool node_is_float(const struct node *node, const char *op)
{
    return node_is(node, op) && dtype_in(node->inputs[0]->tensor.dtype, LAUNCH_FLOATS);
}

/* A kernel's `prepare` that keeps only whether TF32 is allowed, and what reads that. */
bool prepare_precision(struct preparation *preparation);
bool call_allows_tf32(const struct call *call);

/*
 * Adds room for a dense tensor to a step's scratch, on 256 bytes, and returns its offset. One that
 * kernels cannot index gets more than any limit allows, so that the run is refused.
 */
size_t scratch_reserve(struct kernel_plan *plan, enum dtype dtype, const struct shape *shape);

static inline void *scratch_at(const struct call *call, size_t offset)
{
    return call->device_scratch ? (char *)call->device_scratch + offset : NULL;
}

/* False, with the error set, if kernels cannot index one of the node's inputs or outputs. */
bool call_is_indexable(const struct call *call);

#endif
