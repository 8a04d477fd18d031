#include "engine/ops/common/expect.h"

#include <inttypes.h>

bool expect_rank(const struct call *call, int input, const char *name, int least, int most)
{
    if (!call->in[input])
        return true;
    const struct shape *shape = &call->in[input]->shape;
    if (shape->rank == RANK_UNKNOWN || (shape->rank >= least && shape->rank <= most))
        return true;
    if (least == most)
        return call_fail(call, "%s has shape %s, but must have rank %d", name, shape_string(shape),
                         least);
    return call_fail(call, "%s has shape %s, but must have a rank from %d to %d", name,
                     shape_string(shape), least, most);
}

bool expect_shape(const struct call *call, int input, const char *name, const struct shape *shape)
{
    if (!call->in[input] || call->in[input]->shape.rank == RANK_UNKNOWN)
        return true;
    const struct shape *given = &call->in[input]->shape;
    bool fits = given->rank == shape->rank;
    for (int i = 0; fits && i < shape->rank; i++)
        fits = !dim_differ(given->dims[i], shape->dims[i]);
    return fits || call_fail(call, "%s has shape %s, but must have %s", name, shape_string(given),
                             shape_string(shape));
}

bool expect_one_element(const struct call *call, int input, const char *name)
{
    const struct tensor *tensor = call->in[input];
    return !tensor || tensor->shape.rank == RANK_UNKNOWN ||
           !dim_differ(call_length(call, input), 1) ||
           call_fail(call, "%s has shape %s, but must be one number", name,
                     shape_string(&tensor->shape));
}

bool expect_length(const struct call *call, int input, const char *name, int64_t length)
{
    int64_t actual = call_length(call, input);
    if (call->in[input] && dim_differ(actual, length))
        return call_fail(call, "the length of %s is %" PRId64 ", but must be %" PRId64, name,
                         actual, length);
    return true;
}

bool expect_range(struct error *error, const char *name, int64_t number, int64_t least,
                  int64_t most)
{
    return (number >= least && number <= most) ||
           error_fail(error, ERROR_INVALID,
                      "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, name, number,
                      least, most);
}

bool expect_dim(const struct call *call, const char *name, int64_t dim, int64_t least, int64_t most)
{
    return !dim_is_constant(dim) || expect_range(call->error, name, dim, least, most);
}
