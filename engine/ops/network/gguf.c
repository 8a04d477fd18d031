/* DequantizePacked, for those of GGUF's blocks whose codes stand for one weight each. */
#include "engine/ops/builder.h"
#include "engine/ops/common/axes.h"
#include "engine/ops/common/expect.h"

#include <math.h>
#include <string.h>

/* Numbers of `bits` each. A run of bytes gives up its lowest ones, and then the next. */
struct field {
    uint8_t offset, bits, run;
};

static int read_field(const uint8_t *block, struct field field, int index)
{
    if (!field.bits)
        return 0;
    int per_byte = 8 / field.bits, turn = index / field.run;
    int byte = block[field.offset + turn / per_byte * field.run + index % field.run];
    return byte >> turn % per_byte * field.bits & ((1 << field.bits) - 1);
}

static int read_fields(const uint8_t *block, struct field low, struct field high, int index)
{
    return read_field(block, low, index) | read_field(block, high, index) << low.bits;
}

static float half_at(const uint8_t *bytes)
{
    return f16_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

/* A weight is its level times `scale`, less `least`. Each function gives them for element i. */
struct affine {
    float scale, least;
};

static struct affine scaled(const uint8_t *block, int i)
{
    (void)i;
    return (struct affine){half_at(block)};
}

static struct affine shifted(const uint8_t *block, int i)
{
    (void)i;
    return (struct affine){half_at(block), -half_at(block + 2)};
}

static struct affine by_float(const uint8_t *block, int i)
{
    (void)i;
    struct affine affine = {0};
    memcpy(&affine.scale, block, sizeof affine.scale);
    return affine;
}

static struct affine by_exponent(const uint8_t *block, int i)
{
    (void)i;
    return (struct affine){ldexpf(1, block[0] - 128)};
}

static struct affine of_q2_k(const uint8_t *block, int i)
{
    return (struct affine){half_at(block + 80) * (float)(block[i / 16] & 15),
                           half_at(block + 82) * (float)(block[i / 16] >> 4)};
}

static struct affine of_q3_k(const uint8_t *block, int i)
{
    int step = read_fields(block, (struct field){96, 4, 8}, (struct field){104, 2, 4}, i / 16);
    return (struct affine){half_at(block + 108) * (float)(step - 32)};
}

/* Sixteen numbers of 6 bits: eight have a byte, whose top bits serve the other eight. */
static struct affine of_q4_k(const uint8_t *block, int i)
{
    float both[2];
    for (int side = 0; side < 2; side++) {
        int own = block[4 + 4 * side + i / 32 % 4], shared = block[12 + i / 32 % 4] >> 4 * side;
        both[side] =
            half_at(block + 2 * side) * (float)(i < 128 ? own & 63 : (shared & 15) | own >> 6 << 4);
    }
    return (struct affine){both[0], both[1]};
}

static struct affine of_q6_k(const uint8_t *block, int i)
{
    return (struct affine){half_at(block + 208) * (float)(int8_t)block[192 + i / 16]};
}

static struct affine of_iq4_xs(const uint8_t *block, int i)
{
    int step = read_fields(block, (struct field){4, 4, 1}, (struct field){2, 2, 1}, i / 32);
    return (struct affine){half_at(block) * (float)(step - 32)};
}

static const int8_t UNEVEN[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t TWICE_FP4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

#define FORMAT_NAMES                                                                             \
    "gguf:q4_0|gguf:q4_1|gguf:q5_0|gguf:q5_1|gguf:q8_0|gguf:q8_1|gguf:q2_k|gguf:q3_k|gguf:q4_k|" \
    "gguf:q5_k|gguf:q6_k|gguf:q8_k|gguf:iq4_nl|gguf:iq4_xs|gguf:mxfp4"

/* In the order of their names. A level is a signed byte: the code less `zero`, or from a table. */
static const struct format {
    int elements, size_bytes;
    struct affine (*affine)(const uint8_t *block, int i);
    struct field low, high;
    int zero;
    const int8_t *levels;
} FORMATS[] = {
    {32, 18, scaled, {2, 4, 16}, .zero = 8},
    {32, 20, shifted, {4, 4, 16}},
    {32, 22, scaled, {6, 4, 16}, {2, 1, 1}, 16},
    {32, 24, shifted, {8, 4, 16}, {4, 1, 1}},
    {32, 34, scaled, {2, 8, 1}},
    {32, 36, scaled, {4, 8, 1}},
    {256, 84, of_q2_k, {16, 2, 32}},
    {256, 110, of_q3_k, {32, 2, 32}, {0, 1, 32}, 4},
    {256, 144, of_q4_k, {16, 4, 32}},
    {256, 176, of_q4_k, {48, 4, 32}, {16, 1, 32}},
    {256, 210, of_q6_k, {0, 4, 64}, {128, 2, 32}, 32},
    {256, 292, by_float, {4, 8, 1}},
    {32, 18, scaled, {2, 4, 16}, .levels = UNEVEN},
    {256, 136, of_iq4_xs, {8, 4, 16}, .levels = UNEVEN},
    {32, 17, by_exponent, {1, 4, 16}, .levels = TWICE_FP4},
};

static bool import(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    return !attr_find(node, "format")->is_default ||
           builder_fail(builder, "the attribute 'format' is missing");
}

static bool infer(const struct call *call)
{
    const struct format *format = &FORMATS[attr_choice(call->node, "format")];
    const struct attr *dims = attr_find(call->node, "shape");
    struct shape *shape = &call->out[0]->shape;
    if (!dtype_in(call->out[0]->dtype, DTYPES_FLOAT))
        return call_fail(call, "output_dtype must be a float");
    if (!set_rank(call, shape, dims->count))
        return false;
    for (int i = 0; i < shape->rank; i++)
        shape->dims[i] = dims->ints[i];
    if (shape->rank == 0 || !shape_is_valid(shape) ||
        shape->dims[shape->rank - 1] % format->elements)
        return call_fail(call, "shape is %s, but must end in whole blocks of %d",
                         shape_string(shape), format->elements);
    return expect_shape(call, 0, "x",
                        SHAPE(shape_count(shape) / format->elements * format->size_bytes));
}

static bool run(const struct call *call)
{
    const struct format *format = &FORMATS[attr_choice(call->node, "format")];
    const uint8_t *block = call->in[0]->data;
    for (int64_t at = 0, count = tensor_count(call->out[0]); at < count;
         block += format->size_bytes) {
        if (!call_goes_on(call))
            return false;
        struct affine affine = {0};
        for (int i = 0; i < format->elements; i++) {
            affine = i % 16 ? affine : format->affine(block, i);
            int code = read_fields(block, format->low, format->high, i);
            float level = format->levels ? format->levels[code] : (int8_t)(code - format->zero);
            tensor_set(call->out[0], at++, affine.scale * level - affine.least);
        }
    }
    return true;
}

const struct op gguf_ops[] = {
    {"DequantizePacked", "T -> @output_dtype", .types = {DTYPES(U8)},
     .attributes = "output_dtype:i=1 shape:I! format:s=" FORMAT_NAMES, .import = import,
     .infer = infer, .run = run},
    {0},
};
