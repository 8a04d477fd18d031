/* Operators that reduce, scan, sort or search along an axis. */
#include "engine/import/tensorflow/ops/phrases.h"

#include <math.h>

static bool lower_reduction(struct tf_node *node)
{
    const struct attr *attrs = ATTRS(ATTR_INT("keepdims", tf_bool(node, "keep_dims", false)),
                                     ATTR_INT("noop_with_empty_axes", 1));
    node->out[0] = emit_with(node->builder, node->op->onto, attrs, node->in[0],
                             emit_list(node->builder, node->in[1]));
    return true;
}

static bool lower_l2_loss(struct tf_node *node)
{
    struct value *sum =
        emit_with(node->builder, "ReduceSumSquare", ATTRS(ATTR_INT("keepdims", 0)), node->in[0]);
    node->out[0] = emit_by(node->builder, "Mul", sum, 0.5);
    return true;
}

static bool lower_scan(struct tf_node *node)
{
    const struct attr *attrs = ATTRS(ATTR_INT("exclusive", tf_bool(node, "exclusive", false)),
                                     ATTR_INT("reverse", tf_bool(node, "reverse", false)));
    node->out[0] = emit_with(node->builder, node->op->onto, attrs, node->in[0], node->in[1]);
    return true;
}

static bool lower_arg(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = node->in[0];
    x = x->tensor.dtype == DTYPE_BOOL ? emit_cast(builder, x, DTYPE_U8) : x;
    const struct attr *attrs =
        ATTRS(ATTR_INT("axis", tf_number(node, 1, "axis")), ATTR_INT("keepdims", 0));
    node->out[0] = emit_cast(builder, emit_with(builder, node->op->onto, attrs, x),
                             tf_type(node, "output_type", DTYPE_I64));
    return true;
}

static bool lower_top(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *k = node->input_count > 1 ? emit_list(builder, node->in[1])
                                            : emit_int(builder, tf_int(node, "k", 0));
    struct value **top = emit_node(builder, "TopK", NULL, VALUES(node->in[0], k), 2);
    node->out[0] = top[0];
    node->out[1] = emit_cast(builder, top[1], tf_type(node, "index_type", DTYPE_I32));
    return true;
}

/* A class that does not exist, or whose score is not finite, is never among the best. */
static bool lower_in_top(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *scores = node->in[0];
    struct value *is_target =
        emit(builder, "Equal", emit_count_to(builder, emit_dim(builder, scores, 1)),
             emit_unsqueeze(builder, emit_list(builder, node->in[1]), INTS(1)));
    struct value *own =
        emit(builder, "Where", is_target, scores, emit_scalar_like(builder, scores, -INFINITY));
    own = emit(builder, "ReduceMax", own, emit_int(builder, 1));
    struct value *better = emit_cast(builder, emit(builder, "Greater", scores, own), DTYPE_I64);
    struct value *is_near =
        emit(builder, "Less", emit(builder, "ReduceSum", better, emit_int(builder, 1)),
             emit_list(builder, node->in[2]));
    struct value *is_finite = emit_by(builder, "Less", emit(builder, "Abs", own), INFINITY);
    node->out[0] =
        emit(builder, "Squeeze", emit(builder, "And", is_near, is_finite), emit_int(builder, 1));
    return true;
}

/* The best class at each step of [steps, rows, classes], less blanks, as a sparse matrix. */
static bool lower_greedy_decoder(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *x = emit_transpose(builder, node->in[0], INTS(1, 0, 2)),
                 *one = emit_int(builder, 1);
    struct value *best =
        emit_with(builder, "ArgMax", ATTRS(ATTR_INT("axis", 2), ATTR_INT("keepdims", 0)), x);
    struct value *is_within =
        emit(builder, "Less", emit_count_to(builder, emit_dim(builder, x, 1)),
             emit_unsqueeze(builder, emit_list(builder, node->in[1]), INTS(1)));
    struct value *blank = emit(builder, "Mod", emit_int(builder, tf_int(node, "blank_index", -1)),
                               emit_dim(builder, x, 2));
    struct value *is_dropped = emit(builder, "Equal", best, blank);
    if (tf_bool(node, "merge_repeated", false)) {
        struct value *before =
            emit(builder, "Pad", best, emit_ints(builder, INTS(0, 1, 0, -1)), blank);
        is_dropped = emit(builder, "Or", is_dropped, emit(builder, "Equal", best, before));
    }
    struct value *is_kept = emit(builder, "And", is_within, emit(builder, "Not", is_dropped));
    struct value *kept = emit_cast(builder, is_kept, DTYPE_I64);
    struct value *places = emit_transpose(builder, emit(builder, "NonZero", is_kept), INTS(1, 0));
    struct value *columns =
        emit_with(builder, "CumSum", ATTRS(ATTR_INT("exclusive", 1)), kept, one);
    node->out[0] = emit_concat(
        builder, 1,
        VALUES(emit_slice(builder, places, 1, emit_int(builder, 0), one),
               emit_unsqueeze(builder, emit(builder, "GatherND", columns, places), INTS(1))));
    node->out[1] = emit(builder, "GatherND", best, places);
    struct value *longest = emit(builder, "ReduceMax", emit(builder, "ReduceSum", kept, one));
    node->out[2] =
        emit_concat(builder, 0, VALUES(emit_dim(builder, x, 0), emit_list(builder, longest)));
    struct value *scores =
        emit_with(builder, "ReduceMax", ATTRS(ATTR_INT("keepdims", 0)), x, emit_int(builder, 2));
    scores = emit(builder, "Where", is_within, scores, emit_scalar_like(builder, x, 0));
    node->out[3] = emit(builder, "Neg", emit(builder, "ReduceSum", scores, one));
    return true;
}

static bool lower_search(struct tf_node *node)
{
    struct value *places =
        emit_with(node->builder, "SearchSorted", ATTRS(ATTR_STRING("side", node->op->onto)),
                  node->in[0], node->in[1]);
    node->out[0] = emit_cast(node->builder, places, tf_type(node, "out_type", DTYPE_I32));
    return true;
}

/* The bounds are FP32, and integers are compared with them as FP32 too. */
static bool lower_bucketize(struct tf_node *node)
{
    struct builder *builder = node->builder;
    const Tf__AttrList *list = tf_list(node, "boundaries");
    struct value *bounds =
        graph_add_constant(builder->graph, DTYPE_F32, &(struct shape){1, {(int64_t)list->n_f}});
    for (size_t i = 0; i < list->n_f; i++)
        tensor_set(&bounds->tensor, (int64_t)i, list->f[i]);
    enum dtype dtype = node->in[0]->tensor.dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    struct value *places =
        emit_with(builder, "SearchSorted", ATTRS(ATTR_STRING("side", "right")),
                  emit_cast(builder, bounds, dtype), emit_cast(builder, node->in[0], dtype));
    node->out[0] = emit_cast(builder, places, DTYPE_I32);
    return true;
}

static bool lower_unique(struct tf_node *node)
{
    struct builder *builder = node->builder;
    int64_t axis = 0;
    if (node->input_count > 1 && tf_constant_ints(node, 1, "axis", &axis, 1) < 0)
        return false;
    const struct attr *attrs = ATTRS(ATTR_INT("axis", axis), ATTR_INT("sorted", 0));
    struct value **found = emit_node(builder, "Unique", attrs, node->in, 1, 4);
    node->out[0] = found[0];
    for (int i = 1; i < node->output_count; i++)
        node->out[i] = emit_cast(builder, found[1 + i], tf_type(node, "out_idx", DTYPE_I32));
    return true;
}

static bool lower_where(struct tf_node *node)
{
    if (value_rank(node->in[0]) == 0)
        return builder_refuse(node->builder, "a scalar condition is not supported");
    node->out[0] =
        emit_transpose(node->builder, emit(node->builder, "NonZero", node->in[0]), INTS(1, 0));
    return true;
}

const struct tf_op tf_reductions_ops[] = {
    {"All", lower_reduction, 2, "ReduceMin"},
    {"Any", lower_reduction, 2, "ReduceMax"},
    {"EuclideanNorm", lower_reduction, 2, "ReduceL2"},
    {"Max", lower_reduction, 2, "ReduceMax"},
    {"Mean", lower_reduction, 2, "ReduceMean"},
    {"Min", lower_reduction, 2, "ReduceMin"},
    {"Prod", lower_reduction, 2, "ReduceProd"},
    {"Sum", lower_reduction, 2, "ReduceSum"},
    {"L2Loss", lower_l2_loss, 1},
    {"Cumprod", lower_scan, 2, "CumProd"},
    {"Cumsum", lower_scan, 2, "CumSum"},
    {"ArgMax", lower_arg, 2, "ArgMax"},
    {"ArgMin", lower_arg, 2, "ArgMin"},
    {"TopK", lower_top, 1, .outputs = "values indices"},
    {"TopKV2", lower_top, 2, .outputs = "values indices"},
    {"InTopKV2", lower_in_top, 3},
    {"CTCGreedyDecoder", lower_greedy_decoder, 2,
     .outputs = "decoded_indices decoded_values decoded_shape log_probability"},
    {"Bucketize", lower_bucketize, 1},
    {"LowerBound", lower_search, 2, "left"},
    {"UpperBound", lower_search, 2, "right"},
    {"Unique", lower_unique, 1, .outputs = "y idx"},
    {"UniqueV2", lower_unique, 2, .outputs = "y idx"},
    {"UniqueWithCounts", lower_unique, 1, .outputs = "y idx count"},
    {"UniqueWithCountsV2", lower_unique, 2, .outputs = "y idx count"},
    {"Where", lower_where, 1},
    {0},
};
