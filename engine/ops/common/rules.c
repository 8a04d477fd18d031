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

int batch_with_first_input(const struct node *node, int input, int axis, int output)
{
    (void)node, (void)output;
    return input == 0 ? axis : BATCH_MIXED;
}
