/* Attention and QAttention, which project their input first, and MultiHeadAttention. */
#include "engine/ops/common/expect.h"
#include "engine/ops/microsoft/microsoft.h"
#include "engine/ops/network/integer.h"
#include "engine/ops/network/quantize.h"

/* ---- Masks ----------------------------------------------------------------------------------- */

/*
 * A list gives where each row's keys end. If it is twice as long as the batch, it goes on with
 * where they start. A longer one goes on with running totals, which add nothing.
 */
static struct value *within_bounds(struct builder *builder, struct value *list,
                                   const struct attention *attention)
{
    struct value *batch = emit_dim(builder, attention->q, 0), *zero = emit_int(builder, 0);
    struct value *one = emit_int(builder, 1), *two = emit_int(builder, 2);
    double rows;
    if (value_as_scalar(batch, &rows) && list->tensor.shape.dims[0] == 3 * (int64_t)rows + 2)
        list = emit_slice(builder, list, 0, zero, batch);
    struct value *parts = emit(builder, "Div", emit_dim(builder, list, 0), batch);
    list = emit_reshape(builder, emit_cast(builder, list, DTYPE_I64),
                        VALUES(parts, batch, emit_ints(builder, INTS(1, 1, 1))));
    struct value *last = emit(builder, "Where", emit(builder, "Equal", parts, two), two, one);
    struct value *starts = emit_with(builder, "ReduceSum", ATTRS(ATTR_INT("keepdims", 0)),
                                     emit_slice(builder, list, 0, one, last), zero);
    struct value *ends = emit(builder, "Gather", list, emit_scalar(builder, DTYPE_I64, 0));
    struct value *keys = emit_count_to(builder, emit_dim(builder, attention->k, 2));
    return emit(builder, "And", emit(builder, "GreaterOrEqual", keys, starts),
                emit(builder, "Less", keys, ends));
}

static struct value *bias_of_mask(struct builder *builder, const struct node *node,
                                  struct value *mask, const struct attention *attention)
{
    int rank = value_rank(mask);
    if (!builder_needs_rank(builder, mask, "the mask") ||
        ((rank < 1 || rank > 3) &&
         !builder_refuse(builder, "a mask of rank %d is not supported; give one of rank 1 to 3",
                         rank))) {
        builder->failed = true;
        return NULL;
    }
    struct value *is_seen = rank == 1
                                ? within_bounds(builder, mask, attention)
                                : emit_unsqueeze(builder, emit_by(builder, "Greater", mask, 0),
                                                 (int64_t[]){1, 2}, 4 - rank);
    return emit(builder, "Where", is_seen, emit_scalar_like(builder, attention->q, 0),
                emit_scalar_like(builder, attention->q, attr_float(node, "mask_filter_value")));
}

/* With more new keys than queries, ONNX Runtime lets the last query see them all. */
static struct value *earlier_keys(struct builder *builder, const struct attention *attention,
                                  struct value *past, bool is_square)
{
    struct value *count = emit_dim(builder, attention->q, 2), *places = emit_places(builder, count);
    struct value *keys = emit_count_to(builder, emit_dim(builder, attention->k, 2));
    struct value *is_seen =
        emit(builder, "LessOrEqual", keys,
             emit_plus(builder, places, past ? emit_dim(builder, past, 2) : NULL));
    if (is_square)
        return is_seen;
    return emit(builder, "Or", is_seen,
                emit(builder, "Equal", places, emit(builder, "Sub", count, emit_int(builder, 1))));
}

/* ---- What the three share -------------------------------------------------------------------- */

/* All are optional. */
struct context {
    struct value *mask, *bias, *past_k, *past_v;
};

/* Leaves the past in front of the keys and values. */
static struct value *attend(struct builder *builder, const struct node *node,
                            struct attention *attention, struct context context)
{
    bool is_square =
        dim_same(attention->q->tensor.shape.dims[2], attention->k->tensor.shape.dims[2]);
    if (context.past_k) {
        attention->k = emit_concat(builder, 2, VALUES(context.past_k, attention->k));
        attention->v = emit_concat(builder, 2, VALUES(context.past_v, attention->v));
    }
    struct value *bias = context.mask ? bias_of_mask(builder, node, context.mask, attention) : NULL;
    if (attr_int(node, "unidirectional"))
        bias = emit_hiding(builder, earlier_keys(builder, attention, context.past_k, is_square),
                           bias, attention->q);
    attention->bias = context.bias ? emit_plus(builder, context.bias, bias) : bias;
    attention->scale = attr_float(node, "scale");
    return emit_attention(builder, attention);
}

/* Part of a list, or of a matrix's columns. One number for all columns, or NULL, stays as it is. */
static struct value *columns_of(struct builder *builder, struct value *all, struct value *start,
                                struct value *end)
{
    return !all || shape_is_one_number(&all->tensor.shape)
               ? all
               : emit_slice(builder, all, -1, start, end);
}

/* ---- Attention and QAttention ---------------------------------------------------------------- */

enum { INPUT, WEIGHTS, BIAS };

/* The inputs that the two number differently. Only QAttention's have scales. */
struct projection {
    struct quantized x, w;
    struct value *mask, *past, *bias;
};

static bool find_edges(struct builder *builder, const struct node *node, struct value *edges[4])
{
    const struct attr *sizes = attr_find(node, "qkv_hidden_sizes");
    if (sizes && sizes->count != 3)
        return builder_fail(builder, "qkv_hidden_sizes has %d numbers, but needs 3", sizes->count);
    edges[0] = emit_int(builder, 0);
    edges[3] = emit_dim(builder, node->inputs[WEIGHTS], 1);
    struct value *third = emit(builder, "Div", edges[3], emit_int(builder, 3));
    for (int i = 0; i < 2; i++)
        edges[i + 1] =
            emit(builder, "Add", edges[i], sizes ? emit_int(builder, sizes->ints[i]) : third);
    return true;
}

/* Three products, as in the plain model: their results are read where they lie. */
static bool lower_projected(struct builder *builder, const struct node *node, struct projection in,
                            struct value **results)
{
    static const char *const for_gpus[] = {"do_rotary", "past_present_share_buffer"};
    for (int i = 0; i < COUNT_OF(for_gpus); i++)
        if (attr_int(node, for_gpus[i]))
            return builder_refuse(builder, "%s is not supported; optimize the model for a CPU",
                                  for_gpus[i]);
    struct value *edges[4], *heads[3], *bias = emit_widened(builder, node->inputs[BIAS]);
    if (!builder_expect_rank(builder, in.x.bytes, "the input", 3) ||
        !builder_expect_rank(builder, in.w.bytes, "the weights", 2) ||
        !builder_expect_rank(builder, in.past, "past", 5) || !find_edges(builder, node, edges))
        return false;
    for (int i = 0; i < 3; i++) {
        struct quantized w = {columns_of(builder, in.w.bytes, edges[i], edges[i + 1]),
                              columns_of(builder, in.w.scale, edges[i], edges[i + 1]),
                              columns_of(builder, in.w.zero, edges[i], edges[i + 1])};
        struct value *y = w.scale ? emit_scaled_product(builder, in.x, w)
                                  : emit(builder, "MatMul", in.x.bytes, w.bytes);
        y = emit_plus(builder, y, columns_of(builder, bias, edges[i], edges[i + 1]));
        heads[i] = emit_heads(builder, y, attr_int(node, "num_heads"));
    }
    struct attention attention = {heads[0], heads[1], heads[2]};
    struct context context = {in.mask, emit_widened(builder, in.bias)};
    if (in.past) {
        struct value *past = emit_widened(builder, in.past);
        context.past_k = emit(builder, "Gather", past, emit_scalar(builder, DTYPE_I64, 0));
        context.past_v = emit(builder, "Gather", past, emit_scalar(builder, DTYPE_I64, 1));
    }
    struct value *like = node->inputs[in.w.scale ? BIAS : INPUT];
    results[0] = emit_cast_like(builder, attend(builder, node, &attention, context), like);
    if (node->outputs[1])
        results[1] =
            emit_cast_like(builder,
                           emit_concat(builder, 0,
                                       VALUES(emit_unsqueeze(builder, attention.k, INTS(0)),
                                              emit_unsqueeze(builder, attention.v, INTS(0)))),
                           like);
    return true;
}

static bool import_attention(struct builder *builder, struct node *node, struct value **results)
{
    enum { MASK = BIAS + 1, PAST, ATTENTION_BIAS };
    struct value **in = node->inputs;
    return lower_projected(builder, node,
                           (struct projection){{emit_widened(builder, in[INPUT])},
                                               {emit_widened(builder, in[WEIGHTS])},
                                               in[MASK],
                                               in[PAST],
                                               in[ATTENTION_BIAS]},
                           results);
}

static bool import_quantized(struct builder *builder, struct node *node, struct value **results)
{
    enum { X_SCALE = BIAS + 1, W_SCALE, MASK, X_ZERO, W_ZERO, PAST };
    struct value **in = node->inputs;
    return lower_projected(builder, node,
                           (struct projection){{in[INPUT], in[X_SCALE], in[X_ZERO]},
                                               {in[WEIGHTS], in[W_SCALE], in[W_ZERO]},
                                               in[MASK],
                                               in[PAST]},
                           results);
}

/* ---- MultiHeadAttention ---------------------------------------------------------------------- */

enum {
    QUERY,
    KEY,
    VALUE,
    QKV_BIAS,
    KEY_MASK,
    SCORE_BIAS,
    PAST_KEY,
    PAST_VALUE,
    PAST_LENGTH,
    BEAMS
};

/* One of those that are packed as [batch, length, heads, parts, size], as it would be alone. */
static struct value *unpacked(struct builder *builder, struct value *packed, int part)
{
    struct value *x = emit_gather(builder, packed, emit_scalar(builder, DTYPE_I64, part), 3);
    return emit_reshape(builder, x,
                        VALUES(emit_dims(builder, x, 0, 2), emit_span(builder, x, 2, 4)));
}

static bool find_operands(struct builder *builder, const struct node *node, struct value **operands)
{
    static const char *const names[] = {"query", "key", "value"};
    struct value **in = node->inputs;
    if (!in[KEY] && in[VALUE])
        return builder_fail(builder, "it has a value but no key");
    int packed = !in[KEY] ? QUERY : !in[VALUE] ? KEY : VALUE + 1;
    for (int i = QUERY; i <= VALUE; i++) {
        if (i >= packed && !builder_expect_rank(builder, in[packed], names[packed], 5))
            return false;
        struct value *x = i >= packed ? unpacked(builder, in[packed], i - packed) : in[i];
        if ((i != QUERY && !builder_needs_rank(builder, x, names[i])) ||
            ((i == QUERY || value_rank(x) != 4) && !builder_expect_rank(builder, x, names[i], 3)))
            return false;
        operands[i] = emit_widened(builder, x);
    }
    return true;
}

/* Keys and values that come as heads were kept from an earlier run, and have their bias. */
static bool import_multi_head(struct builder *builder, struct node *node, struct value **results)
{
    struct value **in = node->inputs, *heads[3], *bias = emit_widened(builder, in[QKV_BIAS]);
    if (in[PAST_LENGTH] || in[BEAMS])
        return builder_refuse(builder, "past_sequence_length and cache_indirection are not "
                                       "supported; export without a shared cache");
    if (!in[PAST_KEY] != !in[PAST_VALUE])
        return builder_fail(builder, "it needs both past_key and past_value, or neither");
    if (!find_operands(builder, node, heads))
        return false;
    struct value *width = emit_dim(builder, heads[QUERY], 2);
    struct value *edges[] = {emit_int(builder, 0), width, emit(builder, "Add", width, width),
                             emit_int(builder, INT64_MAX)};
    for (int i = QUERY; i <= VALUE; i++)
        if (value_rank(heads[i]) != 4)
            heads[i] = emit_heads(
                builder,
                emit_plus(builder, heads[i], columns_of(builder, bias, edges[i], edges[i + 1])),
                attr_int(node, "num_heads"));
    struct attention attention = {heads[QUERY], heads[KEY], heads[VALUE]};
    struct context context = {in[KEY_MASK], emit_widened(builder, in[SCORE_BIAS]),
                              emit_widened(builder, in[PAST_KEY]),
                              emit_widened(builder, in[PAST_VALUE])};
    results[0] = attend(builder, node, &attention, context);
    results[1] = attention.k;
    results[2] = attention.v;
    results[3] = attention.scores;
    for (int i = 0; i < node->output_count; i++)
        results[i] = emit_cast_like(builder, results[i], in[QUERY]);
    return true;
}

#define ATTRIBUTES "num_heads:i! scale:f mask_filter_value:f=-10000 unidirectional:i=0"
#define FOR_GPUS " do_rotary:i=0 past_present_share_buffer:i=0"

const struct op multi_head_ops[] = {
    {DOMAIN "Attention", "T T T? i? T? T? w? -> T T?", .types = {DTYPES_FLOAT},
     .attributes = ATTRIBUTES " qkv_hidden_sizes:I" FOR_GPUS " rotary_embedding_dim:i",
     .import = import_attention},
    {DOMAIN "QAttention", "T U V V V i? T? U? V? -> V V?",
     .types = {DTYPES_BYTE, DTYPES_BYTE, DTYPES_FLOAT}, .attributes = ATTRIBUTES FOR_GPUS,
     .import = import_quantized},
    {DOMAIN "MultiHeadAttention", "T T? T? T? i? T? T? T? w? w? -> T T? T? T?",
     .types = {DTYPES_FLOAT}, .attributes = ATTRIBUTES, .import = import_multi_head},
    {0},
};
