/* The kernels that call cuDNN or cuBLASLt. */
#ifndef INFERD_CUDA_LIBRARY_KERNELS_H
#define INFERD_CUDA_LIBRARY_KERNELS_H

#include "engine/cuda/kernels/launch.h"
#include "engine/ops/network/recurrent.h"
#include "engine/runtime/backend.h"

extern const struct kernel cudnn_conv, cudnn_recurrent;
extern const struct kernel cublas_matmul, cublas_attention, cublas_recurrent;

/* In one slice, unless a single row has more. Only tests change it. */
extern int64_t attention_most_scores;

/* Whether a node is of this operator, and computes in floats that a GPU has. */
static inline bool node_is_float(const struct node *node, const char *op)
{
    return node_is(node, op) && dtype_in(node->inputs[0]->tensor.dtype, LAUNCH_FLOATS);
}

/* Whether it is a recurrent layer in FP32, of known sizes and with the usual gate functions. */
bool recurrence_at_load(const struct node *node, struct recurrence *rnn);

static inline void *data_or_null(const struct tensor *tensor)
{
    return tensor ? tensor->data : NULL;
}

#endif
