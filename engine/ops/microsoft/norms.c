/* Normalizations that ONNX Runtime's optimizers join with the sums before them. */
#include "engine/ops/microsoft/microsoft.h"
#include "engine/ops/network/integer.h"

enum { LAYER_NORM, RMS_NORM };

/* What a simplified normalization multiplies by. Files name this output and seldom read it. */
static struct value *emit_inverse_root(struct builder *builder, const struct node *node,
                                       struct value *x, int64_t axis)
{
    x = emit_widened(builder, x);
    struct value *power =
        emit(builder, "ReduceMean", emit(builder, "Mul", x, x), emit_axes_from(builder, x, axis));
    power = emit(builder, "Add", power, emit_scalar_like(builder, x, attr_float(node, "epsilon")));
    return emit_cast(builder, emit(builder, "Reciprocal", emit(builder, "Sqrt", power)), DTYPE_F32);
}

static bool import_simplified(struct builder *builder, struct node *node, struct value **results)
{
    results[0] =
        emit_node(builder, "RMSNormalization", attrs_of(builder, node), node->inputs, 2, 1)[0];
    if (node->outputs[1])
        results[1] = emit_inverse_root(builder, node, node->inputs[0], attr_int(node, "axis"));
    return true;
}

/* The bias is added first, so that it joins the layer which made the input. */
static bool import_skip(struct builder *builder, struct node *node, struct value **results)
{
    enum { X, SKIP, GAMMA, BETA };
    struct value **in = node->inputs, *bias = in[node->input_count - 1];
    struct value *sum = results[3] =
        emit(builder, "Add", emit_plus(builder, in[X], bias), in[SKIP]);
    if (node->op->variant == RMS_NORM) {
        results[0] =
            emit_with(builder, "RMSNormalization", attrs_of(builder, node), sum, in[GAMMA]);
        if (node->outputs[1] || node->outputs[2]) {
            results[2] = emit_inverse_root(builder, node, sum, -1);
            results[1] = emit(builder, "Expand", emit_scalar(builder, DTYPE_F32, 0),
                              emit(builder, "Shape", results[2])); /* the mean that it takes off */
        }
        return true;
    }
    int count = node->outputs[1] || node->outputs[2] ? 3 : 1;
    struct value **outputs = emit_node(builder, "LayerNormalization", attrs_of(builder, node),
                                       VALUES(sum, in[GAMMA], in[BETA]), count);
    for (int i = 0; i < count; i++)
        results[i] = outputs[i];
    return true;
}

/* ---- Embeddings ------------------------------------------------------------------------------ */

enum { IDS, SEGMENT_IDS, WORDS, PLACES, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

/* In the quantized operator, a scale and then a zero point follow for each of WORDS to BETA. */
enum { FIRST_SCALE = MASK + 1, FIRST_ZERO = FIRST_SCALE + BETA - WORDS + 1 };

static bool is_quantized(const struct node *node)
{
    return node->input_count > FIRST_ZERO;
}

/* Some rows of a table, or with no indices all of it. Only those are dequantized. */
static struct value *read_table(struct builder *builder, const struct node *node, int table,
                                struct value *indices)
{
    struct value **in = node->inputs;
    struct value *rows = indices ? emit(builder, "Gather", in[table], indices) : in[table];
    return is_quantized(node)
               ? emit(builder, "DequantizeLinear", rows, in[FIRST_SCALE + table - WORDS],
                      in[FIRST_ZERO + table - WORDS])
               : rows;
}

/* The ones in each row of the mask. With no mask, ONNX Runtime gives zeros. */
static struct value *count_tokens(struct builder *builder, const struct node *node)
{
    struct value *mask = node->inputs[MASK];
    if (!mask)
        return emit(builder, "Expand", emit_scalar(builder, DTYPE_I32, 0),
                    emit_dim(builder, node->inputs[IDS], 0));
    struct value *is_token = emit_by(builder, "Equal", mask, 1);
    return emit_with(builder, "ReduceSum", ATTRS(ATTR_INT("keepdims", 0)),
                     emit_cast(builder, is_token, DTYPE_I32), emit_int(builder, 1));
}

static bool import_embeddings(struct builder *builder, struct node *node, struct value **results)
{
    struct value **in = node->inputs;
    if (!in[SEGMENT_IDS] != !in[SEGMENTS])
        return builder_fail(builder, "it needs both segment_ids and their table, or neither");
    if (!builder_expect_rank(builder, in[IDS], "input_ids", 2))
        return false;
    struct value *places = !is_quantized(node) && in[POSITION_IDS]
                               ? in[POSITION_IDS]
                               : emit_count_to(builder, emit_dim(builder, in[IDS], 1));
    struct value *sum = emit(builder, "Add", read_table(builder, node, WORDS, in[IDS]),
                             read_table(builder, node, PLACES, places));
    if (in[SEGMENTS])
        sum = emit(builder, "Add", sum, read_table(builder, node, SEGMENTS, in[SEGMENT_IDS]));
    results[0] =
        emit_with(builder, "LayerNormalization", ATTRS(*attr_find(node, "epsilon")), sum,
                  read_table(builder, node, GAMMA, NULL), read_table(builder, node, BETA, NULL));
    results[1] = count_tokens(builder, node);
    if (!is_quantized(node))
        results[2] = sum;
    return true;
}

/* ---- Groups of channels ---------------------------------------------------------------------- */

static struct value *normalize_groups(struct builder *builder, const struct node *node,
                                      struct value *x)
{
    bool is_last = attr_int(node, "channels_last");
    struct value *y = emit_with(
        builder, "GroupNormalization",
        ATTRS(*attr_find(node, "epsilon"), ATTR_INT("num_groups", attr_int(node, "groups"))),
        emit_widened(builder, is_last ? emit_channels_first(builder, x) : x),
        emit_widened(builder, node->inputs[1]), emit_widened(builder, node->inputs[2]));
    builder_expect_range(builder, "activation", attr_int(node, "activation"), 0, 1);
    y = attr_int(node, "activation") ? emit(builder, "Swish", y) : y;
    return emit_cast_like(builder, is_last ? emit_channels_last(builder, y) : y, x);
}

static bool import_groups(struct builder *builder, struct node *node, struct value **results)
{
    results[0] = normalize_groups(builder, node, node->inputs[0]);
    return true;
}

/* The skip may be [batch, channels], for every pixel. */
static bool import_skip_groups(struct builder *builder, struct node *node, struct value **results)
{
    struct value *skip = node->inputs[3];
    if (!attr_int(node, "channels_last"))
        return builder_refuse(builder, "channels_last is 0, which is not supported; export with 1");
    if (!builder_needs_rank(builder, skip, "skip"))
        return false;
    skip = value_rank(skip) == 2 ? emit_unsqueeze(builder, skip, INTS(1, 2)) : skip;
    results[1] = emit(builder, "Add", emit_plus(builder, node->inputs[0], node->inputs[4]), skip);
    results[0] = normalize_groups(builder, node, results[1]);
    return true;
}

#define EPSILON "epsilon:f=1e-12"
#define GROUPS "epsilon:f=1e-5 groups:i! activation:i! channels_last:i=1"

const struct op norms_ops[] = {
    /* ONNX Runtime puts this one in the default domain. */
    {"SimplifiedLayerNormalization", "T U -> U f?", .types = {DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = "epsilon:f=1e-5 axis:i=-1 stash_type:i=1", .import = import_simplified},
    {DOMAIN "SkipLayerNormalization", "T T T T? T? -> T f? f? T?", .types = {DTYPES_FLOAT},
     .attributes = EPSILON, .variant = LAYER_NORM, .import = import_skip},
    {DOMAIN "SkipSimplifiedLayerNormalization", "T T T T? -> T f? f? T?", .types = {DTYPES_FLOAT},
     .attributes = EPSILON, .variant = RMS_NORM, .import = import_skip},
    {DOMAIN "EmbedLayerNormalization", "i i? T T T? T T i? i? -> T w? T?", .types = {DTYPES_FLOAT},
     .attributes = EPSILON " mask_index_type:i", .import = import_embeddings},
    {DOMAIN "QEmbedLayerNormalization", "i i? T T T? T T i? f f f? f f T T T? T T -> f w?",
     .types = {DTYPES_BYTE}, .attributes = EPSILON, .import = import_embeddings},
    {DOMAIN "GroupNorm", "T U U -> T", .types = {DTYPES_FLOAT, DTYPES_FLOAT}, .attributes = GROUPS,
     .import = import_groups},
    {DOMAIN "SkipGroupNorm", "T U U T T? -> T T?", .types = {DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = GROUPS, .import = import_skip_groups},
    {0},
};
