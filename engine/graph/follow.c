#include "engine/graph/follow.h"

#include <string.h>

enum { MAX_FOLLOWED = 32, MAX_OPERANDS = 16 };

static bool can_follow(const struct tensor *tensor)
{
    return dtype_in(tensor->dtype, DTYPES(I64) | DTYPES(I32) | DTYPES(BOOL)) &&
           shape_is_constant(&tensor->shape) && tensor_count(tensor) <= MAX_FOLLOWED;
}

static int64_t element(const struct call *call, int input, int64_t index)
{
    int64_t dim = call_dim(call, input, index);
    return dim == DIM_LEAST_CONSTANT ? DIM_UNKNOWN : dim; /* it may have been clamped */
}

/* ---- Arithmetic ------------------------------------------------------------------------------ */

static int64_t equal(int64_t a, int64_t b)
{
    if (a == DIM_UNKNOWN || b == DIM_UNKNOWN)
        return DIM_UNKNOWN;
    bool one_is_negative = (dim_is_constant(a) && a < 0) || (dim_is_constant(b) && b < 0);
    return a == b ? 1 : dim_differ(a, b) || one_is_negative ? 0 : DIM_UNKNOWN;
}

static bool is_size(int64_t dim)
{
    return dim != DIM_UNKNOWN && (dim >= 0 || !dim_is_constant(dim));
}

static int64_t least(int64_t a, int64_t b)
{
    if (a == b || (dim_is_constant(a) && dim_is_constant(b)))
        return min_i64(a, b);
    return a >= MAX_ELEMENTS && is_size(b) ? b : b >= MAX_ELEMENTS && is_size(a) ? a : DIM_UNKNOWN;
}

static int64_t greatest(int64_t a, int64_t b)
{
    return a == b || (dim_is_constant(a) && dim_is_constant(b)) ? max_i64(a, b) : DIM_UNKNOWN;
}

static const struct {
    const char *op;
    int64_t (*apply)(int64_t a, int64_t b);
} binary_ops[] = {
    {"Add", dim_add}, {"Sub", dim_sub}, {"Mul", dim_mul},  {"Div", dim_div},
    {"Equal", equal}, {"Min", least},   {"Max", greatest},
};

static int64_t compute(const struct node *node, const int64_t *operands)
{
    int64_t a = operands[0];
    for (int i = 0; i < COUNT_OF(binary_ops); i++)
        if (node_is(node, binary_ops[i].op) && node->input_count == 2)
            return binary_ops[i].apply(a, operands[1]);
    if (node_is(node, "Where") && dim_is_constant(a))
        return operands[a ? 1 : 2];
    if (node_is(node, "Cast") && node->outputs[0]->tensor.dtype != DTYPE_BOOL)
        return a;
    return node_is(node, "Abs") && is_size(a) ? a : DIM_UNKNOWN;
}

static bool follow_elementwise(const struct call *call, int64_t *content)
{
    const struct node *node = call->node;
    int64_t count = tensor_count(call->out[0]);
    for (int64_t i = 0; i < count; i++) {
        int64_t operands[MAX_OPERANDS] = {0};
        for (int k = 0; k < node->input_count; k++) {
            int64_t length = call->in[k] && can_follow(call->in[k]) ? call_length(call, k) : 0;
            if (length != 1 && length != count)
                return false;
            operands[k] = element(call, k, length == 1 ? 0 : i);
        }
        content[i] = compute(node, operands);
        if (call->out[0]->dtype == DTYPE_I32 && dim_is_constant(content[i]))
            content[i] = (int32_t)content[i];
    }
    return true;
}

/* ---- Movement -------------------------------------------------------------------------------- */

/* An operator that only moves elements moves dims just as well, so its own code is run on them. */
static bool follow_moves(const struct call *call, int64_t (*contents)[MAX_FOLLOWED])
{
    const struct node *node = call->node;
    int64_t dims[MAX_OPERANDS][MAX_FOLLOWED];
    struct tensor inputs[MAX_OPERANDS], outputs[MAX_OPERANDS], *out[MAX_OPERANDS] = {0};
    const struct tensor *in[MAX_OPERANDS] = {0};
    for (int k = 0; k < node->input_count; k++) {
        in[k] = call->in[k];
        if (!in[k] || (!(node->op->moved_inputs & INPUT(k)) && in[k]->data))
            continue;
        if (!(node->op->moved_inputs & INPUT(k)) || !can_follow(in[k]))
            return false;
        for (int64_t i = 0; i < tensor_count(in[k]); i++)
            dims[k][i] = element(call, k, i);
        inputs[k] = (struct tensor){DTYPE_I64, in[k]->shape, dims[k]};
        in[k] = &inputs[k];
    }
    int64_t total = 0;
    for (int k = 0; k < node->output_count; k++) {
        outputs[k] = (struct tensor){DTYPE_I64, call->out[k]->shape, contents[k]};
        out[k] = &outputs[k];
        total += tensor_count(out[k]);
    }
    struct workspace workspace = {.limit_bytes = 1 << 20};
    struct error ignored;
    bool ok = total == 0 ||
              node->op->run(&(struct call){node, in, out, &ignored, &workspace, &(struct team){0}});
    workspace_free(&workspace);
    return ok;
}

/* ---- Sources --------------------------------------------------------------------------------- */

static bool follow_shape(const struct call *call, int64_t *content)
{
    const struct shape *shape = &call->in[0]->shape;
    if (shape->rank == RANK_UNKNOWN)
        return false;
    if (node_is(call->node, "Size")) {
        content[0] = dim_product(shape, 0, shape->rank);
        return true;
    }
    int64_t start = attr_int(call->node, "start");
    start = clamp_i64(start < 0 ? start + shape->rank : start, 0, shape->rank);
    memcpy(content, shape->dims + start, tensor_bytes(call->out[0]));
    return true;
}

static bool follow(const struct call *call, int64_t (*contents)[MAX_FOLLOWED])
{
    const struct node *node = call->node;
    if (node->op->flags & OP_READS_SHAPE)
        return (node_is(node, "Shape") || node_is(node, "Size")) && follow_shape(call, contents[0]);

    bool any_content = false;
    for (int k = 0; k < node->input_count; k++)
        any_content |= node->inputs[k] && node->inputs[k]->content;
    if (!any_content || !node->inputs[0] || node->op->flags & OP_DYNAMIC)
        return false;
    if (node->op->flags & OP_VIEW) {
        const int64_t *content = node->inputs[0]->content;
        return content &&
               memcpy(contents[0], content, tensor_count(call->out[0]) * sizeof *content);
    }
    if (node_is(node, "ReduceProd") && node->inputs[0]->content &&
        tensor_count(call->out[0]) == 1) {
        contents[0][0] = dim_quotient(node->inputs[0]->content, (int)call_length(call, 0), NULL, 0);
        if (call->out[0]->dtype == DTYPE_I32 && dim_is_constant(contents[0][0]))
            contents[0][0] = (int32_t)contents[0][0];
        return true;
    }
    if (node->op->flags & OP_ELEMENTWISE)
        return follow_elementwise(call, contents[0]);
    return node->op->moved_inputs && follow_moves(call, contents);
}

void follow_content(struct graph *graph, const struct call *call)
{
    const struct node *node = call->node;
    if (node->input_count > MAX_OPERANDS || node->output_count > MAX_OPERANDS)
        return;
    for (int k = 0; k < node->output_count; k++)
        if (!node->outputs[k] || !can_follow(call->out[k]))
            return;
    int64_t contents[MAX_OPERANDS][MAX_FOLLOWED];
    if (follow(call, contents))
        for (int k = 0; k < node->output_count; k++)
            node->outputs[k]->content =
                arena_copy(graph->arena, contents[k], tensor_count(call->out[k]) * sizeof(int64_t));
}
