/* Constant, which becomes a value with no node. */
#include "engine/ops/builder.h"

static bool import_constant(struct builder *builder, struct node *node, struct value **results)
{
    if (node->attr_count != 1)
        return builder_fail(builder, "it needs one value, and has %d", node->attr_count);
    results[0] = attr_to_constant(builder->graph, &node->attrs[0], DTYPE_F32);
    return true;
}

const struct op constant_ops[] = {
    {"Constant", "-> t",
     .attributes = "value:t sparse_value:t value_float:f value_floats:F value_int:i value_ints:I "
                   "value_string:t value_strings:t",
     .import = import_constant},
    {0},
};
