/* Constant, which becomes a value with no node. */
#include "engine/ops/builder.h"

static struct value *constant_from(struct graph *graph, const struct attr *attr)
{
    if (attr->kind == ATTR_KIND_TENSOR)
        return graph_share_constant(graph, attr->tensor);

    bool is_list = attr->kind == ATTR_KIND_INTS || attr->kind == ATTR_KIND_FLOATS;
    bool is_int = attr->kind == ATTR_KIND_INTS || attr->kind == ATTR_KIND_INT;
    struct shape shape = {is_list, {attr->count}};
    struct value *value = graph_add_constant(graph, is_int ? DTYPE_I64 : DTYPE_F32, &shape);
    for (int64_t i = 0; i < shape_count(&shape); i++) {
        if (is_int)
            tensor_set_int(&value->tensor, i, is_list ? attr->ints[i] : attr->i);
        else
            tensor_set(&value->tensor, i, is_list ? attr->floats[i] : attr->f);
    }
    return value;
}

static bool import_constant(struct builder *builder, struct node *node, struct value **results)
{
    if (node->attr_count != 1)
        return error_fail(builder->error, ERROR_INVALID, "it needs one value, and has %d",
                          node->attr_count);
    results[0] = constant_from(builder->graph, &node->attrs[0]);
    return true;
}

const struct op constant_ops[] = {
    {"Constant", "-> a",
     .attributes = "value:t sparse_value:t value_float:f value_floats:F value_int:i value_ints:I",
     .import = import_constant},
    {0},
};
