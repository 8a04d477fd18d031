/*
 * Lets a graph of [rows, tokens] inputs take a pack of texts as one row, and give each the answer
 * that it gets alone.
 *
 * The rules that show a node to keep rows apart show here that it keeps tokens apart. Such a node
 * runs on the whole pack as it is, and so does FusedAttention, which heeds the bounds. Any other
 * needs a whole text, as positions, a window or a classifier's head do, and moves into the body of
 * an EachText. So nothing rests on a mask, and a run with no pack computes what it did before.
 */
#include "engine/graph/batching.h"
#include "engine/graph/infer.h"
#include "engine/ops/fused/fused_attention.h"
#include "engine/passes/passes.h"

/* What is known of a value in a run of one text. */
struct trait {
    bool is_whole;   /* only a whole text makes it */
    bool has_data;   /* it depends on more than the text's length */
    bool is_joined;  /* it is whole, and the pack or the graph's outputs need it */
    bool is_regular; /* each axis is a constant or the length */
    int axis_count;
    int64_t axes[MAX_RANK]; /* that have the length */

    struct node *each_text;        /* that joins it */
    struct value *copy;            /* in the latest body that has one... */
    const struct graph *copied_to; /* ...which is this */
};

struct packer {
    struct builder *builder;
    struct graph *graph;
    struct rows *rows;
    struct trait *traits;                /* by id */
    size_t packed_bytes, unpacked_bytes; /* of the weights that each token meets */
};

static struct trait *trait_of(const struct packer *packer, const struct value *value)
{
    return &packer->traits[value->id];
}

/* ---- Which nodes can run on a pack ----------------------------------------------------------- */

static void measure(const struct packer *packer, const struct value *value)
{
    struct trait *trait = trait_of(packer, value);
    trait->is_regular = value_rank(value) > 0 && dtype_in(value->tensor.dtype, DTYPES_PLAIN);
    trait->axis_count = 0;
    for (int axis = 0; axis < value_rank(value); axis++) {
        int64_t dim = value->tensor.shape.dims[axis];
        if (dim == dim_symbol(ROWS_SYMBOL))
            trait->axes[trait->axis_count++] = axis;
        else
            trait->is_regular &= dim_is_constant(dim);
    }
}

static bool is_along_tokens(const struct trait *trait)
{
    return trait->is_regular && trait->axis_count == 1;
}

static bool has_tokens_on(const struct packer *packer, const struct value *value, int64_t axis)
{
    return is_along_tokens(trait_of(packer, value)) && trait_of(packer, value)->axes[0] == axis;
}

static bool follow_attention(const struct packer *packer, const struct node *node)
{
    int row = value_rank(node->outputs[0]) - 2, column = row + 1;
    struct value *const *in = node->inputs, *mask = in[ATTENTION_MASK], *y = node->outputs[0];
    if (!has_tokens_on(packer, in[ATTENTION_Q], attr_find(node, "q_perm")->ints[row]) ||
        !has_tokens_on(packer, in[ATTENTION_K], attr_find(node, "k_perm")->ints[column]) ||
        !has_tokens_on(packer, in[ATTENTION_V], attr_find(node, "v_perm")->ints[row]))
        return false;
    measure(packer, y);
    packer->rows[y->id] = (struct rows){ROWS_ALONG, (int)trait_of(packer, y)->axes[0], 1};
    const struct trait *of_mask = mask ? trait_of(packer, mask) : NULL;
    return is_along_tokens(trait_of(packer, y)) &&
           (!mask || (of_mask->is_regular && of_mask->axis_count > 0 &&
                      of_mask->axes[0] >= value_rank(mask) - 2));
}

static bool follow(const struct packer *packer, const struct node *node)
{
    if (node_is(node, "FusedAttention"))
        return follow_attention(packer, node);
    for (int i = 0; i < node->input_count; i++) {
        const struct trait *trait = node->inputs[i] ? trait_of(packer, node->inputs[i]) : NULL;
        if (trait && trait->is_whole && !is_along_tokens(trait))
            return false;
    }
    return !(node->op->flags & OP_MAKES_ITEMS) && batching_follow_node(node, packer->rows);
}

/*
 * A size that inference cannot tell, as of the first so many of a table's positions, is taken to be
 * the length. EachText checks each result, so a wrong guess fails the trial at load.
 */
static void make_whole(const struct packer *packer, struct value *value, int known_symbols)
{
    for (int axis = 0; axis < value_rank(value); axis++)
        for (int symbol = known_symbols + 1; symbol <= packer->graph->symbol_count; symbol++)
            if (value->tensor.shape.dims[axis] == dim_symbol(symbol))
                value->tensor.shape.dims[axis] = dim_symbol(ROWS_SYMBOL);
    measure(packer, value);
    struct trait *trait = trait_of(packer, value);
    trait->is_whole = true;
    packer->rows[value->id] = (struct rows){ROWS_ALONG, (int)trait->axes[0], 1};
}

static size_t weight_bytes(const struct node *node)
{
    size_t size_bytes = 0;
    for (int i = 1; i < node->input_count; i++)
        if (value_is_constant(node->inputs[i]) && value_rank(node->inputs[i]) > 1)
            size_bytes += tensor_bytes(&node->inputs[i]->tensor);
    return size_bytes;
}

static bool judge(struct packer *packer, struct node *node)
{
    int known_symbols = packer->graph->symbol_count;
    if (node_has_subgraph(node) || node->op->flags & OP_RANDOM ||
        !infer_node(packer->graph, node, &(struct error){0}))
        return false;
    bool is_packed = follow(packer, node), has_data = false, has_tokens = false;
    for (int i = 0; i < node->input_count; i++) {
        struct trait *trait = node->inputs[i] ? trait_of(packer, node->inputs[i]) : NULL;
        if (!trait)
            continue;
        has_data |= trait->has_data && !(node->op->flags & OP_READS_SHAPE);
        trait->is_joined |= trait->is_whole && is_packed;
    }
    for (int i = 0; i < node->output_count; i++) {
        struct value *value = node->outputs[i];
        if (!value)
            continue;
        if (is_packed)
            measure(packer, value);
        else
            make_whole(packer, value, known_symbols);
        trait_of(packer, value)->has_data = has_data;
        has_tokens |= trait_of(packer, value)->axis_count > 0;
    }
    if (has_tokens)
        *(is_packed ? &packer->packed_bytes : &packer->unpacked_bytes) += weight_bytes(node);
    return true;
}

static bool judge_output(const struct packer *packer, const struct value *value)
{
    struct trait *trait = trait_of(packer, value);
    trait->is_joined = trait->is_whole;
    return trait->is_regular && value->tensor.shape.dims[0] == 1 &&
           (has_tokens_on(packer, value, 1) || (trait->is_whole && trait->axis_count == 0));
}

static bool judge_all(struct packer *packer)
{
    struct graph *graph = packer->graph;
    for (int i = 0; i < graph->input_count; i++) {
        struct value *input = graph->inputs[i];
        input->tensor.shape = (struct shape){2, {1, dim_symbol(ROWS_SYMBOL)}};
        packer->rows[input->id] = (struct rows){ROWS_ALONG, 1, 1};
        measure(packer, input);
        trait_of(packer, input)->has_data = true;
    }
    graph_each_node(node, graph)
        if (!judge(packer, node))
            return false;
    for (int i = 0; i < graph->sink.input_count; i++)
        if (!judge_output(packer, graph->sink.inputs[i]))
            return false;
    return packer->packed_bytes >= packer->unpacked_bytes;
}

/* ---- Moving the others ----------------------------------------------------------------------- */

/* What depends on the length alone is made again in each body, whose plans then hold it. */
static bool is_given_to_bodies(const struct trait *trait)
{
    return trait->has_data && is_along_tokens(trait) && (!trait->is_whole || trait->is_joined);
}

struct body {
    struct graph *graph;
    struct value **given;
    int64_t *axes;
};

static void set_copy(const struct packer *packer, const struct body *body,
                     const struct value *value, struct value *copy)
{
    trait_of(packer, value)->copy = copy;
    trait_of(packer, value)->copied_to = body->graph;
}

static bool is_in(const struct packer *packer, const struct body *body, const struct value *value)
{
    return value && trait_of(packer, value)->copied_to == body->graph;
}

/* Notes that the body needs a value. One that it must make itself has no copy yet. */
static void need(const struct packer *packer, struct body *body, struct value *value)
{
    if (!value || is_in(packer, body, value))
        return;
    struct value *copy = NULL;
    if (value_is_constant(value)) {
        copy = graph_share_constant(body->graph, &value->tensor);
    } else if (is_given_to_bodies(trait_of(packer, value))) {
        int count = body->graph->input_count;
        body->given = arena_grow(body->graph->arena, body->given, count, sizeof *body->given);
        body->axes = arena_grow(body->graph->arena, body->axes, count, sizeof *body->axes);
        body->given[count] = value;
        body->axes[count] = trait_of(packer, value)->axes[0];
        copy = body_add_input(body->graph, value);
    }
    set_copy(packer, body, value, copy);
}

static bool must_make(const struct packer *packer, const struct body *body, const struct node *node)
{
    for (int i = 0; i < node->output_count; i++)
        if (is_in(packer, body, node->outputs[i]) && !trait_of(packer, node->outputs[i])->copy)
            return true;
    return false;
}

static void copy_node(const struct packer *packer, const struct body *body, const struct node *node)
{
    struct node *copy =
        graph_add_node(body->graph, node->op, node->input_count, node->output_count, NULL);
    copy->name = node->name;
    copy->activation = node->activation;
    for (int i = 0; i < node->attr_count; i++)
        attr_set(body->graph, copy, node->attrs[i]);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            node_set_input(body->graph, copy, i, trait_of(packer, node->inputs[i])->copy);
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            set_copy(packer, body, node->outputs[i], node_add_output(body->graph, copy, i));
    infer_node(body->graph, copy, &(struct error){0});
}

static struct node *emit_each_text(const struct packer *packer, struct value *value)
{
    struct body body = {builder_for_body(packer->builder).graph};
    const struct node *end = value->producer->next;
    set_copy(packer, &body, value, NULL);
    for (struct node *node = value->producer; node; node = node->previous)
        for (int i = 0;
             !node_is(node, "EachText") && must_make(packer, &body, node) && i < node->input_count;
             i++)
            need(packer, &body, node->inputs[i]);
    for (struct node *node = packer->graph->first; node != end; node = node->next)
        if (!node_is(node, "EachText") && must_make(packer, &body, node))
            copy_node(packer, &body, node);
    const struct trait *trait = trait_of(packer, value);
    graph_add_output(body.graph, trait->copy);

    int count = body.graph->input_count;
    const struct attr *attrs = ATTRS({"body", ATTR_KIND_GRAPH, .graph = body.graph},
                                     ATTR_INTS("input_axes", body.axes, count),
                                     ATTR_INTS("output_axes", trait->axes, trait->axis_count));
    builder_aim(packer->builder, value->producer);
    return emit_node(packer->builder, "EachText", attrs, body.given, count, 1)[0]->producer;
}

static void rewrite(const struct packer *packer)
{
    struct graph *graph = packer->graph;
    int count = graph->value_count;
    for (int id = 0; id < count && !packer->builder->failed; id++)
        if (packer->traits[id].is_joined)
            packer->traits[id].each_text = emit_each_text(packer, graph->values[id]);
    for (int id = 0; id < count; id++)
        if (packer->traits[id].each_text)
            value_replace(graph, graph->values[id], packer->traits[id].each_text->outputs[0]);
    /* Those that need a whole text have been copied, and are now unused. */
    graph_each_node(node, graph)
        if (node_is(node, "FusedAttention"))
            attr_set(graph, node, ATTR_INT("per_text", 1));
    graph->takes_packs = true;
}

void pack_texts(struct builder *builder)
{
    struct graph *graph = builder->graph;
    bool takes_tokens = !graph->parent && graph->input_count > 0;
    struct shape *shapes = arena_new(graph->arena, struct shape, graph->input_count);
    for (int i = 0; i < graph->input_count; i++) {
        const struct value *input = graph->inputs[i];
        shapes[i] = input->tensor.shape;
        takes_tokens &= shapes[i].rank == 2 && !dim_is_constant(shapes[i].dims[0]) &&
                        !dim_is_constant(shapes[i].dims[1]) && !input->initial &&
                        dtype_in(input->tensor.dtype, DTYPES_PLAIN);
    }
    if (!takes_tokens)
        return;
    struct packer packer = {builder, graph,
                            arena_new(graph->arena, struct rows, graph->value_count),
                            arena_new(graph->arena, struct trait, graph->value_count)};
    bool can_pack = judge_all(&packer);
    for (int i = 0; i < graph->input_count; i++)
        graph->inputs[i]->tensor.shape = shapes[i];
    builder->failed = !infer_graph(graph, builder->error);
    if (can_pack && !builder->failed)
        rewrite(&packer);
}
