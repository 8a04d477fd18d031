#include "engine/ops/common/axes.h"

#include <inttypes.h>

bool axes_add(const struct call *call, struct axes *axes, int64_t axis, int rank)
{
    int place;
    if (!call_axis(call, axis, rank, &place))
        return false;
    if (axes->has[place])
        return call_fail(call, "axis %d is listed twice", place);
    axes->has[place] = true;
    axes->list[axes->count++] = place;
    return true;
}

bool axes_read(const struct call *call, int input, int rank, struct axes *axes)
{
    int64_t count = call_length(call, input);
    if (count > rank)
        return call_fail(call, "%" PRId64 " axes are listed, but the rank is %d", count, rank);
    *axes = (struct axes){.is_known = count == 0 || call->in[input]->data};
    if (!axes->is_known)
        axes->count = dim_is_constant(count) ? (int)count : -1;
    for (int i = 0; axes->is_known && i < count; i++)
        if (!axes_add(call, axes, call_dim(call, input, i), rank))
            return false;
    return true;
}

struct axes axes_of(const struct node *node, int input, int rank)
{
    const struct value *value = node->inputs[input];
    struct axes axes = {.is_known = !value || value_is_constant(value)};
    axes.count = !axes.is_known ? -1 : value ? (int)tensor_count(&value->tensor) : 0;
    for (int i = 0; i < axes.count; i++) {
        axes.list[i] = axis_of(node_dim(node, input, i), rank);
        axes.has[axes.list[i]] = true;
    }
    return axes;
}

struct axes axes_first(int count)
{
    struct axes axes = {.is_known = true, .count = count};
    for (int i = 0; i < count; i++) {
        axes.list[i] = i;
        axes.has[i] = true;
    }
    return axes;
}

int64_t value_element_dim(const struct value *value, int64_t index)
{
    if (value_is_constant(value))
        return max_i64(tensor_get_int(&value->tensor, index), DIM_LEAST_CONSTANT);
    return value->content ? value->content[index] : DIM_UNKNOWN;
}

int64_t node_dim(const struct node *node, int input, int64_t index)
{
    return value_element_dim(node->inputs[input], index);
}

int node_axis(const struct node *node)
{
    return axis_of(attr_int(node, "axis"), value_rank(node->inputs[0]));
}

bool set_rank(const struct call *call, struct shape *shape, int64_t rank)
{
    if (rank > MAX_RANK)
        return error_fail(call->error, ERROR_UNSUPPORTED,
                          "the result has rank %" PRId64 ", and the most is %d", rank, MAX_RANK);
    shape->rank = (int)rank;
    for (int i = 0; i < rank; i++)
        shape->dims[i] = DIM_UNKNOWN;
    return true;
}

bool read_shape(const struct call *call, int input, struct shape *shape)
{
    int64_t rank = call_length(call, input);
    if (!set_rank(call, shape, dim_is_constant(rank) ? rank : RANK_UNKNOWN))
        return false;
    for (int i = 0; i < shape->rank; i++) {
        int64_t dim = shape->dims[i] = call_dim(call, input, i);
        if (dim_is_constant(dim) && dim < 0)
            return call_fail(call, "the size for axis %d is %" PRId64 ", but must be 0 or more", i,
                             dim);
    }
    return true;
}

int batch_across_axis(const struct node *node, int input, int axis, int output)
{
    (void)output;
    return input == 0 && axis != node_axis(node) ? axis : BATCH_MIXED;
}
