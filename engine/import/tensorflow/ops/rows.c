#include "engine/import/tensorflow/ops/rows.h"

struct sparse emit_sparse(struct builder *builder, struct ragged ragged)
{
    struct value *all =
        emit_concat(builder, 0, VALUES(emit_list(builder, ragged.lengths), emit_int(builder, 0)));
    return (struct sparse){emit(builder, "ItemPlaces", ragged.lengths), ragged.items,
                           emit_concat(builder, 0,
                                       VALUES(emit(builder, "Shape", ragged.lengths),
                                              emit(builder, "ReduceMax", all)))};
}

void tf_give_sparse(struct tf_node *node, struct sparse sparse)
{
    node->out[0] = sparse.indices;
    node->out[1] = sparse.values;
    node->out[2] = sparse.shape;
}

struct value *emit_splits(struct builder *builder, struct value *lengths, enum dtype dtype)
{
    struct value *ends = emit(builder, "CumSum", lengths, emit_scalar(builder, DTYPE_I64, 0));
    return emit_cast(builder, emit_concat(builder, 0, VALUES(emit_int(builder, 0), ends)), dtype);
}

/* Goes back through what changes no integer: casts between the types of indices, and views. */
static struct value *source_of(struct value *value)
{
    enum { INDICES = DTYPES(I32) | DTYPES(I64) };
    for (const struct node *node; (node = value->producer); value = node->inputs[0])
        if (!(node_is(node, "Cast") || node->op->flags & OP_VIEW) ||
            !dtype_in(node->inputs[0]->tensor.dtype, INDICES))
            break;
    return value;
}

struct value *lengths_behind_sparse(struct sparse sparse)
{
    const struct node *places = value_made_by(sparse.indices, "ItemPlaces");
    const struct node *shape = value_made_by(sparse.shape, "Concat");
    const struct node *longest =
        shape && shape->input_count == 2 ? value_made_by(shape->inputs[1], "ReduceMax") : NULL;
    const struct node *all = longest ? value_made_by(longest->inputs[0], "Concat") : NULL;
    if (!places || !all || all->input_count != 2 || known_dim(all->inputs[1]) != 0)
        return NULL;
    struct value *lengths = places->inputs[0];
    return all->inputs[0] == lengths && value_rank(lengths) == 1 &&
                   dim_same(known_dim(shape->inputs[0]), lengths->tensor.shape.dims[0])
               ? lengths
               : NULL;
}

struct value *lengths_behind_ids(struct value *ids, struct value *row_count)
{
    const struct node *column = value_made_by(source_of(ids), "Gather");
    const struct node *places = column ? value_made_by(column->inputs[0], "ItemPlaces") : NULL;
    if (!places || value_rank(ids) != 1 || axis_of(attr_int(column, "axis"), 2) != 1 ||
        known_dim(column->inputs[1]) != 0)
        return NULL;
    struct value *lengths = places->inputs[0];
    return value_rank(lengths) == 1 &&
                   dim_same(known_dim(source_of(row_count)), lengths->tensor.shape.dims[0])
               ? lengths
               : NULL;
}

struct value *emit_rising(struct builder *builder, struct value *ids)
{
    struct value *zero = emit_int(builder, 0);
    struct value *before = emit_slice(builder, emit_concat(builder, 0, VALUES(zero, ids)), 0, zero,
                                      emit_dim(builder, ids, 0));
    return emit_required(builder, ids, emit(builder, "LessOrEqual", before, ids),
                         "items must come in the order of their rows");
}

struct value *emit_lengths_of_ids(struct builder *builder, struct value *ids,
                                  struct value *row_count)
{
    struct value *known = lengths_behind_ids(ids, row_count);
    if (known)
        return known;
    ids = emit_list(builder, ids);
    struct value *count = emit_dim(builder, ids, 0);
    ids = emit_rising(builder, ids);
    return emit_with(builder, "CountItems", ATTRS(ATTR_INT("to", DTYPE_I64)), ids,
                     emit(builder, "Squeeze", count), NULL, emit(builder, "Squeeze", row_count));
}

struct value *emit_lengths_of_splits(struct builder *builder, struct value *splits)
{
    const struct node *join = value_made_by(source_of(splits), "Concat");
    const struct node *sum = join && join->input_count == 2 && known_dim(join->inputs[0]) == 0
                                 ? value_made_by(join->inputs[1], "CumSum")
                                 : NULL;
    if (sum && !attr_int(sum, "exclusive") && !attr_int(sum, "reverse"))
        return emit_list(builder, source_of(sum->inputs[0]));
    splits = emit_list(builder, splits);
    return emit(builder, "Sub",
                emit_slice(builder, splits, 0, emit_int(builder, 1), emit_int(builder, INT64_MAX)),
                emit_slice(builder, splits, 0, emit_int(builder, 0), emit_int(builder, -1)));
}

struct ragged emit_dense_rows(struct builder *builder, struct value *matrix)
{
    struct value *width = emit(builder, "Squeeze", emit_dim(builder, matrix, -1));
    return (struct ragged){
        emit_reshape(builder, matrix, VALUES(emit_span(builder, matrix, 0, MAX_RANK))),
        emit(builder, "Expand", width, emit_dims(builder, matrix, 0, -1))};
}

struct ragged emit_sparse_rows(struct builder *builder, struct sparse sparse)
{
    return (struct ragged){sparse.values,
                           emit_lengths_of_ids(builder, emit_column(builder, sparse.indices, 0),
                                               emit_element(builder, sparse.shape, 0))};
}

struct value *emit_column(struct builder *builder, struct value *indices, int column)
{
    return emit_gather(builder, indices, emit_scalar(builder, DTYPE_I64, column), 1);
}

struct value *emit_order(struct builder *builder, struct value *keys)
{
    return emit_node(builder, "TopK", ATTRS(ATTR_INT("largest", 0)),
                     VALUES(keys, emit_dim(builder, keys, 0)), 2)[1];
}
