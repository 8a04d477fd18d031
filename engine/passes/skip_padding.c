/*
 * Lets a graph of padded texts compute its products, and the nodes between them that treat each
 * token by itself, on a pack. Any other node, attention among them, is given rows again, so the
 * graph stays one stage that a GPU can replay. In a run with no pack, no token is moved.
 */
#include "engine/graph/infer.h"
#include "engine/passes/passes.h"

enum { IN_ROWS, IN_PACK };

struct skipper {
    struct builder *builder;
    struct value **lists; /* of PlaceTokens */
    int old_count;

    /* By the id of a value that was there before. */
    struct forms {
        struct shape shape; /* as it was */
        bool is_packed;     /* its maker now writes it so */
        struct value *other;
    } * forms;
};

static bool has_tokens(const struct shape *shape)
{
    return shape->rank == 3 && !dim_is_constant(shape->dims[0]) &&
           !dim_is_constant(shape->dims[1]) && dim_is_constant(shape->dims[2]);
}

static bool is_same_for_all_tokens(const struct value *value)
{
    const struct shape *shape = &value->tensor.shape;
    return value_is_constant(value) && shape->rank <= 3 &&
           (shape->rank < 2 || shape_span(shape, 0, shape->rank - 1) == 1);
}

static bool is_last_axis(int64_t axis)
{
    return axis == -1 || axis == 2;
}

static bool keeps_tokens_apart(const struct node *node)
{
    double axis;
    if (node_is(node, "ReduceMean"))
        return value_as_scalar(node->inputs[1], &axis) && is_last_axis((int64_t)axis);
    if (node_is(node, "LayerNormalization"))
        return is_last_axis(attr_int(node, "axis")) && !node->outputs[1] && !node->outputs[2];
    return node_is(node, "Chain") || node->op->flags & OP_ELEMENTWISE;
}

static bool should_pack(const struct skipper *skipper, const struct node *node)
{
    bool is_product = node_is(node, "MatMul") && value_is_constant(node->inputs[1]) &&
                      value_rank(node->inputs[1]) == 2;
    if ((!is_product && !keeps_tokens_apart(node)) ||
        !has_tokens(&skipper->forms[node->outputs[0]->id].shape))
        return false;
    bool follows = false;
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (!input || (is_product && i == 1) || is_same_for_all_tokens(input))
            continue;
        if (!has_tokens(&skipper->forms[input->id].shape) ||
            !dtype_in(input->tensor.dtype, DTYPES_PLAIN))
            return false;
        follows |= skipper->forms[input->id].is_packed;
    }
    return is_product || follows;
}

static struct value *in_form(struct skipper *skipper, struct value *value, bool is_packed)
{
    struct builder *builder = skipper->builder;
    struct forms *forms = &skipper->forms[value->id];
    if (forms->is_packed == is_packed || value_is_constant(value))
        return value;
    if (!skipper->lists) {
        struct builder first = {builder->graph, builder->graph->first, "tokens", builder->error};
        skipper->lists = emit_node(&first, "PlaceTokens", NULL, builder->graph->inputs, 1, 2);
        builder->failed |= first.failed;
    }
    if (!forms->other)
        forms->other =
            emit(builder, "PickTokens", value, skipper->lists[is_packed ? IN_ROWS : IN_PACK],
                 skipper->lists[is_packed ? IN_PACK : IN_ROWS]);
    return forms->other;
}

/* So that tokens are not put back in rows only to be counted. */
static struct value *padded_twin(const struct skipper *skipper, struct value *value)
{
    const struct forms *forms = skipper->forms;
    for (int id = 0; forms[value->id].is_packed && id < skipper->old_count; id++)
        if (!forms[id].is_packed && forms[id].other &&
            shape_same(&forms[id].shape, &forms[value->id].shape))
            return skipper->builder->graph->values[id];
    return value;
}

static void give_inputs(struct skipper *skipper, struct node *node, bool is_packed)
{
    for (int i = 0; i < node->input_count; i++) {
        struct value *input = node->inputs[i];
        if (input && node_is(node, "Shape"))
            input = padded_twin(skipper, input);
        if (input)
            node_set_input(skipper->builder->graph, node, i, in_form(skipper, input, is_packed));
    }
}

static bool suits(const struct graph *graph)
{
    bool has_attention = false;
    graph_each_node(node, graph)
        has_attention |= node_is(node, "FusedAttention");
    const struct value *first = graph->input_count > 0 ? graph->inputs[0] : NULL;
    return has_attention && !graph->parent && first && value_rank(first) == 2 &&
           dtype_in(first->tensor.dtype, DTYPES_PLAIN);
}

void skip_padding(struct builder *builder)
{
    struct graph *graph = builder->graph;
    if (!suits(graph))
        return;
    struct skipper skipper = {builder, NULL, graph->value_count,
                              arena_new(graph->arena, struct forms, graph->value_count)};
    for (int id = 0; id < graph->value_count; id++)
        skipper.forms[id].shape = graph->values[id]->tensor.shape;
    graph_each_node(node, graph) {
        bool is_packed = should_pack(&skipper, node);
        builder_aim(builder, node);
        give_inputs(&skipper, node, is_packed);
        if (is_packed)
            skipper.forms[node->outputs[0]->id].is_packed = true;
    }
    builder->before = NULL;
    give_inputs(&skipper, &graph->sink, false);
}
