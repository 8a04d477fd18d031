/* Makes one product of the three that give a FusedAttention its queries, keys and values. */
#include "engine/ops/fused/fused_attention.h"
#include "engine/passes/passes.h"

enum { PARTS = 3, HEADS_AXIS = 2 };

/* The MatMul by constants whose columns were cut into heads to make `value`, or NULL. */
static const struct node *projection_of(const struct value *value)
{
    const struct node *reshape = value_made_by(value, "Reshape");
    const struct node *product = reshape ? value_made_by(reshape->inputs[0], "MatMul") : NULL;
    if (!product || !has_one_reader(value) || !has_one_reader(product->outputs[0]) ||
        value_rank(value) != 4 || value_rank(product->inputs[0]) != 3 ||
        product->inputs[RESIDUAL] || product->activation.kind)
        return NULL;
    const struct value *weights = product->inputs[WEIGHTS], *bias = product->inputs[BIAS];
    const int64_t *cut = value->tensor.shape.dims, *whole = product->outputs[0]->tensor.shape.dims;
    bool is_cut = cut[0] != DIM_UNKNOWN && cut[0] == whole[0] && dim_is_constant(cut[2]) &&
                  dim_is_constant(cut[3]) && cut[2] * cut[3] == whole[2] && whole[2] > 0;
    return is_cut && value_is_constant(weights) && value_rank(weights) == 2 &&
                   (!bias || (value_is_constant(bias) && value_rank(bias) == 1 &&
                              bias->tensor.shape.dims[0] == whole[2]))
               ? product
               : NULL;
}

static struct value *side_by_side(struct builder *builder, const struct node *const *products,
                                  int input)
{
    if (!products[0]->inputs[input])
        return NULL;
    return emit_with(builder, "Concat", ATTRS(ATTR_INT("axis", -1)), products[0]->inputs[input],
                     products[1]->inputs[input], products[2]->inputs[input]);
}

/* Has each Shape of a value go by the product's input, or the product would be kept for it. */
static void spare_shapes(struct builder *builder, const struct value *value, struct value *x)
{
    for (int i = 0; i < value->user_count; i++) {
        struct node *shape = value->uses[i].node;
        if (!node_is(shape, "Shape"))
            continue;
        builder_aim(builder, shape);
        struct value *all =
            emit_with(builder, "Concat", ATTRS(ATTR_INT("axis", 0)),
                      emit_with(builder, "Shape", ATTRS(ATTR_INT("end", 2)), x),
                      emit_ints(builder, value->tensor.shape.dims + 2, value_rank(value) - 2));
        int64_t end = attr_find(shape, "end") ? attr_int(shape, "end") : MAX_RANK;
        value_replace(builder->graph, shape->outputs[0],
                      emit(builder, "Slice", all,
                           emit_ints(builder, INTS(attr_int(shape, "start"))),
                           emit_ints(builder, INTS(end))));
    }
}

static void join(struct builder *builder, struct node *attention)
{
    const struct node *products[PARTS];
    const int64_t *cut = attention->inputs[ATTENTION_Q]->tensor.shape.dims;
    for (int part = 0; part < PARTS; part++) {
        const struct node *product = products[part] = projection_of(attention->inputs[part]);
        const int64_t *own = attention->inputs[part]->tensor.shape.dims;
        if (!product || product->inputs[0] != products[0]->inputs[0] || own[2] != cut[2] ||
            own[3] != cut[3] || !product->inputs[BIAS] != !products[0]->inputs[BIAS])
            return;
    }
    for (int part = 0; part < PARTS; part++) {
        spare_shapes(builder, attention->inputs[part], products[0]->inputs[0]);
        spare_shapes(builder, products[part]->outputs[0], products[0]->inputs[0]);
    }
    builder_aim(builder, attention);
    builder->name = products[0]->name;
    struct value *weights = side_by_side(builder, products, WEIGHTS);
    struct value *all = emit(builder, "MatMul", products[0]->inputs[0], weights,
                             side_by_side(builder, products, BIAS));
    all = emit(builder, "Reshape", all, emit_ints(builder, INTS(0, 0, PARTS * cut[2], cut[3])));
    for (int part = 0; part < PARTS; part++)
        node_set_input(builder->graph, attention, part, all);
    attr_set(builder->graph, attention, ATTR_INT("joined_axis", HEADS_AXIS));
}

void join_projections(struct builder *builder)
{
    graph_each_node(node, builder->graph)
        if (node_is(node, "FusedAttention") && attr_int(node, "joined_axis") < 0)
            join(builder, node);
}
