#include "engine/ops/common/rules.h"

bool import_identity(struct builder *builder, struct node *node, struct value **results)
{
    (void)builder;
    results[0] = node->inputs[0];
    return true;
}

bool infer_scalar(const struct call *call)
{
    call->out[0]->shape.rank = 0;
    return true;
}

bool infer_same_shape(const struct call *call)
{
    call->out[0]->shape = call->in[0]->shape;
    return true;
}

bool infer_along_axis(const struct call *call)
{
    int axis;
    return infer_same_shape(call) &&
           call_axis(call, attr_int(call->node, "axis"), call->in[0]->shape.rank, &axis);
}

int batch_with_first_input(const struct node *node, int input, int axis, int output)
{
    (void)node, (void)output;
    return input == 0 ? axis : BATCH_MIXED;
}

int batch_in_first_input(const struct node *node, int input, int axis, int output)
{
    (void)node;
    return input == 0 && axis == 0 && output == 0 ? 0 : BATCH_MIXED;
}

int batch_in_every_input(const struct node *node, int input, int axis, int output)
{
    (void)node, (void)input, (void)output;
    return axis == 0 ? 0 : BATCH_MIXED;
}
