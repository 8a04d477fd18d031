/* Operators that read a shape or give another, and those that make a tensor of one. */
#include "engine/import/tensorflow/ops/phrases.h"

/* ---- Reading --------------------------------------------------------------------------------- */

static bool lower_shape(struct tf_node *node)
{
    for (int i = 0; i < node->input_count && i < node->output_count; i++)
        node->out[i] = emit_cast(node->builder, emit(node->builder, node->op->onto, node->in[i]),
                                 tf_type(node, "out_type", DTYPE_I32));
    return true;
}

static bool lower_rank(struct tf_node *node)
{
    struct builder *builder = node->builder;
    node->out[0] =
        emit_cast(builder, emit(builder, "Size", emit(builder, "Shape", node->in[0])), DTYPE_I32);
    return true;
}

/* Two shapes, broadcast. The shorter gets ones in front. */
static bool lower_broadcast_args(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *length = emit(builder, "Max", emit(builder, "Shape", node->in[0]),
                                emit(builder, "Shape", node->in[1]));
    struct value *shapes[2];
    for (int i = 0; i < 2; i++) {
        struct value *missing = emit(builder, "Sub", length, emit(builder, "Shape", node->in[i]));
        shapes[i] = emit_concat(builder, 0,
                                VALUES(emit_filled(builder, node->in[i], 1, missing), node->in[i]));
    }
    node->out[0] =
        emit(builder, "Where", emit_by(builder, "Equal", shapes[0], 1), shapes[1], shapes[0]);
    return true;
}

/* tf.tensordot finds its free axes so, in older files. */
static bool lower_list_difference(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0];
    struct value *pairs = emit(builder, "Equal", emit_unsqueeze(builder, x, INTS(1)), node->in[1]);
    struct value *is_in = emit_with(builder, "ReduceMax", ATTRS(ATTR_INT("keepdims", 0)), pairs,
                                    emit_int(builder, 1));
    struct value *places =
        emit_list(builder, emit(builder, "NonZero", emit(builder, "Not", is_in)));
    node->out[0] = emit_gather(builder, x, places, 0);
    node->out[1] = emit_cast(builder, places, tf_type(node, "out_idx", DTYPE_I32));
    return true;
}

static bool lower_unravel(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *dims = node->in[1];
    struct value *strides =
        emit_with(builder, "CumProd", ATTRS(ATTR_INT("exclusive", 1), ATTR_INT("reverse", 1)), dims,
                  emit_scalar(builder, DTYPE_I64, 0));
    if (tf_rank(node, 0) > 0) {
        strides = emit_unsqueeze(builder, strides, INTS(1));
        dims = emit_unsqueeze(builder, dims, INTS(1));
    }
    struct value *places = emit_cast_like(builder, emit_indices(builder, node->in[0]), dims);
    struct value *total = emit_with(builder, "ReduceProd", ATTRS(ATTR_INT("keepdims", 0)), dims);
    places = emit_required(builder, places, emit(builder, "Less", places, total),
                           "indices must lie within the shape");
    node->out[0] = emit(builder, "Mod", emit(builder, "Div", places, strides), dims);
    return true;
}

/* ---- Views ----------------------------------------------------------------------------------- */

/* tf.tensordot joins the leading axes for a MatMul, and parts them again. Ours takes them all. */
static struct value *product_in_shape(struct builder *builder, const struct value *flat,
                                      const struct shape *shape)
{
    const struct node *product = value_made_by(flat, "MatMul");
    const struct node *join = product ? value_made_by(product->inputs[0], "Reshape") : NULL;
    if (!join || value_rank(flat) != 2 || value_rank(product->inputs[1]) != 2 || shape->rank < 2)
        return NULL;
    const int64_t *matrix = product->inputs[1]->tensor.shape.dims;
    struct shape operand = *shape;
    operand.dims[shape->rank - 1] = matrix[0];
    bool fits = dim_same(shape->dims[shape->rank - 1], matrix[1]) &&
                shape_same(&join->inputs[0]->tensor.shape, &operand);
    return fits ? emit(builder, "MatMul", join->inputs[0], product->inputs[1]) : NULL;
}

/* One that does nothing, or undoes another, would only stand between a layer and what follows. */
static bool lower_reshape(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0];
    struct value *y = emit_reshape(builder, x, VALUES(emit_list(builder, node->in[1])));
    const struct shape *shape = &y->tensor.shape;
    const struct node *earlier = value_made_by(x, "Reshape");
    if (shape_same(&x->tensor.shape, shape))
        node->out[0] = x;
    else if (earlier && shape_same(&earlier->inputs[0]->tensor.shape, shape))
        node->out[0] = earlier->inputs[0];
    else
        node->out[0] = product_in_shape(builder, x, shape) ?: y;
    return true;
}

static bool lower_expand_dims(struct tf_node *node)
{
    node->out[0] =
        emit(node->builder, "Unsqueeze", node->in[0], emit_list(node->builder, node->in[1]));
    return true;
}

static bool lower_squeeze(struct tf_node *node)
{
    const Tf__AttrList *axes = tf_list(node, "squeeze_dims");
    node->out[0] = emit(node->builder, "Squeeze", node->in[0],
                        axes->n_i ? emit_ints(node->builder, axes->i, (int)axes->n_i) : NULL);
    return true;
}

static bool lower_transpose(struct tf_node *node)
{
    int64_t perm[MAX_RANK];
    int rank = tf_constant_ints(node, 1, "permutation", perm, MAX_RANK);
    for (int i = 0; i < rank; i++)
        perm[i] += perm[i] < 0 ? rank : 0;
    node->out[0] = rank > 0 ? emit_reordered(node->builder, node->in[0], perm, rank) : node->in[0];
    return true;
}

/* ---- Making ---------------------------------------------------------------------------------- */

static bool lower_broadcast(struct tf_node *node)
{
    node->out[0] =
        emit(node->builder, "Expand", node->in[0], emit_list(node->builder, node->in[1]));
    return true;
}

/* Where only axes of size 1 repeat, as in tf.repeat, it is an Expand, whose kernel is faster. */
static bool lower_tile(struct tf_node *node)
{
    struct builder *builder = node->builder;
    const struct shape *shape = &node->in[0]->tensor.shape;
    struct value *times = emit_list(builder, node->in[1]);
    bool expands = shape->rank > 0 && known_dim(emit(builder, "Size", times)) == shape->rank;
    for (int i = 0; expands && i < shape->rank; i++)
        expands = shape->dims[i] == 1 || known_dim(emit_element(builder, times, i)) == 1;
    node->out[0] = emit(builder, expands ? "Expand" : "Tile", node->in[0], times);
    return true;
}

static bool lower_fill(struct tf_node *node)
{
    node->out[0] =
        emit(node->builder, "Expand", node->in[1], emit_list(node->builder, node->in[0]));
    return true;
}

static bool lower_filled_like(struct tf_node *node)
{
    node->out[0] = emit_filled(node->builder, node->in[0], node->op->variant,
                               emit(node->builder, "Shape", node->in[0]));
    return true;
}

static bool lower_linear_space(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *start = node->in[0], *count = emit_list(builder, node->in[2]);
    struct value *gaps = emit_by(builder, "Max", emit_by(builder, "Sub", count, 1), 1);
    struct value *step = emit(builder, "Div", emit(builder, "Sub", node->in[1], start),
                              emit_cast_like(builder, gaps, start));
    struct value *steps = emit_cast_like(builder, emit_count_to(builder, count), start);
    node->out[0] = emit(builder, "Add", start, emit(builder, "Mul", steps, step));
    return true;
}

/* A negative index gives a row of the value for "off". */
static bool lower_one_hot(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *depth = emit_cast(builder, node->in[1], DTYPE_I64);
    struct value *indices = emit_cast(builder, node->in[0], DTYPE_I64);
    indices = emit(builder, "Where", emit_by(builder, "Less", indices, 0), depth, indices);
    struct value *values = emit_concat(builder, 0,
                                       VALUES(emit_unsqueeze(builder, node->in[3], INTS(0)),
                                              emit_unsqueeze(builder, node->in[2], INTS(0))));
    node->out[0] = emit_with(builder, "OneHot", ATTRS(ATTR_INT("axis", tf_int(node, "axis", -1))),
                             indices, depth, values);
    return true;
}

/* The variant says whether the numbers are normal. */
static bool lower_random(struct tf_node *node)
{
    struct builder *builder = node->builder;
    enum dtype dtype = tf_type(node, "dtype", DTYPE_F32);
    const struct attr *attrs = ATTRS(ATTR_INT("dtype", dtype == DTYPE_F64 ? dtype : DTYPE_F32),
                                     ATTR_INT("normal", node->op->variant));
    struct value *drawn = emit_with(builder, "Draw", attrs, emit_list(builder, node->in[0]));
    node->out[0] = emit_cast(builder, drawn, dtype);
    return true;
}

static bool lower_random_integers(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *low = node->in[1];
    struct value *span = emit(builder, "Sub", emit_cast(builder, node->in[2], DTYPE_F64),
                              emit_cast(builder, low, DTYPE_F64));
    span = emit_required(builder, span, emit_by(builder, "Greater", span, 0),
                         "the widths of random ranges must be above 0");
    struct value *drawn =
        emit_with(builder, "Draw", ATTRS(ATTR_INT("dtype", DTYPE_F64), ATTR_INT("normal", 0)),
                  emit_list(builder, node->in[0]));
    node->out[0] =
        emit(builder, "Add", low, emit_cast_like(builder, emit(builder, "Mul", drawn, span), low));
    return true;
}

static bool lower_multinomial(struct tf_node *node)
{
    const struct attr *attrs = ATTRS(ATTR_INT("sample_size", tf_number(node, 1, "num_samples")),
                                     ATTR_INT("dtype", tf_type(node, "output_dtype", DTYPE_I64)));
    node->out[0] = emit_with(node->builder, "Multinomial", attrs, node->in[0]);
    return true;
}

const struct tf_op tf_shapes_ops[] = {
    {"BroadcastArgs", lower_broadcast_args, 2},
    {"ListDiff", lower_list_difference, 2, .outputs = "out idx"},
    {"UnravelIndex", lower_unravel, 2},
    {"Rank", lower_rank, 1},
    {"Shape", lower_shape, 1, "Shape"},
    {"ShapeN", lower_shape, 1, "Shape", .outputs = "output*N"},
    {"Size", lower_shape, 1, "Size"},
    {"ExpandDims", lower_expand_dims, 2},
    {"Reshape", lower_reshape, 2},
    {"Squeeze", lower_squeeze, 1},
    {"Transpose", lower_transpose, 2},
    {"BroadcastTo", lower_broadcast, 2},
    {"Fill", lower_fill, 2},
    {"LinSpace", lower_linear_space, 3},
    {"OneHot", lower_one_hot, 4},
    {"OnesLike", lower_filled_like, 1, .variant = 1},
    {"RandomStandardNormal", lower_random, 1, .variant = true},
    {"RandomUniform", lower_random, 1},
    {"RandomUniformInt", lower_random_integers, 3},
    {"Multinomial", lower_multinomial, 2},
    {"Range", tf_lower_plainly, 3, "Range"},
    {"Tile", lower_tile, 2},
    {"ZerosLike", lower_filled_like, 1},
    {0},
};
