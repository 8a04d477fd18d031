/* The parts of transformers that ONNX names, lowered to plainer operators. */
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"
#include "engine/ops/network/heads.h"

#include <math.h>
#include <string.h>

static struct value *split_heads(struct builder *builder, const struct node *node, struct value *x,
                                 const char *attribute)
{
    return emit_split_heads(builder, x, attr_int(node, attribute), attribute);
}

/* Whether heads are packed into the last of three axes, or have the second of four. */
static bool read_packing(struct builder *builder, const struct value *x, const char *name,
                         bool *packed)
{
    *packed = value_rank(x) == 3;
    return builder_needs_rank(builder, x, name) &&
           (*packed || builder_expect_rank(builder, x, name, 4));
}

/* ---- Attention ------------------------------------------------------------------------------- */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_LENGTHS };

/* With fewer heads in `right`, the heads of `left` that share one are stacked as more rows. */
static struct value *multiply_heads(struct builder *builder, struct value *left,
                                    struct value *right)
{
    if (value_rank(left) == 4 && value_rank(right) == 4 &&
        dim_same(left->tensor.shape.dims[1], right->tensor.shape.dims[1]))
        return emit(builder, "MatMul", left, right);
    struct value *groups = emit_dim(builder, right, 1);
    struct value *rows =
        emit(builder, "Mul", emit(builder, "Div", emit_dim(builder, left, 1), groups),
             emit_dim(builder, left, 2));
    struct value *stacked =
        emit_reshape(builder, left,
                     VALUES(emit_dim(builder, left, 0), groups, rows, emit_dim(builder, left, 3)));
    return emit_reshape(builder, emit(builder, "MatMul", stacked, right),
                        VALUES(emit_dims(builder, left, 0, 3), emit_dim(builder, right, 3)));
}

static struct value *scale_of(struct builder *builder, const struct node *node, struct value *query)
{
    if (attr_find(node, "scale"))
        return emit_scalar_like(builder, query, attr_float(node, "scale"));
    return emit_usual_scale(builder, query);
}

/* Keys beyond the end of the mask are hidden, but opset 23 broadcasts a mask of one column. */
static struct value *bias_of_mask(struct builder *builder, const struct node *node,
                                  struct value *query, struct value *key)
{
    struct value *mask = node->inputs[MASK];
    struct value *bias = mask->tensor.dtype == DTYPE_BOOL ? emit_hiding(builder, mask, NULL, query)
                                                          : emit_cast_like(builder, mask, query);
    int rank = value_rank(mask);
    if (rank == 0)
        return emit_unsqueeze(builder, bias, INTS(0));
    if (rank > 0 && value_rank(key) == 4 &&
        dim_same(mask->tensor.shape.dims[rank - 1], key->tensor.shape.dims[2]))
        return bias;
    struct value *none = emit_int(builder, 0), *columns = emit_dim(builder, mask, -1);
    struct value *missing =
        emit(builder, "Max", emit(builder, "Sub", emit_dim(builder, key, 2), columns), none);
    if (node->opset < 24)
        missing = emit(builder, "Where", emit(builder, "Equal", columns, emit_int(builder, 1)),
                       none, missing);
    return emit(builder, "Pad", bias, emit_concat(builder, 0, VALUES(none, missing)),
                emit_scalar_like(builder, query, -INFINITY), emit_int(builder, -1));
}

static struct value *key_lengths_of(struct builder *builder, const struct node *node)
{
    return emit_unsqueeze(builder, node->inputs[KEY_LENGTHS], INTS(1, 2, 3));
}

/*
 * A column of each query's own place among the keys, plus `shift`. The queries come after the past,
 * or are the last of a static cache's real keys.
 */
static struct value *places_of(struct builder *builder, const struct node *node,
                               struct value *query, int64_t shift)
{
    struct value *count = emit_dim(builder, query, 2), *first = emit_int(builder, shift);
    if (node->inputs[PAST_KEY])
        first = emit(builder, "Add", first, emit_dim(builder, node->inputs[PAST_KEY], 2));
    else if (node->inputs[KEY_LENGTHS])
        first =
            emit(builder, "Add", key_lengths_of(builder, node), emit(builder, "Sub", first, count));
    return emit(builder, "Add", emit_unsqueeze(builder, emit_count_to(builder, count), INTS(1)),
                first);
}

/* Either may be NULL. */
static struct value *join(struct builder *builder, const char *op, struct value *a, struct value *b)
{
    return a && b ? emit(builder, op, a, b) : a ? a : b;
}

/* How many keys to one side a query sees, or -1 for all. */
static int64_t window_size(struct builder *builder, const struct node *node, const char *name)
{
    builder_expect_range(builder, name, attr_int(node, name), -1, INT64_MAX);
    return min_i64(attr_int(node, name), MAX_ELEMENTS);
}

/* All the masks as one term, which is what fuse_attention looks for; or NULL. */
static struct value *bias_of(struct builder *builder, const struct node *node, struct value *query,
                             struct value *key)
{
    int64_t left = window_size(builder, node, "left_window_size");
    int64_t right = window_size(builder, node, "right_window_size");
    right = attr_int(node, "is_causal") ? 0 : right;
    struct value *keys = emit_count_to(builder, emit_dim(builder, key, 2)), *seen = NULL;
    if (right >= 0)
        seen = emit(builder, "LessOrEqual", keys, places_of(builder, node, query, right));
    if (left >= 0)
        seen = join(builder, "And", seen,
                    emit(builder, "GreaterOrEqual", keys, places_of(builder, node, query, -left)));
    if (node->inputs[KEY_LENGTHS])
        seen =
            join(builder, "And", seen, emit(builder, "Less", keys, key_lengths_of(builder, node)));
    return join(builder, "Add", node->inputs[MASK] ? bias_of_mask(builder, node, query, key) : NULL,
                seen ? emit_hiding(builder, seen, NULL, query) : NULL);
}

/*
 * Which queries see no key at all, in four axes; or NULL if each is sure to see the first. This is
 * read from the bias, so that a NaN which comes from the data is not hidden.
 */
static struct value *blind_rows(struct builder *builder, const struct node *node,
                                struct value *bias)
{
    if (!node->inputs[MASK] && !node->inputs[KEY_LENGTHS] && attr_int(node, "left_window_size") < 0)
        return NULL;
    struct value *most = emit(builder, "ReduceMax", bias, emit_int(builder, -1));
    struct value *blind = emit_by(builder, "Equal", most, -INFINITY);
    return value_rank(blind) == 4
               ? blind
               : emit(builder, "Expand", blind, emit_ints(builder, INTS(1, 1, 1, 1)));
}

static struct value *zero_where(struct builder *builder, struct value *blind, struct value *x)
{
    return blind ? emit(builder, "Where", blind, emit_scalar_like(builder, x, 0), x) : x;
}

/* The rows are zeroed after the Transpose, which a fused node can then absorb. */
static struct value *pack_heads(struct builder *builder, struct value *y, struct value *blind)
{
    y = zero_where(builder, blind ? emit_transpose(builder, blind, INTS(0, 2, 1, 3)) : NULL,
                   emit_transpose(builder, y, INTS(0, 2, 1, 3)));
    return emit_reshape(builder, y,
                        VALUES(emit_dims(builder, y, 0, 2), emit_span(builder, y, 2, 4)));
}

/* Fills in Q, K and V as [batch, heads, length, size], the past included. */
static bool gather_heads(struct builder *builder, const struct node *node, struct value **heads)
{
    static const char *const names[] = {"Q", "K", "V"};
    struct value **in = node->inputs;
    if (!in[PAST_KEY] != !in[PAST_VALUE])
        return builder_fail(builder, "it needs both past_key and past_value, or neither");
    for (int i = QUERY; i <= VALUE; i++) {
        bool packed;
        if (!read_packing(builder, in[i], names[i], &packed))
            return false;
        heads[i] = in[i];
        if (packed) {
            heads[i] =
                split_heads(builder, node, in[i], i == QUERY ? "q_num_heads" : "kv_num_heads");
            heads[i] = emit_transpose(builder, heads[i], INTS(0, 2, 1, 3));
        }
        if (i != QUERY && in[PAST_KEY])
            heads[i] = emit_concat(builder, 2, VALUES(in[PAST_KEY + i - KEY], heads[i]));
    }
    return !builder->failed;
}

/* Softmax works in FP32 at least, which serves any softmax_precision. */
static bool import_attention(struct builder *builder, struct node *node, struct value **results)
{
    struct value *heads[3], *stages[4], *like = node->inputs[QUERY];
    int64_t stage = attr_int(node, "qk_matmul_output_mode");
    if (!gather_heads(builder, node, heads) ||
        !expect_range(builder->error, "qk_matmul_output_mode", stage, 0, 3) ||
        !builder_expect_rank(builder, node->inputs[KEY_LENGTHS], "nonpad_kv_seqlen", 1))
        return false;

    struct value *query = emit_widened(builder, heads[QUERY]);
    struct value *key =
        emit_transpose(builder, emit_widened(builder, heads[KEY]), INTS(0, 1, 3, 2));
    stages[0] =
        multiply_heads(builder, emit(builder, "Mul", query, scale_of(builder, node, query)), key);
    stages[1] = emit_capped(builder, stages[0], attr_float(node, "softcap"));
    struct value *bias = bias_of(builder, node, query, heads[KEY]);
    struct value *blind = bias ? blind_rows(builder, node, bias) : NULL;
    stages[2] = join(builder, "Add", stages[1], bias);
    struct value *weights = emit(builder, "Softmax", stages[2]);
    stages[3] = zero_where(builder, blind, weights);

    struct value *y =
        multiply_heads(builder, weights, emit_cast_like(builder, heads[VALUE], query));
    y = value_rank(like) == 3 ? pack_heads(builder, y, blind) : zero_where(builder, blind, y);
    results[0] = emit_cast_like(builder, y, like);
    results[1] = heads[KEY];
    results[2] = heads[VALUE];
    results[3] = emit_cast_like(builder, stages[stage], like);
    return true;
}

/* ---- RotaryEmbedding ------------------------------------------------------------------------- */

/* The cosines or sines of each token, shaped to broadcast over the heads. */
static struct value *angles_of(struct builder *builder, const struct node *node, int input,
                               int head_axis)
{
    struct value *table = node->inputs[input], *positions = node->inputs[3];
    if (positions)
        table = emit(builder, "Gather", table, positions);
    return emit_unsqueeze(builder, emit_widened(builder, table), INTS(head_axis));
}

static struct value *rotate(struct builder *builder, const struct node *node, struct value *x,
                            int head_axis)
{
    /* The last axis is cut into [2, pairs], or into [pairs, 2] if the pairs are neighbours. */
    int side = attr_int(node, "interleaved") ? 4 : 3;
    struct value *two = emit_int(builder, 2), *pairs = emit_dim(builder, node->inputs[1], -1);
    struct value *cut = emit_reshape(
        builder, x,
        VALUES(emit_dims(builder, x, 0, 3), side == 4 ? pairs : two, side == 4 ? two : pairs));
    struct value *parts[2], *rotated[2];
    for (int i = 0; i < 2; i++)
        parts[i] = emit_gather(builder, cut, emit_scalar(builder, DTYPE_I64, i), side);
    struct value *cosines = angles_of(builder, node, 1, head_axis);
    struct value *sines = angles_of(builder, node, 2, head_axis);
    for (int i = 0; i < 2; i++) {
        struct value *sum =
            emit(builder, i ? "Add" : "Sub", emit(builder, "Mul", parts[i], cosines),
                 emit(builder, "Mul", parts[1 - i], sines));
        rotated[i] = emit_unsqueeze(builder, sum, INTS(side));
    }
    return emit_reshape(builder, emit_concat(builder, side, rotated, 2),
                        VALUES(emit(builder, "Shape", x)));
}

static bool import_rotary_embedding(struct builder *builder, struct node *node,
                                    struct value **results)
{
    struct value **in = node->inputs;
    int64_t turned = attr_int(node, "rotary_embedding_dim");
    bool packed;
    if (!read_packing(builder, in[0], "X", &packed) ||
        !expect_range(builder->error, "rotary_embedding_dim", turned, 0, INT32_MAX) ||
        !builder_expect_rank(builder, in[1], "cos_cache", in[3] ? 2 : 3) ||
        !builder_expect_rank(builder, in[2], "sin_cache", in[3] ? 2 : 3) ||
        !builder_expect_rank(builder, in[3], "position_ids", 2))
        return false;

    struct value *x = emit_widened(builder, in[0]), *y;
    x = packed ? split_heads(builder, node, x, "num_heads") : x;
    if (turned == 0) {
        y = rotate(builder, node, x, packed ? 2 : 1);
    } else {
        struct value *edge = emit_int(builder, turned);
        y = rotate(builder, node, emit_slice(builder, x, 3, emit_int(builder, 0), edge),
                   packed ? 2 : 1);
        y = emit_concat(builder, 3,
                        VALUES(y, emit_slice(builder, x, 3, edge, emit_dim(builder, x, 3))));
    }
    y = emit_reshape(builder, y, VALUES(emit(builder, "Shape", in[0])));
    results[0] = emit_cast_like(builder, y, in[0]);
    return true;
}

/* ---- CausalConvWithState --------------------------------------------------------------------- */

/* A Conv needs a whole window, which an input that may be empty gets from a pad of one. */
static struct value *convolve_causally(struct builder *builder, const struct node *node,
                                       struct value *padded)
{
    struct value *x = node->inputs[0], *w = node->inputs[1];
    bool may_be_empty = value_rank(x) != 3 || x->tensor.shape.dims[2] <= 0;
    int64_t dilation = attr_int(node, "dilation");
    const struct attr *attrs =
        ATTRS(ATTR_INT("group", w->tensor.shape.dims[0]), ATTR_INTS("dilations", &dilation, 1),
              ATTR_INTS("pads", ((int64_t[]){0, may_be_empty}), 2));
    struct value *y = emit_with(builder, "Conv", attrs, emit_widened(builder, padded),
                                emit_widened(builder, w), emit_widened(builder, node->inputs[2]));
    return may_be_empty ? emit_slice(builder, y, 2, emit_int(builder, 0), emit_dim(builder, x, 2))
                        : y;
}

static bool import_causal_conv(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0], *w = node->inputs[1], *past = node->inputs[3], *padded;
    if (!builder_expect_rank(builder, x, "the input", 3) ||
        !builder_expect_rank(builder, w, "the weight", 3))
        return false;
    if (!shape_is_constant(&w->tensor.shape))
        return builder_refuse(builder, "the weight's shape must be fixed; export it as a constant");

    int64_t dilation = attr_int(node, "dilation");
    if (!expect_range(builder->error, "dilation", dilation, 1, INT32_MAX) ||
        !expect_range(builder->error, "the kernel's size", w->tensor.shape.dims[2], 1, INT32_MAX))
        return false;
    int64_t kept = (w->tensor.shape.dims[2] - 1) * dilation;
    if (past) {
        past = emit_reshape(builder, past,
                            VALUES(emit_dims(builder, x, 0, 2), emit_int(builder, kept)));
        padded = emit_concat(builder, 2, VALUES(past, x));
    } else {
        padded = emit(builder, "Pad", x, emit_ints(builder, INTS(0, 0, kept, 0, 0, 0)));
    }
    struct value *y = convolve_causally(builder, node, padded);
    if (strcmp(attr_string(node, "activation"), "none") != 0)
        y = emit(builder, "Swish", y);
    results[0] = emit_cast_like(builder, y, x);
    results[1] = emit_slice(builder, padded, 2, emit_int(builder, kept ? -kept : INT64_MAX),
                            emit_int(builder, INT64_MAX));
    return true;
}

const struct op attention_ops[] = {
    {"Attention", "T T U a? T? U? l? -> T T? U? T?", .types = {DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = "is_causal:i=0 scale:f softcap:f=0 q_num_heads:i kv_num_heads:i "
                   "qk_matmul_output_mode:i=0 softmax_precision:i left_window_size:i=-1 "
                   "right_window_size:i=-1",
     .import = import_attention},
    {"RotaryEmbedding", "T T T l? -> T", .types = {DTYPES_FLOAT},
     .attributes = "interleaved:i=0 num_heads:i rotary_embedding_dim:i=0",
     .import = import_rotary_embedding},
    {"CausalConvWithState", "T T T? T? -> T T?", .types = {DTYPES_FLOAT},
     .attributes = "activation:s=none|silu|swish dilation:i=1", .import = import_causal_conv},
    {0},
};
