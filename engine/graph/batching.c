#include "engine/graph/batching.h"

#include "engine/graph/infer.h"

static bool has_rows_symbol(const int64_t *dims, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (dim_has_symbol(dims[i], ROWS_SYMBOL))
            return true;
    return false;
}

static int64_t count_unknown(const struct value *value)
{
    if (value_is_constant(value))
        return 0;
    int64_t count = 0;
    for (int64_t i = 0; i < tensor_count(&value->tensor); i++)
        count += !value->content || value->content[i] == DIM_UNKNOWN;
    return count;
}

/* For arithmetic on a whole shape: whether each element that had the number of rows is known. */
static bool keeps_count_in_sight(const struct node *node)
{
    const struct value *output = node->outputs[0];
    int64_t count = tensor_count(&output->tensor);
    for (int k = 0; k < node->input_count; k++) {
        const struct value *input = node->inputs[k];
        for (int64_t i = 0; input && input->content && i < count; i++)
            if (output->content[i] == DIM_UNKNOWN &&
                has_rows_symbol(input->content + i % tensor_count(&input->tensor), 1))
                return false;
    }
    return true;
}

/* The number of rows may be computed with, as long as it is never lost sight of. */
static bool follow_count(const struct node *node, struct rows *rows)
{
    /* An unknown element is harmless only if it is one that was unknown before. */
    bool moves = node->op->flags & OP_VIEW || node->op->moved_inputs;
    int64_t unknown_before = 0;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && !node->outputs[i]->content)
            return false;
    for (int i = 0; moves && i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (input && (node->op->flags & OP_VIEW ? i == 0 : node->op->moved_inputs & INPUT(i)))
            unknown_before += count_unknown(input);
        else if (input && !value_is_constant(input))
            return false;
    }
    for (int i = 0; i < node->output_count; i++) {
        const struct value *output = node->outputs[i];
        if (!output)
            continue;
        if (count_unknown(output) > 0 && unknown_before == 0 && !node_is(node, "Shape") &&
            !(node->op->flags & OP_ELEMENTWISE && keeps_count_in_sight(node)))
            return false;
        if (has_rows_symbol(output->content, tensor_count(&output->tensor)))
            rows[output->id].kind = ROWS_COUNT;
    }
    return true;
}

/* The only axis whose size is a multiple of the number of rows, or BATCH_MIXED. */
static int axis_with_rows(const struct shape *shape)
{
    int found = BATCH_MIXED;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!dim_has_symbol(shape->dims[axis], ROWS_SYMBOL))
            continue;
        int64_t each = dim_div(shape->dims[axis], dim_symbol(ROWS_SYMBOL));
        if (found != BATCH_MIXED || dim_has_symbol(each, ROWS_SYMBOL))
            return BATCH_MIXED;
        found = axis;
    }
    return found;
}

/* A view keeps the order of elements, and so the number of blocks that come before the rows. */
static int64_t outer_after_view(const struct node *node, const struct rows *before, int axis)
{
    if (node_is(node, "Squeeze")) /* what it removes is 1, even if that is not known */
        return before->outer;
    struct shape blocks = node->inputs[0]->tensor.shape;
    const struct shape *shape = &node->outputs[0]->tensor.shape;
    blocks.dims[before->axis] = before->outer;
    int64_t outer = dim_quotient(blocks.dims, before->axis + 1, shape->dims, axis);
    int64_t inner =
        dim_quotient(&shape->dims[axis], 1, (int64_t[]){outer, dim_symbol(ROWS_SYMBOL)}, 2);
    return inner == DIM_UNKNOWN ? DIM_UNKNOWN : outer;
}

static int map_axis(const struct node *node, int input, int axis, int output)
{
    if (node->op->flags & OP_ELEMENTWISE)
        return axis + value_rank(node->outputs[0]) - value_rank(node->inputs[input]);
    return node->op->batch_axis ? node->op->batch_axis(node, input, axis, output) : BATCH_MIXED;
}

static bool follow_rows(const struct node *node, int output, struct rows *rows)
{
    const struct value *value = node->outputs[output];
    struct rows result = {ROWS_ALONG, axis_with_rows(&value->tensor.shape), DIM_UNKNOWN};
    if (result.axis == BATCH_MIXED)
        return false;
    bool any_rows = false;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        const struct rows *before = &rows[node->inputs[i]->id];
        bool is_shape = node->op->shape_inputs & INPUT(i);
        if (value_rank(node->inputs[i]) == RANK_UNKNOWN ||
            (before->kind == ROWS_COUNT && !(is_shape && node->op->flags & OP_TAKES_BATCH_SIZE)))
            return false;
        if (before->kind != ROWS_ALONG)
            continue;
        int64_t outer = before->outer;
        if (node->op->flags & OP_VIEW)
            outer = outer_after_view(node, before, result.axis);
        else if (map_axis(node, i, before->axis, output) != result.axis)
            return false;
        if (is_shape || outer == DIM_UNKNOWN || (any_rows && outer != result.outer))
            return false;
        result.outer = outer;
        any_rows = true;
    }
    /* Rows that are made from their number alone must all be copies of one, as from an Expand. */
    bool copies = node->op->moved_inputs && !(node->op->flags & OP_VIEW);
    if (!any_rows && (!copies || value->tensor.shape.dims[result.axis] != dim_symbol(ROWS_SYMBOL)))
        return false;
    result.outer = any_rows ? result.outer : 1;
    rows[value->id] = result;
    return true;
}

/* ---- Ragged tensors -------------------------------------------------------------------------- */

/* Whether a node treats each item by itself, and has no other input that depends on the batch. */
static bool follow_items(const struct node *node, struct rows *rows)
{
    const struct value *items = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (!input || rows[input->id].kind == ROWS_NONE)
            continue;
        if (rows[input->id].kind != ROWS_ITEMS || node->op->shape_inputs & INPUT(i) ||
            (items && rows[input->id].lengths != rows[items->id].lengths))
            return false;
        items = input;
    }
    for (int k = 0; items && k < node->output_count; k++) {
        const struct value *output = node->outputs[k];
        if (!output || output->user_count == 0)
            continue;
        if (value_rank(output) < 1 ||
            !dim_same(output->tensor.shape.dims[0], items->tensor.shape.dims[0]))
            return false;
        for (int i = 0; !(node->op->flags & OP_VIEW) && i < node->input_count; i++)
            if (node->inputs[i] &&
                (value_rank(node->inputs[i]) == RANK_UNKNOWN ||
                 (rows[node->inputs[i]->id].kind == ROWS_ITEMS && map_axis(node, i, 0, k) != 0)))
                return false;
        rows[output->id] = rows[items->id];
    }
    return true;
}

/* Whether it takes items together with the lengths that were made with them, and no other items. */
static bool takes_whole_pair(const struct node *node, const struct rows *rows)
{
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] && rows[node->inputs[i]->id].kind == ROWS_ITEMS)
            return false;
    return rows[node->inputs[0]->id].lengths == value_under_views(node->inputs[1]);
}

static bool follow_output(const struct node *node, int output, struct rows *rows)
{
    const struct value *value = node->outputs[output];
    if (!(node->op->flags & OP_MAKES_ITEMS) || output % 2 || value_rank(value) != 1)
        return follow_rows(node, output, rows);
    rows[value->id] = (struct rows){ROWS_ITEMS, .lengths = node->outputs[output + 1]};
    return follow_rows(node, output + 1, rows);
}

/* ---- Subgraphs ------------------------------------------------------------------------------- */

static const struct node *follow_graph(struct graph *graph, struct rows *rows);

/* A value with its rows: those of one graph mean nothing in another. */
struct traced {
    struct value *value;
    struct rows rows;
};

static struct traced trace(struct value *value, const struct rows *rows)
{
    return (struct traced){value, rows[value->id]};
}

static int64_t rows_dim(struct traced traced)
{
    return traced.value->tensor.shape.dims[traced.rows.axis];
}

static bool same_rows(struct traced a, struct traced b)
{
    return a.rows.kind == b.rows.kind &&
           (a.rows.kind == ROWS_NONE ||
            (a.rows.axis == b.rows.axis && a.rows.outer == b.rows.outer &&
             rows_dim(a) == rows_dim(b)));
}

/* Gives a value the rows of one in another graph, with `new_axes` in front of them. */
static bool carry_over(struct traced from, int new_axes, struct value *to, struct rows *rows)
{
    if (from.rows.kind != ROWS_ALONG)
        return from.rows.kind == ROWS_NONE;
    int64_t dim = rows_dim(from);
    if (!dim_is_constant(from.rows.outer) ||
        !dim_is_constant(dim_div(dim, dim_symbol(ROWS_SYMBOL))) ||
        value_rank(to) != value_rank(from.value) + new_axes)
        return false;
    rows[to->id] = from.rows;
    rows[to->id].axis += new_axes;
    to->tensor.shape.dims[rows[to->id].axis] = dim;
    return true;
}

/* The rows of a subgraph, given its inputs from `first` on; NULL if it does not keep them apart. */
static struct rows *follow_subgraph(struct graph *graph, int first, struct value *const *inputs,
                                    const struct rows *outer)
{
    struct rows *rows = arena_new(graph->arena, struct rows, graph->value_count);
    infer_inputs(graph);
    for (int i = first; i < graph->input_count; i++)
        if (!carry_over(trace(inputs[i], outer), 0, graph->inputs[i], rows))
            return NULL;
    return follow_graph(graph, rows) ? NULL : rows;
}

static bool is_free_of_rows(const struct value *value, const struct rows *rows)
{
    return !value || rows[value->id].kind == ROWS_NONE;
}

static bool follow_if(const struct node *node, struct rows *rows)
{
    struct graph *a = attr_find(node, "then_branch")->graph,
                 *b = attr_find(node, "else_branch")->graph;
    const struct rows *in_a = follow_subgraph(a, 0, node->inputs + 1, rows);
    const struct rows *in_b = follow_subgraph(b, 0, node->inputs + 1 + a->input_count, rows);
    bool ok = in_a && in_b && is_free_of_rows(node->inputs[0], rows);
    for (int i = 0; ok && i < node->output_count; i++) {
        struct traced result = trace(a->sink.inputs[i], in_a);
        ok = same_rows(result, trace(b->sink.inputs[i], in_b)) &&
             carry_over(result, 0, node->outputs[i], rows);
    }
    return ok;
}

/* Whether it is the number of the iteration, perhaps in another type. */
static bool is_iteration(const struct graph *body, const struct value *value)
{
    const struct node *cast = value_made_by(value, "Cast");
    return value == body->inputs[0] ||
           (cast && cast->inputs[0] == body->inputs[0] && value->tensor.dtype == DTYPE_I32);
}

/* Whether a value is only ever `input` of a Gather of the iteration's row from the batch. */
static bool only_picks_rows(const struct node *loop, const struct value *value, int input,
                            const struct rows *rows)
{
    const struct graph *body = attr_find(loop, "body")->graph;
    for (const struct use *use = value->uses; use < value->uses + value->user_count; use++) {
        const struct node *user = use->node;
        if (node_is(user, "Cast") && is_iteration(body, user->outputs[0])) {
            if (!only_picks_rows(loop, user->outputs[0], input, rows))
                return false;
            continue;
        }
        if (!node_is(user, "Gather") || use->input != input || attr_int(user, "axis") != 0 ||
            !is_iteration(body, user->inputs[1]))
            return false;
        int place = 2;
        while (place < body->input_count && body->inputs[place] != user->inputs[0])
            place++;
        if (place == body->input_count || is_free_of_rows(loop->inputs[place], rows))
            return false;
    }
    return true;
}

/* A loop that carries nothing, and gives each row an iteration of its own, as map_fn does. */
static bool follow_map(const struct node *node, struct rows *rows)
{
    const struct graph *body = attr_find(node, "body")->graph;
    int64_t all = dim_symbol(ROWS_SYMBOL);
    bool ok = attr_int(node, "carried") == 0 && node->output_count > 0 &&
              value_rank(body->inputs[0]) == 0 && only_picks_rows(node, body->inputs[0], 1, rows);
    for (int i = 2; ok && i < node->input_count; i++) {
        struct traced given = trace(node->inputs[i], rows);
        ok = given.rows.kind == ROWS_NONE ||
             (given.rows.kind == ROWS_ALONG && given.rows.axis == 0 && rows_dim(given) == all &&
              only_picks_rows(node, body->inputs[i], 0, rows));
    }
    /* Inference gives that length only if nothing can end the loop early. */
    for (int i = 0; ok && i < node->output_count; i++) {
        ok = value_rank(node->outputs[i]) > 0 && node->outputs[i]->tensor.shape.dims[0] == all;
        rows[node->outputs[i]->id] = (struct rows){ROWS_ALONG, 0, 1};
    }
    return ok;
}

/* Every row must go round the same number of times, and come back where it was. */
static bool follow_loop(const struct node *node, struct rows *rows)
{
    if (!is_free_of_rows(node->inputs[0], rows))
        return follow_map(node, rows);
    struct graph *body = attr_find(node, "body")->graph;
    const struct rows *inner = follow_subgraph(body, 2, node->inputs, rows);
    bool ok = inner && is_free_of_rows(node->inputs[1], rows) &&
              is_free_of_rows(body->sink.inputs[0], inner);
    for (int i = 0; ok && i < node->output_count; i++) {
        struct traced result = trace(body->sink.inputs[1 + i], inner);
        bool is_carried = i < attr_int(node, "carried");
        ok = (!is_carried || same_rows(result, trace(body->inputs[2 + i], inner))) &&
             carry_over(result, !is_carried, node->outputs[i], rows);
    }
    return ok;
}

/* ---- Graphs ---------------------------------------------------------------------------------- */

bool batching_follow_node(const struct node *node, struct rows *rows)
{
    bool any_rows = false, any_count = false, any_items = false;
    for (int i = 0; i < node->input_count; i++) {
        int kind = node->inputs[i] ? (int)rows[node->inputs[i]->id].kind : ROWS_NONE;
        any_rows |= kind == ROWS_ALONG;
        any_count |= kind == ROWS_COUNT;
        any_items |= kind == ROWS_ITEMS;
    }
    if (!any_rows && !any_count && !any_items)
        return true;
    /* Its result is always true, and rows that pass it together would each pass alone. */
    if (node_is(node, "Assert"))
        return !any_count;
    bool takes_items = node->op->flags & OP_TAKES_ITEMS && node->inputs[1];
    if (takes_items && !takes_whole_pair(node, rows))
        return false;
    if (any_items && !takes_items)
        return follow_items(node, rows);
    if (node_is(node, "If") || node_is(node, "Loop"))
        return node_is(node, "If") ? follow_if(node, rows) : follow_loop(node, rows);
    if ((!any_rows || node->op->flags & OP_READS_SHAPE) && follow_count(node, rows))
        return true;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->user_count > 0 && !follow_output(node, i, rows))
            return false;
    return true;
}

/* The first node that is not shown to keep rows apart, or NULL. */
static const struct node *follow_graph(struct graph *graph, struct rows *rows)
{
    struct error ignored;
    graph_each_node(node, graph)
        if (!infer_node(graph, node, &ignored) || !batching_follow_node(node, rows))
            return node;
    return NULL;
}

static const struct node *find_random(const struct graph *graph)
{
    graph_each_node(node, graph)
        if (node->op->flags & OP_RANDOM)
            return node;
    const struct node *found = NULL;
    for (struct graph *child = graph->first_child; child && !found; child = child->next_sibling)
        found = find_random(child);
    return found;
}

const char *batching_obstacle(struct graph *graph)
{
    struct arena *arena = graph->arena;
    if (graph->input_count == 0)
        return "the model has no inputs";
    /* Requests that shared a run might share its noise. */
    const struct node *random = find_random(graph);
    if (random)
        return arena_printf(arena, "node '%s' draws random numbers", random->name);
    struct rows *rows = arena_new(arena, struct rows, graph->value_count);
    infer_inputs(graph);
    for (int i = 0; i < graph->input_count; i++) {
        struct value *input = graph->inputs[i];
        if (value_rank(input) < 1 || dim_is_constant(input->tensor.shape.dims[0]))
            return arena_printf(arena, "input '%s' has no free first axis", input->name);
        input->tensor.shape.dims[0] = dim_symbol(ROWS_SYMBOL);
        rows[input->id] = (struct rows){ROWS_ALONG, 0, 1};
    }
    const struct node *node = follow_graph(graph, rows);
    if (node)
        return arena_printf(arena, "node '%s' (%s) is not shown to keep rows apart", node->name,
                            node->op->name);
    for (int i = 0; i < graph->sink.input_count; i++) {
        struct traced output = trace(graph->sink.inputs[i], rows);
        if (output.rows.kind != ROWS_ALONG || output.rows.axis != 0 ||
            rows_dim(output) != dim_symbol(ROWS_SYMBOL))
            return arena_printf(arena, "output '%s' does not have the rows as its first axis",
                                output.value->name ? output.value->name : "");
    }
    return NULL;
}
