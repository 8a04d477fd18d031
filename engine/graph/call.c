#include "engine/graph/call.h"

#include <inttypes.h>

int64_t call_length(const struct call *call, int input)
{
    const struct tensor *tensor = call->in[input];
    if (!tensor)
        return 0;
    return tensor->shape.rank == RANK_UNKNOWN ? DIM_UNKNOWN
                                              : dim_product(&tensor->shape, 0, tensor->shape.rank);
}

int64_t call_dim(const struct call *call, int input, int64_t index)
{
    if (call->in[input]->data)
        return max_i64(tensor_get_int(call->in[input], index), DIM_LEAST_CONSTANT);
    const int64_t *content = call->node->inputs[input]->content;
    return content ? content[index] : DIM_UNKNOWN;
}

bool call_axis(const struct call *call, int64_t axis, int rank, int *result)
{
    if (axis < -rank || axis >= rank)
        return call_fail(call, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    *result = axis_of(axis, rank);
    return true;
}

void *call_scratch(const struct call *call, int64_t count, size_t item_bytes)
{
    size_t size_bytes;
    if (__builtin_mul_overflow(count, item_bytes, &size_bytes))
        size_bytes = SIZE_MAX;
    return workspace_push(call->workspace, size_bytes, call->error);
}

bool call_allocate(const struct call *call, int output, const struct shape *shape)
{
    if (!shape_is_valid(shape))
        return error_fail(call->error, ERROR_LIMIT, "the shape %s is too large",
                          shape_string(shape));
    struct tensor *tensor = call->out[output];
    tensor->shape = *shape;
    tensor->data = workspace_take(call->workspace, tensor_bytes(tensor), call->error);
    return tensor->data != NULL;
}
