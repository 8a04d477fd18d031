/* The parts of transformers that ONNX names. All but LinearAttention are lowered. */
#include "engine/ops/doubles.h"
#include "engine/ops/expect.h"
#include "engine/ops/lowering.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* [batch, length, heads * size] to [batch, length, heads, size] */
static struct value *split_heads(struct builder *builder, const struct node *node, struct value *x,
                                 const char *attribute)
{
    int64_t heads = attr_int(node, attribute);
    builder_expect_range(builder, attribute, heads, 1, INT32_MAX);
    struct value *count = emit_int(builder, heads);
    return emit_reshape(builder, x,
                        VALUES(emit_dims(builder, x, 0, 2), count,
                               emit(builder, "Div", emit_dim(builder, x, 2), count)));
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
    struct value *size = emit(builder, "Squeeze", emit_dim(builder, query, 3));
    return emit(builder, "Reciprocal", emit(builder, "Sqrt", emit_cast_like(builder, size, query)));
}

static struct value *bias_where(struct builder *builder, struct value *allowed,
                                struct value *scores, double otherwise)
{
    return emit(builder, "Where", allowed, emit_scalar_like(builder, scores, 0),
                emit_scalar_like(builder, scores, otherwise));
}

/* A finite bias, as in ONNX Runtime, lets a row that is all padding give an average and not NaN. */
static struct value *bias_of_mask(struct builder *builder, struct value *mask, struct value *scores)
{
    struct value *bias = mask->tensor.dtype == DTYPE_BOOL
                             ? bias_where(builder, mask, scores, -FLT_MAX)
                             : emit_cast_like(builder, mask, scores);
    int rank = value_rank(mask);
    if (rank == 0 || (rank > 0 && value_rank(scores) == 4 &&
                      dim_same(mask->tensor.shape.dims[rank - 1], scores->tensor.shape.dims[3])))
        return bias;
    struct value *none = emit_int(builder, 0);
    struct value *missing =
        emit(builder, "Sub", emit_dim(builder, scores, 3), emit_dim(builder, mask, -1));
    return emit(builder, "Pad", bias,
                emit_concat(builder, 0, VALUES(none, emit(builder, "Max", missing, none))),
                emit_scalar_like(builder, scores, -INFINITY), emit_int(builder, -1));
}

static struct value *apply_masks(struct builder *builder, const struct node *node,
                                 struct value *scores)
{
    struct value **in = node->inputs, *masked = scores, *keys = NULL;
    if (in[MASK])
        masked = emit(builder, "Add", masked, bias_of_mask(builder, in[MASK], scores));
    if (attr_int(node, "is_causal") || in[KEY_LENGTHS])
        keys = emit_count_to(builder, emit_dim(builder, scores, 3));
    if (attr_int(node, "is_causal")) {
        struct value *last = emit_count_to(builder, emit_dim(builder, scores, 2));
        if (in[PAST_KEY])
            last = emit(builder, "Add", last, emit_dim(builder, in[PAST_KEY], 2));
        struct value *seen =
            emit(builder, "LessOrEqual", keys, emit_unsqueeze(builder, last, INTS(1)));
        masked = emit(builder, "Add", masked, bias_where(builder, seen, scores, -INFINITY));
    }
    if (in[KEY_LENGTHS]) {
        struct value *real =
            emit(builder, "Less", keys, emit_unsqueeze(builder, in[KEY_LENGTHS], INTS(1, 2, 3)));
        masked = emit(builder, "Add", masked, bias_where(builder, real, scores, -FLT_MAX));
    }
    return masked;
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
    stages[0] = stages[1] =
        multiply_heads(builder, emit(builder, "Mul", query, scale_of(builder, node, query)), key);
    if (attr_float(node, "softcap") > 0) {
        struct value *cap = emit_scalar_like(builder, query, attr_float(node, "softcap"));
        stages[1] =
            emit(builder, "Mul", emit(builder, "Tanh", emit(builder, "Div", stages[0], cap)), cap);
    }
    stages[2] = apply_masks(builder, node, stages[1]);
    stages[3] = emit(builder, "Softmax", stages[2]);

    struct value *y =
        multiply_heads(builder, stages[3], emit_cast_like(builder, heads[VALUE], query));
    if (value_rank(like) == 3) {
        y = emit_transpose(builder, y, INTS(0, 2, 1, 3));
        y = emit_reshape(builder, y,
                         VALUES(emit_dims(builder, y, 0, 2), emit_span(builder, y, 2, 4)));
    }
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
        parts[i] = emit_with(builder, "Gather", ATTRS(ATTR_INT("axis", side)), cut,
                             emit_scalar(builder, DTYPE_I64, i));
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

static bool import_causal_conv(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0], *w = node->inputs[1], *past = node->inputs[3], *padded;
    if (!builder_expect_rank(builder, x, "the input", 3) ||
        !builder_expect_rank(builder, w, "the weight", 3))
        return false;
    if (!shape_is_constant(&w->tensor.shape))
        return builder_refuse(builder, "the weight's shape must be fixed; export it as a constant");

    int64_t channels = w->tensor.shape.dims[0], kept = w->tensor.shape.dims[2] - 1;
    if (past) {
        past = emit_reshape(builder, past,
                            VALUES(emit_dims(builder, x, 0, 2), emit_int(builder, kept)));
        padded = emit_concat(builder, 2, VALUES(past, x));
    } else {
        padded = emit(builder, "Pad", x, emit_ints(builder, INTS(0, 0, kept, 0, 0, 0)));
    }
    struct value *y = emit_with(builder, "Conv", ATTRS(ATTR_INT("group", channels)),
                                emit_widened(builder, padded), emit_widened(builder, w),
                                emit_widened(builder, node->inputs[2]));
    if (strcmp(attr_string(node, "activation"), "none") != 0)
        y = emit(builder, "Swish", y);
    results[0] = emit_cast_like(builder, y, x);
    results[1] = emit_slice(builder, padded, 2, emit_int(builder, kept ? -kept : INT64_MAX),
                            emit_int(builder, INT64_MAX));
    return true;
}

/* ---- LinearAttention ------------------------------------------------------------------------- */

enum { PAST_STATE = 3, DECAY, BETA };
enum update_rule { GATED_DELTA, GATED, DELTA, LINEAR };

struct linear_attention {
    int64_t batch, length, query_heads, heads, key_size, value_size;
    bool gated, delta;
    double *state; /* of one head: [value_size, key_size] */
    double *key, *vector, *output;
};

static bool linear_attention_of(const struct call *call, struct linear_attention *job)
{
    enum update_rule rule = attr_choice(call->node, "update_rule");
    *job = (struct linear_attention){.query_heads = attr_int(call->node, "q_num_heads"),
                                     .heads = attr_int(call->node, "kv_num_heads"),
                                     .gated = rule == GATED_DELTA || rule == GATED,
                                     .delta = rule == GATED_DELTA || rule == DELTA};
    if (!expect_range(call->error, "kv_num_heads", job->heads, 1, INT32_MAX) ||
        !expect_range(call->error, "q_num_heads", job->query_heads, 1, INT32_MAX) ||
        !expect_rank(call, KEY, "the key", 3, 3) || !expect_rank(call, VALUE, "the value", 3, 3))
        return false;
    if ((job->gated && !call->in[DECAY]) || (job->delta && !call->in[BETA]))
        return call_fail(call, "its update_rule needs the input %s",
                         job->gated && !call->in[DECAY] ? "decay" : "beta");
    int64_t divided[] = {job->query_heads, input_dim(call, KEY, 2), input_dim(call, VALUE, 2)};
    for (int i = 0; i < COUNT_OF(divided); i++)
        if (dim_is_constant(divided[i]) && divided[i] % job->heads != 0)
            return call_fail(call, "%" PRId64 " does not divide among %" PRId64 " heads",
                             divided[i], job->heads);
    job->batch = input_dim(call, KEY, 0);
    job->length = input_dim(call, KEY, 1);
    job->key_size = dim_div(divided[1], job->heads);
    job->value_size = dim_div(divided[2], job->heads);
    return true;
}

/* An input of [batch, length, width], where the width is one of two. */
static bool expect_tokens(const struct call *call, const struct linear_attention *job, int input,
                          const char *name, int64_t width, int64_t other_width)
{
    if (call->in[input] && call->in[input]->shape.rank == 3 &&
        !dim_differ(input_dim(call, input, 2), other_width))
        width = other_width;
    return expect_shape(call, input, name, SHAPE(job->batch, job->length, width));
}

static bool infer_linear_attention(const struct call *call)
{
    struct linear_attention job;
    if (!linear_attention_of(call, &job))
        return false;
    if (job.key_size > INT32_MAX || job.value_size > INT32_MAX)
        return error_fail(call->error, ERROR_LIMIT, "its heads are too large");
    call->out[0]->shape = *SHAPE(job.batch, job.length, dim_mul(job.query_heads, job.value_size));
    call->out[1]->shape = *SHAPE(job.batch, job.heads, job.key_size, job.value_size);
    call->out[1]->dtype = call->in[call->in[PAST_STATE] ? PAST_STATE : QUERY]->dtype;
    return expect_shape(call, QUERY, "the query",
                        SHAPE(job.batch, job.length, dim_mul(job.query_heads, job.key_size))) &&
           expect_shape(call, VALUE, "the value", SHAPE(job.batch, job.length, DIM_UNKNOWN)) &&
           expect_shape(call, PAST_STATE, "past_state", &call->out[1]->shape) &&
           expect_tokens(call, &job, DECAY, "decay", input_dim(call, KEY, 2), job.heads) &&
           expect_tokens(call, &job, BETA, "beta", job.heads, 1);
}

/* Takes one token into the state. `slot` counts through batch, length and heads. */
static void absorb(const struct call *call, const struct linear_attention *job, int64_t slot)
{
    int64_t size = job->key_size;
    double *decay = job->vector, rate = 1;
    doubles_read(call->in[KEY], slot * size, 1, size, job->key);
    if (job->gated) {
        bool by_head = input_dim(call, DECAY, 2) == job->heads;
        doubles_read(call->in[DECAY], by_head ? slot : slot * size, !by_head, size, decay);
    }
    for (int64_t k = 0; k < size; k++)
        decay[k] = job->gated ? exp(decay[k]) : 1;
    if (job->delta)
        rate = tensor_get(call->in[BETA], input_dim(call, BETA, 2) == 1 ? slot / job->heads : slot);

    for (int64_t v = 0; v < job->value_size; v++) {
        double *row = job->state + v * size;
        double update = tensor_get(call->in[VALUE], slot * job->value_size + v);
        for (int64_t k = 0; k < size; k++)
            row[k] *= decay[k];
        if (job->delta)
            update = rate * (update - doubles_dot(row, job->key, size));
        for (int64_t k = 0; k < size; k++)
            row[k] += update * job->key[k];
    }
}

static void answer_queries(const struct call *call, const struct linear_attention *job,
                           int64_t slot)
{
    int64_t size = job->key_size, sharing = job->query_heads / job->heads;
    double scale = attr_float(call->node, "scale");
    scale = scale != 0 ? scale : 1 / sqrt((double)size);
    for (int64_t query = slot * sharing; query < (slot + 1) * sharing; query++) {
        doubles_read(call->in[QUERY], query * size, 1, size, job->vector);
        for (int64_t v = 0; v < job->value_size; v++)
            job->output[v] = scale * doubles_dot(job->state + v * size, job->vector, size);
        doubles_write(call->out[0], query * job->value_size, 1, job->value_size, job->output);
    }
}

static bool run_linear_attention(const struct call *call)
{
    struct linear_attention job;
    if (!linear_attention_of(call, &job))
        return false;
    int64_t keys = job.key_size, values = job.value_size;
    if (!(job.state = doubles_scratch(call, keys * values)) ||
        !(job.key = doubles_scratch(call, keys)) || !(job.vector = doubles_scratch(call, keys)) ||
        !(job.output = doubles_scratch(call, values)))
        return false;
    for (int64_t i = 0; i < job.batch * job.heads; i++) {
        memset(job.state, 0, keys * values * sizeof(double));
        for (int64_t v = 0; v < values && call->in[PAST_STATE]; v++)
            doubles_read(call->in[PAST_STATE], i * keys * values + v, values, keys,
                         job.state + v * keys);
        for (int64_t t = 0; t < job.length; t++) {
            int64_t slot = (i / job.heads * job.length + t) * job.heads + i % job.heads;
            if (!call_in_time(call))
                return false;
            absorb(call, &job, slot);
            answer_queries(call, &job, slot);
        }
        for (int64_t v = 0; v < values && call->out[1]; v++)
            doubles_write(call->out[1], i * keys * values + v, values, keys, job.state + v * keys);
    }
    return true;
}

const struct op attention_ops[] = {
    {"Attention", "T T U a? T? U? l? -> T T? U? T?", .types = {DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = "is_causal:i=0 scale:f softcap:f=0 q_num_heads:i kv_num_heads:i "
                   "qk_matmul_output_mode:i=0 softmax_precision:i",
     .import = import_attention},
    {"RotaryEmbedding", "T T T l? -> T", .types = {DTYPES_FLOAT},
     .attributes = "interleaved:i=0 num_heads:i rotary_embedding_dim:i=0",
     .import = import_rotary_embedding},
    {"CausalConvWithState", "T T T? T? -> T T?", .types = {DTYPES_FLOAT},
     .attributes = "activation:s=none|silu|swish", .import = import_causal_conv},
    {"LinearAttention", "T T T U? T? T? -> T a?", .types = {DTYPES_FLOAT, DTYPES_FLOAT},
     .attributes = "update_rule:s=gated_delta|gated|delta|linear q_num_heads:i! kv_num_heads:i! "
                   "scale:f=0 chunk_size:i=64",
     .flags = OP_ANY_RANK, .infer = infer_linear_attention, .run = run_linear_attention,
     .batch_axis = batch_in_every_input},
    {0},
};
