#include "engine/ops/fused/dynamic.h"

#include "engine/ops/network/conv.h"
#include "engine/ops/network/matmul.h"
#include "engine/ops/table.h"

const struct op *dynamic_plain_op(const struct node *node)
{
    return op_find(node->op->name + strlen("Dynamic"));
}

bool dynamic_scales_images(const struct node *node)
{
    const struct shape *w = &node->inputs[1]->tensor.shape;
    const struct attr *pads = attr_find(node, "pads");
    for (int i = 0; pads && i < pads->count; i++)
        if (pads->ints[i] != 0)
            return true;
    return shape_span(w, 2, w->rank) > 1;
}

/* Levels pass through a buffer this long, so that the compiler can vectorize their rounding. */
enum { AT_ONCE = 256 };

/* With half a level from another tap, this still rounds to INT8_MAX. */
#define HIGHEST_LEVEL 126.99f

static float largest_magnitude(const float *x, int64_t count)
{
    int32_t most = 0, bits;
    for (int64_t i = 0; i < count; i++) {
        memcpy(&bits, x + i, sizeof bits);
        most = (bits & INT32_MAX) > most ? bits & INT32_MAX : most;
    }
    float largest;
    memcpy(&largest, &most, sizeof largest);
    return largest;
}

/* Adding this and taking it away rounds a small float half to even. */
static int level_of(float x)
{
    return (int)((x + 0x1.8p23f) - 0x1.8p23f);
}

/* The greatest sum of the levels of one sign, among four that are added in 16 bits. */
static float greatest_short_sum(const float *x, int64_t count, float inverse)
{
    float most = 0;
    for (int64_t i = 0; i + 8 <= count; i += 8) {
        for (const float *four = x + i; four < x + i + 4; four += 2) {
            float a = four[0] * inverse, b = four[1] * inverse, c = four[4] * inverse,
                  d = four[5] * inverse;
            float sum = (fabsf(a) + fabsf(b) + fabsf(c) + fabsf(d) + fabsf(a + b + c + d)) / 2;
            most = sum > most ? sum : most;
        }
    }
    return most;
}

/*
 * Neighbouring pixels are alike, so each tap makes up for the rounding of the one before. A filter
 * that sums to 0 then still does, nearly.
 */
static void round_taps(float *restrict tap, float *restrict next, int64_t channels)
{
    for (int64_t i = 0; i < channels; i++)
        next[i] += tap[i] - (float)level_of(tap[i]);
}

float dynamic_round_weights(const struct node *node, float *weights, int64_t count)
{
    float largest = largest_magnitude(weights, count);
    if (!(largest > 0x1p-100f && largest < INFINITY)) {
        memset(weights, 0, max_i64(count, 0));
        return largest < INFINITY ? 0 : NAN;
    }
    float inverse = HIGHEST_LEVEL / largest;
    if (attr_int(node, "is_short"))
        inverse *=
            HIGHEST_LEVEL / fmaxf(greatest_short_sum(weights, count, inverse), HIGHEST_LEVEL);
    for (int64_t i = 0; i < count; i++)
        weights[i] *= inverse;
    int64_t channels = node->inputs[1]->tensor.shape.dims[node_is(node, "DynamicConv")];
    for (int64_t i = 0; i + channels < count; i += channels)
        round_taps(weights + i, weights + i + channels, channels);
    for (int64_t i = 0; i < count; i += AT_ONCE) {
        int8_t some[AT_ONCE];
        int64_t n = min_i64(count - i, AT_ONCE);
        for (int64_t j = 0; j < n; j++)
            some[j] = (int8_t)level_of(weights[i + j]);
        memcpy((int8_t *)weights + i, some, n);
    }
    return 1 / inverse;
}

/* ---- The reference: the plain operator, on what the levels stand for ------------------------- */

static void round_run(const float *x, float *y, int64_t count)
{
    struct extent extent = {0};
    for (int64_t i = 0; i < count; i++) {
        int32_t bits, *side = signbit(x[i]) ? &extent.below : &extent.above;
        memcpy(&bits, x + i, sizeof bits);
        *side = (int32_t)max_i64(*side, bits & INT32_MAX);
    }
    struct scaling s = scaling_of(extent);
    for (int64_t i = 0; i < count; i++)
        y[i] = fminf(rintf(x[i] * s.inverse), UINT8_MAX - s.zero) * s.scale;
}

static bool round_input(const struct call *call, struct tensor *rounded)
{
    const struct tensor *x = call->in[0];
    int64_t count = tensor_count(x);
    int64_t run = shape_span(&x->shape, dynamic_scales_images(call->node) ? 1 : x->shape.rank - 1,
                             x->shape.rank);
    *rounded = (struct tensor){DTYPE_F32, x->shape, call_scratch(call, count, sizeof(float))};
    for (int64_t i = 0; rounded->data && i < count; i += run)
        round_run((const float *)x->data + i, (float *)rounded->data + i, run);
    return rounded->data;
}

/* Where a column's weight lies, counted in the order [tap][channel]. */
static int64_t place_of(const struct shape *w, int64_t column, int64_t index)
{
    if (w->rank == 2)
        return index * w->dims[1] + column;
    int64_t channels = w->dims[1], taps = shape_span(w, 2, w->rank);
    return (column * channels + index % channels) * taps + index / channels;
}

static bool round_weights(const struct call *call, struct tensor *rounded)
{
    const struct tensor *w = call->in[1];
    int64_t columns = w->shape.dims[w->shape.rank == 2], depth = tensor_count(w) / columns;
    float *all = call_scratch(call, depth, columns * sizeof(float));
    float *line = call_scratch(call, depth, sizeof(float));
    *rounded = (struct tensor){DTYPE_F32, w->shape, all};
    for (int64_t column = 0; all && line && column < columns; column++) {
        for (int64_t i = 0; i < depth; i++)
            line[i] = ((const float *)w->data)[place_of(&w->shape, column, i)];
        float scale = dynamic_round_weights(call->node, line, depth);
        for (int64_t i = 0; i < depth; i++)
            all[place_of(&w->shape, column, i)] = (float)((int8_t *)line)[i] * scale;
    }
    return all && line;
}

static bool infer(const struct call *call)
{
    return dynamic_plain_op(call->node)->infer(call);
}

static bool run(const struct call *call)
{
    struct tensor x, w;
    struct call plain = *call;
    plain.in = (const struct tensor *[]){&x, &w, call->in[2], call->in[3]};
    return round_input(call, &x) && round_weights(call, &w) &&
           dynamic_plain_op(call->node)->run(&plain);
}

static int batch_axis(const struct node *node, int input, int axis, int output)
{
    return dynamic_plain_op(node)->batch_axis(node, input, axis, output);
}

const struct op dynamic_ops[] = {
    {"DynamicConv", "f f f? f? -> f",
     .attributes = CONV_ATTRIBUTES "channels_last:i=1 is_short:i=0 layer:i",
     .flags = OP_INTERNAL | OP_ANY_RANK, .infer = infer, .run = run, .batch_axis = batch_axis,
     .flops = conv_flops},
    {"DynamicMatMul", "f f f? f? -> f", .attributes = "is_short:i=0 layer:i", .flags = OP_INTERNAL,
     .infer = infer, .run = run, .batch_axis = batch_axis, .flops = product_flops},
    {0},
};
