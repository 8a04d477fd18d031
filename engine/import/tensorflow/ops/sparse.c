/* Operators on sparse tensors, each of which is three values: indices, values and a shape. */
#include "engine/import/tensorflow/ops/rows.h"

/* The length of a shape. It is negative, with the node refused, if that is not known. */
static int rank_of(struct tf_node *node, int input)
{
    int64_t rank = known_dim(emit(node->builder, "Size", node->in[input]));
    if (rank >= 1 && rank <= MAX_RANK)
        return (int)rank;
    builder_refuse(node->builder, "the rank of a sparse tensor must be known, from 1 to %d",
                   MAX_RANK);
    return -1;
}

/* The one length of all rows, if they are as emit_dense_rows made them; else NULL. */
static struct value *even_width(const struct value *lengths)
{
    const struct node *spread = value_made_by(lengths, "Expand");
    return spread && value_is_constant(spread->inputs[0]) && known_dim(spread->inputs[0]) > 0
               ? spread->inputs[0]
               : NULL;
}

static bool lower_to_dense(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct sparse x = {node->in[0], node->in[2], node->in[1]};
    struct value *lengths = value_rank(x.values) == 1 ? lengths_behind_sparse(x) : NULL;
    if (lengths) {
        struct value *width = even_width(lengths);
        node->out[0] =
            width ? emit_reshape(builder, x.values,
                                 VALUES(emit(builder, "Shape", lengths), emit_list(builder, width)))
                  : emit(builder, "PadItems", x.values, lengths, node->in[3]);
        return true;
    }
    struct value *indices = emit_indices(builder, x.indices);
    if (value_rank(indices) == 0 || value_rank(indices) == 1)
        indices = emit(builder, "Reshape", indices, emit_ints(builder, INTS(-1, 1)));
    node->out[0] = emit(builder, "ScatterND",
                        emit(builder, "Expand", node->in[3], emit_list(builder, x.shape)), indices,
                        emit(builder, "Expand", x.values, emit_dim(builder, indices, 0)));
    return true;
}

/* The place of each value in the dense tensor. */
static struct value *emit_flat_places(struct builder *builder, struct value *indices,
                                      struct value *shape, int rank)
{
    struct value *place = emit_column(builder, indices, 0);
    for (int axis = 1; axis < rank; axis++)
        place =
            emit(builder, "Add", emit(builder, "Mul", place, emit_element(builder, shape, axis)),
                 emit_column(builder, indices, axis));
    return place;
}

static bool lower_reshape(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int from = rank_of(node, 1), to = rank_of(node, 2);
    if (from < 0 || to < 0)
        return false;
    struct value *shape = node->in[2], *is_rest = emit_by(builder, "Equal", shape, -1);
    struct value *total = emit(builder, "ReduceProd", node->in[1]);
    struct value *others = emit(builder, "Abs", emit(builder, "ReduceProd", shape));
    shape = emit(builder, "Where", is_rest,
                 emit(builder, "Div", total, emit_by(builder, "Max", others, 1)), shape);
    struct value *fits = emit(builder, "Equal", emit(builder, "ReduceProd", shape), total);
    shape = emit_required(builder, shape, emit(builder, "Expand", fits, emit_int(builder, to)),
                          "the new shape must have as many elements as the old");

    struct value *place = emit_flat_places(builder, node->in[0], node->in[1], from);
    struct value *columns[MAX_RANK];
    place = emit_unsqueeze(builder, place, INTS(1));
    for (int axis = to - 1; axis > 0; axis--) {
        struct value *size = emit_by(builder, "Max", emit_element(builder, shape, axis), 1);
        columns[axis] = emit(builder, "Mod", place, size);
        place = emit(builder, "Div", place, size);
    }
    columns[0] = place;
    node->out[0] = emit_concat(builder, 1, columns, to);
    node->out[1] = shape;
    return true;
}

static void give_in_order(struct tf_node *node, struct value *indices, struct value *values,
                          struct value *keys)
{
    struct value *order = emit_order(node->builder, keys);
    node->out[0] = emit_gather(node->builder, indices, order, 0);
    node->out[1] = emit_gather(node->builder, values, order, 0);
}

static bool lower_reorder(struct tf_node *node)
{
    int rank = rank_of(node, 2);
    if (rank > 0)
        give_in_order(node, node->in[0], node->in[1],
                      emit_flat_places(node->builder, node->in[0], node->in[2], rank));
    return rank > 0;
}

static bool lower_fill_empty_rows(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int rank = rank_of(node, 2);
    if (rank < 0)
        return false;
    struct value *rows = emit_indices(builder, emit_column(builder, node->in[0], 0));
    struct value *is_empty = emit(
        builder, "ScatterElements",
        emit(builder, "Expand", emit_scalar(builder, DTYPE_BOOL, 1),
             emit_element(builder, node->in[2], 0)),
        rows,
        emit(builder, "Expand", emit_scalar(builder, DTYPE_BOOL, 0), emit(builder, "Shape", rows)));
    struct value *empty = emit_transpose(builder, emit(builder, "NonZero", is_empty), INTS(1, 0));
    struct value *added = emit(builder, "Pad", empty, emit_ints(builder, INTS(0, 0, 0, rank - 1)));
    struct value *fillings = emit(builder, "Expand", node->in[3], emit_dim(builder, empty, 0));
    struct value *indices = emit_concat(builder, 0, VALUES(node->in[0], added));
    give_in_order(node, indices, emit_concat(builder, 0, VALUES(node->in[1], fillings)),
                  emit_column(builder, indices, 0));
    node->out[2] = is_empty;
    return true;
}

/* Each value scales a row of the dense matrix, which is added to a row of the result. */
static bool lower_product(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int outer = tf_bool(node, "adjoint_a", false);
    struct value *indices = emit_indices(builder, node->in[0]), *b = node->in[3];
    if (tf_bool(node, "adjoint_b", false))
        b = emit_transpose(builder, b, INTS(1, 0));
    struct value *terms =
        emit(builder, "Mul", emit_gather(builder, b, emit_column(builder, indices, !outer), 0),
             emit_unsqueeze(builder, node->in[1], INTS(1)));
    struct value *shape = emit_concat(
        builder, 0, VALUES(emit_element(builder, node->in[2], outer), emit_dim(builder, b, 1)));
    node->out[0] =
        emit_with(builder, "ScatterND", ATTRS(ATTR_STRING("reduction", "add")),
                  emit_filled(builder, b, 0, shape),
                  emit_unsqueeze(builder, emit_column(builder, indices, outer), INTS(1)), terms);
    return true;
}

const struct tf_op tf_sparse_ops[] = {
    {"SparseToDense", lower_to_dense, 4},
    {"SparseReshape", lower_reshape, 3, .outputs = "output_indices output_shape"},
    {"SparseReorder", lower_reorder, 3, .outputs = "output_indices output_values"},
    {"SparseFillEmptyRows", lower_fill_empty_rows, 4,
     .outputs = "output_indices output_values empty_row_indicator reverse_index_map"},
    {"SparseTensorDenseMatMul", lower_product, 4},
    {0},
};
