/* The nodes that run on our own kernels. None of this needs NVIDIA's headers. */
#ifndef INFERD_CUDA_NODES_NODES_H
#define INFERD_CUDA_NODES_NODES_H

#include "engine/cuda/nodes/call.h"

/* NULL if none accepts the node. Of the convolutions, they take only depthwise ones. */
const struct kernel *cuda_own_kernel(const struct node *node);

/* Whether every input and output that the node has is of one of these types. */
bool has_only_dtypes(const struct node *node, uint32_t dtypes);

/* Whether the first input is of one of these types. */
bool works_on(const struct node *node, uint32_t dtypes);

extern const struct kernel cuda_elementwise, cuda_range;
extern const struct kernel cuda_softmax, cuda_layer_norm, cuda_reduce, cuda_running_sum;
extern const struct kernel cuda_pool, cuda_depthwise, cuda_resize;
extern const struct kernel cuda_copy, cuda_concat, cuda_split, cuda_gather, cuda_pad, cuda_triangle;
extern const struct kernel cuda_pick;

#endif
