/*
 * x[arange(n), columns] is x[:n, columns]. Transformers reads its attention masks in the first way,
 * which numbers the rows and so hides that they stay apart. PyTorch exports it as a GatherND, or as
 * a Gather from x flattened.
 */
#include "engine/ops/axes.h"
#include "engine/ops/lowering.h"
#include "engine/passes/passes.h"

/* x[rows, columns], whose two indices have one rank and vary along different axes. */
struct indexing {
    struct value *x, *rows, *columns;
};

static bool is_scalar(const struct value *value, double wanted)
{
    double scalar;
    return value_as_scalar(value, &scalar) && scalar == wanted;
}

/* The Range, if a value is 0, 1, 2 and so on in some shape. */
static struct node *counting(const struct value *value)
{
    while (value->producer && value->producer->op->flags & OP_VIEW)
        value = value->producer->inputs[0];
    struct node *range = value_made_by(value, "Range");
    return range && is_scalar(range->inputs[0], 0) && is_scalar(range->inputs[2], 1) ? range : NULL;
}

/* Whether `rows` counts along axis 0 of `shape`, and `columns` spans the other axes. */
static bool counts_rows(const struct indexing *at, const struct shape *shape)
{
    const struct shape *rows = &at->rows->tensor.shape, *columns = &at->columns->tensor.shape;
    if (!counting(at->rows) || shape->rank < 1 || rows->rank != shape->rank ||
        columns->rank != shape->rank)
        return false;
    for (int i = 0; i < shape->rank; i++) {
        const struct shape *varies = i == 0 ? rows : columns, *still = i == 0 ? columns : rows;
        if (still->dims[i] != 1 || !dim_same(varies->dims[i], shape->dims[i]))
            return false;
    }
    return true;
}

/* `value` is Unsqueeze(Expand(index)), with the new axis last. Returns the index, or NULL. */
static struct value *coordinate(const struct value *value, const struct shape *tuples)
{
    struct node *unsqueeze = value_made_by(value, "Unsqueeze");
    struct node *expand = unsqueeze ? value_made_by(unsqueeze->inputs[0], "Expand") : NULL;
    return expand && shape_same(&expand->outputs[0]->tensor.shape, tuples) ? expand->inputs[0]
                                                                           : NULL;
}

/* GatherND(x, Concat(rows, columns)) */
static bool match_tuples(const struct node *node, struct indexing *at)
{
    struct node *concat = value_made_by(node->inputs[1], "Concat");
    struct shape tuples = node->inputs[1]->tensor.shape;
    if (!concat || concat->input_count != 2 || attr_int(node, "batch_dims") != 0 ||
        tuples.rank < 1 || tuples.dims[--tuples.rank] != 2 ||
        axis_of(attr_int(concat, "axis"), tuples.rank + 1) != tuples.rank)
        return false;
    *at = (struct indexing){node->inputs[0], coordinate(concat->inputs[0], &tuples),
                            coordinate(concat->inputs[1], &tuples)};
    return at->rows && at->columns && counts_rows(at, &tuples);
}

static bool stays_within(const struct value *columns, int64_t width)
{
    if (!value_is_constant(columns))
        return counting(columns) &&
               dim_same(counting(columns)->outputs[0]->tensor.shape.dims[0], width);
    for (int64_t i = 0; i < tensor_count(&columns->tensor); i++) {
        int64_t column = tensor_get_int(&columns->tensor, i);
        if (column < 0 || column >= width)
            return false;
    }
    return true;
}

/* Gather(Flatten(x), columns + rows * width), where no column reaches into the next row. */
static bool match_offsets(const struct node *node, struct indexing *at)
{
    struct node *flatten = value_made_by(node->inputs[0], "Flatten");
    struct node *add = value_made_by(node->inputs[1], "Add");
    struct node *mul = add ? value_made_by(add->inputs[1], "Mul") : NULL;
    if (!flatten || !mul || attr_int(flatten, "axis") != 2 || attr_int(node, "axis") != 0)
        return false;
    *at = (struct indexing){flatten->inputs[0], mul->inputs[0], add->inputs[0]};
    const struct shape *factor = &mul->inputs[1]->tensor.shape;
    if (value_rank(at->x) != 2 || !shape_is_constant(factor) || shape_count(factor) != 1)
        return false;
    int64_t width = at->x->tensor.shape.dims[1];
    return dim_same(node_dim(mul, 1, 0), width) && stays_within(at->columns, width) &&
           counts_rows(at, &add->outputs[0]->tensor.shape);
}

static void rewrite(struct builder *builder, struct node *node, const struct indexing *at)
{
    /* The shape of the indices, made without them. */
    struct value *indices = node->inputs[1];
    builder_aim(builder, indices->producer);
    struct value *count =
        emit(builder, "Reshape", counting(at->rows)->inputs[1], emit_int(builder, 1));
    count = emit_cast(builder, count, DTYPE_I64);
    struct value *columns = emit(builder, "Squeeze", at->columns, emit_int(builder, 0));
    struct value *shape = emit_concat(builder, 0, VALUES(count, emit(builder, "Shape", columns)));
    for (int i = 0; node_is(node, "Gather") && i < indices->user_count; i++) {
        struct node *user = indices->users[i];
        if (node_is(user, "Shape") && attr_int(user, "start") == 0 && !attr_find(user, "end"))
            value_replace(builder->graph, user->outputs[0], shape);
    }

    /* The Reshape fails, as the indices would, where x has too few rows. */
    builder_aim(builder, node);
    struct value *rows = emit_slice(builder, at->x, 0, emit_int(builder, 0), count);
    struct value *picked = emit_with(builder, "Gather", ATTRS(ATTR_INT("axis", 1)), rows, columns);
    struct value *rest =
        emit_dims(builder, node->inputs[0], node_is(node, "Gather") ? 1 : 2, MAX_RANK);
    value_replace(builder->graph, node->outputs[0],
                  emit_reshape(builder, picked, VALUES(shape, rest)));
}

void index_rows(struct builder *builder)
{
    graph_each_node(node, builder->graph) {
        struct indexing at;
        bool matches = node_is(node, "GatherND")
                           ? match_tuples(node, &at)
                           : node_is(node, "Gather") && match_offsets(node, &at);
        /* A count that is known to be a size is not negative, which Slice would read otherwise. */
        const int64_t *count = matches ? counting(at.rows)->inputs[1]->content : NULL;
        if (count && dim_same(*count, at.rows->tensor.shape.dims[0]))
            rewrite(builder, node, &at);
    }
}
