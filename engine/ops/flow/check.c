/* What a model demands of its inputs. A run in which that does not hold fails. */
#include "engine/ops/builder.h"
#include "engine/ops/common/rules.h"

#include <string.h>

static bool run_assert(const struct call *call)
{
    const char *message = attr_string(call->node, "message");
    if (tensor_count(call->in[0]) > 0 && memchr(call->in[0]->data, 0, tensor_bytes(call->in[0])))
        return call_fail(call, "an assertion of the model failed%s%s", *message ? ": " : "",
                         message);
    *(bool *)call->out[0]->data = true;
    return true;
}

static bool import_expect_shape(struct builder *builder, struct node *node, struct value **results)
{
    (void)builder;
    const struct attr *expected = attr_find(node, "shape");
    const struct shape *shape = &node->inputs[0]->tensor.shape;
    bool is_known = shape->rank == expected->count;
    for (int i = 0; is_known && i < shape->rank; i++)
        is_known = expected->ints[i] < 0 || expected->ints[i] == shape->dims[i];
    results[0] = is_known ? node->inputs[0] : NULL;
    return true;
}

static bool infer_expect_shape(const struct call *call)
{
    const struct attr *expected = attr_find(call->node, "shape");
    const struct shape *given = &call->in[0]->shape;
    struct shape wanted = {expected->count}, *shape = &call->out[0]->shape;
    bool fits = given->rank == RANK_UNKNOWN || given->rank == wanted.rank;
    shape->rank = wanted.rank;
    for (int i = 0; i < wanted.rank; i++) {
        wanted.dims[i] = expected->ints[i] < 0 ? DIM_UNKNOWN : expected->ints[i];
        fits &= dim_merge(wanted.dims[i], i < given->rank ? given->dims[i] : DIM_UNKNOWN,
                          &shape->dims[i]);
    }
    return fits || call_fail(call, "a tensor is %s, but the model expects %s", shape_string(given),
                             shape_string(&wanted));
}

const struct op check_ops[] = {
    {"Assert", "b -> b", .attributes = "message:s", .flags = OP_INTERNAL | OP_ANY_RANK,
     .infer = infer_scalar, .run = run_assert},
    {"ExpectShape", "T -> T", .types = {DTYPES_TENSOR}, .attributes = "shape:I!",
     .flags = OP_INTERNAL | OP_ANY_RANK | OP_VIEW, .import = import_expect_shape,
     .infer = infer_expect_shape},
    {0},
};
