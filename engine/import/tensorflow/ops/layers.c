/* Biases, normalizations and losses. */
#include "engine/import/tensorflow/ops/phrases.h"

static struct value *per_channel(struct tf_node *node, struct value *numbers)
{
    return tf_is_channels_last(node) ? numbers
                                     : emit_per_channel(node->builder, numbers, node->in[0]);
}

static bool lower_bias(struct tf_node *node)
{
    node->out[0] = emit(node->builder, "Add", node->in[0], per_channel(node, node->in[1]));
    return true;
}

enum { X, SCALE, OFFSET, MEAN, VARIANCE };

/*
 * Keras 2 normalizes a layer as a batch of one image, with a channel for each row. That Reshape is
 * looked through, so that the rows are seen to stay apart.
 */
static struct value *emit_layer_norm(struct builder *builder, struct value *x, float epsilon)
{
    const struct node *view = value_made_by(x, "Reshape");
    struct value *rows = view ? view->inputs[0] : x;
    int rank = value_rank(rows);
    int64_t length = dim_product(&x->tensor.shape, 2, value_rank(x));
    int axis = rank - 1;
    while (axis >= 0 && !dim_same(dim_product(&rows->tensor.shape, axis, rank), length))
        axis--;
    const struct attr *attrs =
        ATTRS(ATTR_INT("axis", axis < 0 ? 2 : axis), ATTR_FLOAT("epsilon", epsilon));
    struct value *y = emit_with(builder, "LayerNormalization", attrs, axis < 0 ? x : rows);
    return emit_reshape(builder, y, VALUES(emit(builder, "Shape", x)));
}

/* By the statistics of the batch itself. */
static bool normalize_in_training(struct tf_node *node, float epsilon)
{
    struct builder *builder = node->builder;
    int rank = tf_rank(node, X);
    builder_expect_range(builder, "the rank", rank, 4, 5);
    if (builder->failed)
        return false;
    struct value *y = tf_to_first(node, emit_widened(builder, node->in[X]), rank);
    bool is_single = !builder->failed && y->tensor.shape.dims[0] == 1;
    y = is_single ? y : emit_swapped(builder, y, rank, 0, 1);
    y = is_single ? emit_layer_norm(builder, y, epsilon)
                  : emit_with(builder, "LayerNormalization",
                              ATTRS(ATTR_INT("axis", 1), ATTR_FLOAT("epsilon", epsilon)), y);
    y = tf_from_first(node, is_single ? y : emit_swapped(builder, y, rank, 0, 1), rank);
    if (!is_filled_with(node->in[SCALE], 1))
        y = emit(builder, "Mul", y, per_channel(node, node->in[SCALE]));
    if (!is_filled_with(node->in[OFFSET], 0))
        y = emit(builder, "Add", y, per_channel(node, node->in[OFFSET]));
    node->out[0] = emit_cast_like(builder, y, node->in[X]);
    return true;
}

static bool lower_batch_norm(struct tf_node *node)
{
    struct builder *builder = node->builder;
    float epsilon = tf_float(node, "epsilon", 1e-4f);
    if (tf_bool(node, "is_training", true))
        return normalize_in_training(node, epsilon);
    struct value **in = node->in;
    int rank = strlen(tf_string(node, "data_format", "NHWC")) == 5 ? 5 : 4;
    struct value *y =
        emit_with(builder, "BatchNormalization", ATTRS(ATTR_FLOAT("epsilon", epsilon)),
                  tf_to_first(node, in[X], rank), in[SCALE], in[OFFSET], in[MEAN], in[VARIANCE]);
    node->out[0] = tf_from_first(node, y, rank);
    return true;
}

/* The oldest form, which Inception's frozen graphs have. */
static bool lower_global_norm(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value **in = node->in;
    struct value *scale = tf_bool(node, "scale_after_normalization", false)
                              ? in[4]
                              : emit_filled(builder, in[3], 1, emit(builder, "Shape", in[3]));
    const struct attr *attrs = ATTRS(ATTR_FLOAT("epsilon", tf_float(node, "variance_epsilon", 0)));
    struct value *y = emit_with(builder, "BatchNormalization", attrs, tf_to_first(node, in[0], 4),
                                scale, in[3], in[1], in[2]);
    node->out[0] = tf_from_first(node, y, 4);
    return true;
}

static bool lower_response_norm(struct tf_node *node)
{
    int64_t size = 2 * clamp_i64(tf_int(node, "depth_radius", 5), -1, INT32_MAX) + 1;
    const struct attr *attrs =
        ATTRS(ATTR_INT("size", size), ATTR_FLOAT("alpha", tf_float(node, "alpha", 1) * (float)size),
              ATTR_FLOAT("beta", tf_float(node, "beta", 0.5f)),
              ATTR_FLOAT("bias", tf_float(node, "bias", 1)));
    struct value *y = emit_with(node->builder, "LRN", attrs, tf_to_first(node, node->in[0], 4));
    node->out[0] = tf_from_first(node, y, 4);
    return true;
}

/* The variant says whether a label is a class's number, and not a share for each class. */
static bool lower_cross_entropy(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct value *logs = emit(builder, "LogSoftmax", node->in[0]), *labels = node->in[1];
    if (node->op->variant)
        logs = emit_with(builder, "GatherElements", ATTRS(ATTR_INT("axis", 1)), logs,
                         emit_unsqueeze(builder, emit_indices(builder, labels), INTS(1)));
    else
        logs = emit(builder, "Mul", logs, labels);
    node->out[0] = emit(builder, "Neg",
                        emit_with(builder, "ReduceSum", ATTRS(ATTR_INT("keepdims", 0)), logs,
                                  emit_int(builder, 1)));
    return true;
}

#define STATISTICS "y batch_mean batch_variance reserve_space_1 reserve_space_2"

const struct tf_op tf_layers_ops[] = {
    {"BiasAdd", lower_bias, 2},
    {"BiasAddV1", lower_bias, 2},
    {"BatchNormWithGlobalNormalization", lower_global_norm, 5},
    {"FusedBatchNorm", lower_batch_norm, 5, .outputs = STATISTICS},
    {"FusedBatchNormV2", lower_batch_norm, 5, .outputs = STATISTICS},
    {"FusedBatchNormV3", lower_batch_norm, 5, .outputs = STATISTICS " reserve_space_3"},
    {"LRN", lower_response_norm, 1},
    {"LogSoftmax", tf_lower_plainly, 1, "LogSoftmax"},
    {"Softmax", tf_lower_plainly, 1, "Softmax"},
    {"SoftmaxCrossEntropyWithLogits", lower_cross_entropy, 2, .outputs = "loss backprop"},
    {"SparseSoftmaxCrossEntropyWithLogits", lower_cross_entropy, 2, .variant = true,
     .outputs = "loss backprop"},
    {0},
};
