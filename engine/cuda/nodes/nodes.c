#include "engine/cuda/nodes/nodes.h"

const struct kernel *cuda_own_kernel(const struct node *node)
{
    static const struct kernel *const kernels[] = {
        &cuda_elementwise, &cuda_range,       &cuda_softmax,  &cuda_layer_norm,
        &cuda_reduce,      &cuda_running_sum, &cuda_pool,     &cuda_depthwise,
        &cuda_resize,      &cuda_copy,        &cuda_concat,   &cuda_split,
        &cuda_gather,      &cuda_pad,         &cuda_triangle, &cuda_pick,
    };
    for (int i = 0; i < COUNT_OF(kernels); i++)
        if (kernels[i]->accepts(node))
            return kernels[i];
    return NULL;
}

static bool all_in(struct value *const *values, int count, uint32_t dtypes)
{
    for (int i = 0; i < count; i++)
        if (values[i] && !dtype_in(values[i]->tensor.dtype, dtypes))
            return false;
    return true;
}

bool has_only_dtypes(const struct node *node, uint32_t dtypes)
{
    return all_in(node->inputs, node->input_count, dtypes) &&
           all_in(node->outputs, node->output_count, dtypes);
}

bool works_on(const struct node *node, uint32_t dtypes)
{
    return dtype_in(node->inputs[0]->tensor.dtype, dtypes);
}
