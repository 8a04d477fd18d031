#include "engine/passes/editing.h"

#include "engine/graph/infer.h"
#include "engine/ops/lowering.h"

#include <math.h>

void builder_aim(struct builder *builder, struct node *node)
{
    builder->before = node;
    builder->name = node->name;
}

struct value **node_renew_outputs(struct builder *builder, struct node *node)
{
    struct value **old =
        arena_copy(builder->graph->arena, node->outputs, node->output_count * sizeof *old);
    for (int i = 0; i < node->output_count; i++)
        if (old[i])
            node_add_output(builder->graph, node, i);
    if (!builder->failed && !infer_node(builder->graph, node, builder->error))
        builder->failed = !node_blame(node, builder->error);
    builder->before = node->next;
    return old;
}

struct builder builder_for_body(const struct builder *outer)
{
    struct builder inner = {graph_create_child(outer->graph), .error = outer->error};
    inner.graph->symbol_count = outer->graph->symbol_count;
    return inner;
}

struct value *body_add_input(struct graph *body, const struct value *like)
{
    struct value *input = graph_add_input(body, NULL);
    input->tensor = (struct tensor){like->tensor.dtype, like->tensor.shape};
    return input;
}

struct value *emit_copy(struct builder *builder, const struct node *node,
                        struct value *const *inputs)
{
    builder->name = node->name;
    struct value *result = emit_node(builder, node->op->name, attrs_of(builder, node), inputs,
                                     node->input_count, 1)[0];
    if (result->producer)
        result->producer->activation = node->activation;
    return result;
}

bool has_one_reader(const struct value *value)
{
    int readers = 0;
    for (int i = 0; i < value->user_count && readers < 2; i++)
        readers += !node_is(value->uses[i].node, "Shape");
    return readers == 1;
}

bool broadcasts_along(const struct value *value, int rank, int axis, int64_t size)
{
    int skipped = rank - value_rank(value);
    for (int i = 0; i < value_rank(value); i++) {
        int64_t dim = value->tensor.shape.dims[i];
        if (dim != 1 && (skipped + i != axis || dim != size))
            return false;
    }
    return value_rank(value) != RANK_UNKNOWN && skipped >= 0;
}

bool is_moderate(double factor)
{
    return fabs(factor) >= 0x1p-20 && fabs(factor) <= 0x1p20;
}
