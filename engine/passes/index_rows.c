/*
 * x[arange(n), columns] is x[:n, columns]. The first form numbers the rows, and so hides that they
 * stay apart. PyTorch exports it, as a GatherND or as a Gather from x flattened, for the attention
 * masks of Transformers and for as_strided.
 */
#include "engine/ops/common/axes.h"
#include "engine/ops/lowering.h"
#include "engine/passes/passes.h"

enum { MAX_TERMS = MAX_RANK };

/* x[rows, columns]. The columns are a sum of terms, and x may have to be flattened. */
struct indexing {
    struct value *x, *row_count;
    struct value *terms[MAX_TERMS];
    int term_count;
};

static struct node *maker_under_views(const struct value *value, const char *op)
{
    enum { MOST_VIEWS = 32 }; /* or each node beside a long chain would walk all of it */
    for (int i = 0; i < MOST_VIEWS && value->producer && value->producer->op->flags & OP_VIEW; i++)
        value = value->producer->inputs[0];
    return value_made_by(value, op);
}

/* If a value is 0, 1, 2 and so on in some shape, up to a size that is followed: that size. */
static struct value *count_of(const struct value *value)
{
    struct node *range = maker_under_views(value, "Range");
    double start, delta;
    bool counts = range && value_as_scalar(range->inputs[0], &start) && start == 0 &&
                  value_as_scalar(range->inputs[2], &delta) && delta == 1 &&
                  range->inputs[1]->content &&
                  dim_same(range->inputs[1]->content[0], range->outputs[0]->tensor.shape.dims[0]);
    return counts ? range->inputs[1] : NULL;
}

/* Whether `rows` varies along axis 0 of `shape` alone, and the columns do not vary along it. */
static bool are_apart(const struct value *rows, const struct indexing *at,
                      const struct shape *shape)
{
    bool apart = shape->rank > 0 && value_rank(rows) == shape->rank &&
                 dim_same(rows->tensor.shape.dims[0], shape->dims[0]) &&
                 dim_product(&rows->tensor.shape, 1, shape->rank) == 1;
    for (int i = 0; apart && i < at->term_count; i++)
        apart = value_rank(at->terms[i]) == shape->rank && at->terms[i]->tensor.shape.dims[0] == 1;
    return apart;
}

/* ---- GatherND(x, Concat(rows, columns)) ------------------------------------------------------ */

/* `value` is Unsqueeze(Expand(index)), with the new axis last. Returns the index, or NULL. */
static struct value *coordinate(const struct value *value, const struct shape *tuples)
{
    struct node *unsqueeze = value_made_by(value, "Unsqueeze");
    struct node *expand = unsqueeze ? value_made_by(unsqueeze->inputs[0], "Expand") : NULL;
    return expand && shape_same(&expand->outputs[0]->tensor.shape, tuples) ? expand->inputs[0]
                                                                           : NULL;
}

static bool match_tuples(const struct node *node, struct indexing *at)
{
    struct node *concat = value_made_by(node->inputs[1], "Concat");
    struct shape tuples = node->inputs[1]->tensor.shape;
    int last = --tuples.rank;
    if (!concat || concat->input_count != 2 || attr_int(node, "batch_dims") != 0 || last < 0 ||
        tuples.dims[last] != 2 || node_axis(concat) != last)
        return false;
    struct value *rows = coordinate(concat->inputs[0], &tuples);
    struct value *columns = coordinate(concat->inputs[1], &tuples);
    *at = (struct indexing){node->inputs[0], rows ? count_of(rows) : NULL, {columns}, 1};
    if (!at->row_count || !columns || !are_apart(rows, at, &tuples))
        return false;
    tuples.dims[0] = 1;
    return shape_same(&columns->tensor.shape, &tuples);
}

/* ---- Gather(x flattened, rows * width + columns) --------------------------------------------- */

/* Takes the terms of the columns off a sum, and returns what is left. */
static struct value *take_terms(struct value *sum, struct indexing *at)
{
    for (struct node *add; (add = value_made_by(sum, "Add")) && at->term_count < MAX_TERMS;) {
        int term = value_is_constant(add->inputs[1]) || count_of(add->inputs[1]);
        at->terms[at->term_count++] = add->inputs[term];
        sum = add->inputs[1 - term];
    }
    return sum;
}

/* Whether no column is negative or reaches into the next row. */
static bool stay_within(const struct indexing *at, int64_t width)
{
    if (at->term_count == 1 && count_of(at->terms[0]))
        return dim_same(count_of(at->terms[0])->content[0], width);
    for (int k = 0; k < at->term_count; k++) {
        const struct tensor *term = &at->terms[k]->tensor;
        int64_t greatest = 0;
        if (!term->data)
            return false;
        for (int64_t i = 0; i < tensor_count(term); i++) {
            int64_t column = tensor_get_int(term, i);
            if (column < 0 || column >= width)
                return false;
            greatest = max_i64(greatest, column);
        }
        width -= greatest;
    }
    return at->term_count > 0;
}

static bool match_offsets(const struct node *node, struct indexing *at)
{
    const struct value *flat = node->inputs[0];
    if (!flat->producer || !(flat->producer->op->flags & OP_VIEW) || attr_int(node, "axis") != 0 ||
        value_rank(flat) < 1 || dim_product(&flat->tensor.shape, 1, value_rank(flat)) != 1)
        return false;
    *at = (struct indexing){flat->producer->inputs[0]};
    struct value *rows = take_terms(node->inputs[1], at);
    struct node *mul = maker_under_views(rows, "Mul");
    const struct shape *factor = mul ? &mul->inputs[1]->tensor.shape : NULL;
    if (!mul || value_rank(at->x) < 1 || !shape_is_constant(factor) || shape_count(factor) != 1)
        return false;
    int64_t width = dim_product(&at->x->tensor.shape, 1, value_rank(at->x));
    at->row_count = count_of(mul->inputs[0]);
    return at->row_count && dim_same(node_dim(mul, 1, 0), width) && stay_within(at, width) &&
           are_apart(rows, at, &node->inputs[1]->tensor.shape);
}

/* ---- The rewrite ----------------------------------------------------------------------------- */

static void rewrite(struct builder *builder, struct node *node, const struct indexing *at)
{
    bool is_flat = node_is(node, "Gather");
    struct value *indices = node->inputs[1], *columns = at->terms[0];
    builder_aim(builder, indices->producer);
    for (int i = 1; i < at->term_count; i++)
        columns = emit(builder, "Add", columns, at->terms[i]);
    columns = emit(builder, "Squeeze", columns, emit_int(builder, 0));
    struct value *count = emit(builder, "Reshape", at->row_count, emit_int(builder, 1));
    count = emit_cast(builder, count, DTYPE_I64);

    /* The shape of the indices, made without them so that they can go. */
    struct value *shape = emit_concat(builder, 0, VALUES(count, emit(builder, "Shape", columns)));
    for (int i = 0; is_flat && i < indices->user_count; i++) {
        struct node *user = indices->uses[i].node;
        if (node_is(user, "Shape") && attr_int(user, "start") == 0 && !attr_find(user, "end"))
            value_replace(builder->graph, user->outputs[0], shape);
    }

    /* The last Reshape fails, as the indices would, where x has too few rows. */
    builder_aim(builder, node);
    struct value *x = is_flat ? emit(builder, "Flatten", at->x) : at->x;
    struct value *rows = emit_slice(builder, x, 0, emit_int(builder, 0), count);
    struct value *picked = emit_with(builder, "Gather", ATTRS(ATTR_INT("axis", 1)), rows, columns);
    struct value *rest = emit_dims(builder, node->inputs[0], is_flat ? 1 : 2, MAX_RANK);
    value_replace(builder->graph, node->outputs[0],
                  emit_reshape(builder, picked, VALUES(shape, rest)));
}

void index_rows(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        struct indexing at;
        if ((node_is(node, "GatherND") && match_tuples(node, &at)) ||
            (node_is(node, "Gather") && match_offsets(node, &at)))
            rewrite(builder, node, &at);
    }
}
