/* What comes before and between products of bytes and of BF16. */
#include "engine/cpu/taps.h"
#include "engine/cpu/vector/levels.h"

/* ---- Bytes as numbers ------------------------------------------------------------------------ */

static void quantize(const float *x, uint8_t *y, int64_t count, float scale, struct levels levels)
{
    struct rounding rounding = rounding_of(levels, &(struct activation){ACTIVATION_NONE});
    STORE_ROUNDED(y, count, rounding, vec_load_n(x + i, n) / scale);
}

static void dequantize(const uint8_t *x, float *y, int64_t count, float scale, struct levels levels)
{
    EACH_VECTOR(count, vec_store_n(y + i, load_level(x + i, levels, n) * scale, n));
}

static void widen_range(const float *x, int64_t count, float *least, float *greatest)
{
    vec low[2] = {vec_of(*least)}, high[2] = {vec_of(*greatest)};
    for (int64_t i = 0; i < count; i += 2 * LANES) {
        UNROLL
        for (int v = 0; v < 2; v++) {
            int64_t at = min_i64(i + v * LANES, count - 1);
            vec values = vec_load_n(x + at, count - at);
            low[v] = vec_min(values, low[v]);
            high[v] = vec_max(values, high[v]);
        }
    }
    *least = -vec_largest(-vec_min(low[0], low[1]));
    *greatest = vec_largest(vec_max(high[0], high[1]));
}

static void add_bytes(const struct byte_sum *sum, const uint8_t *a, const uint8_t *b, uint8_t *y,
                      int64_t count)
{
    struct byte_sum s = *sum;
    struct rounding rounding = rounding_of(s.y, &s.clip);
    STORE_ROUNDED(y, count, rounding,
                  vec_fma(load_level(a + i, s.a, n), vec_of(s.a_scale),
                          load_level(b + i, s.b, n) * s.b_scale));
}

/* A whole vector of bytes or, if there are fewer, a byte to a lane. */
INLINE void max_channels(bool is_whole, const struct byte_pool_row *row, struct tap_range span,
                         int64_t channel, uint8_t *y)
{
    int64_t channels = row->channels, step = row->axis->dilation * channels;
    uint8_t flip = (uint8_t)row->flip;
    byte_vec most = {0};
    for (int64_t i = 0; i < row->input_count; i++) {
        int64_t at =
            (row->inputs[i].pixel * row->axis->input + span.first_input) * channels + channel;
        for (int64_t k = 0; k < span.count; k++, at += step) {
            byte_vec x =
                (byte_vec)(is_whole ? ivec_load(row->image + at)
                                    : ivec_load_bytes(row->image + at, channels - channel));
            most ^= (most ^ x ^ flip) & (byte_vec)((x ^ flip) > most);
        }
    }
    if (is_whole)
        ivec_store(y + channel, (ivec)(most ^ flip));
    else
        ivec_store_bytes(y + channel, (ivec)(most ^ flip), channels - channel);
}

static void max_bytes(const struct byte_pool_row *row)
{
    for (int64_t x = 0; x < row->axis->output; x++) {
        struct tap_range span = taps_between(row->axis, x, 0, row->axis->input);
        uint8_t *y = row->output + x * row->channels;
        int64_t channel = 0;
        for (; channel + 4 * LANES <= row->channels; channel += 4 * LANES)
            max_channels(true, row, span, channel, y);
        for (; channel < row->channels; channel += LANES)
            max_channels(false, row, span, channel, y);
    }
}

/* ---- The operands of a product --------------------------------------------------------------- */

static void flip_bytes(const void *from, void *to, int64_t count)
{
    const uint8_t *x = from;
    uint8_t *y = to;
    EACH_VECTOR(count, ivec_store_bytes(y + i, ivec_load_bytes(x + i, n) ^ 0x80, n));
}

INLINE short_vec positive_part(short_vec x)
{
    return x & ~(x >> 15);
}

static bool may_overflow(const void *weights, const void *more)
{
    ivec first = ivec_load(weights), second = more ? ivec_load(more) : (ivec){0};
    short_vec bytes[] = {even_bytes(first), odd_bytes(first), even_bytes(second),
                         odd_bytes(second)};
    short_vec positive = {0}, negative = {0};
    UNROLL
    for (int i = 0; i < 4; i++) {
        positive += positive_part(bytes[i]);
        negative += positive_part(-bytes[i]);
    }
    short_vec excess = positive_part(positive - 128) | positive_part(negative - 128);
    return vec_largest(vec_of_ints((ivec)excess)) > 0;
}

/* ---- Scales that are found at run time ------------------------------------------------------- */

/* The greatest bits are those of the highest float if signed, and of the lowest if unsigned. */
INLINE struct extent extent_of(const float *x, int64_t count)
{
    ivec above[2] = {0}, below[2] = {(ivec){0} + INT32_MIN, (ivec){0} + INT32_MIN};
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        UNROLL
        for (int v = 0; v < 2; v++) {
            ivec bits = ivec_load(x + i + v * LANES);
            above[v] = ivec_max(above[v], bits);
            below[v] = ivec_max_unsigned(below[v], bits);
        }
    }
    for (; i < count; i += LANES) {
        ivec bits = (ivec)vec_load_n(x + i, count - i);
        above[0] = ivec_max(above[0], bits);
        below[0] = ivec_max_unsigned(below[0], bits);
    }
    return (struct extent){ivec_largest(ivec_max(above[0], above[1])),
                           ivec_largest(ivec_max(below[0], below[1])) & INT32_MAX};
}

static struct extent find_extent(const float *x, int64_t count)
{
    return extent_of(x, count);
}

static void round_floats(const float *x, uint8_t *y, int64_t count, struct scaling scaling)
{
    struct rounding rounding = {{0, (int)scaling.zero}, 0, UINT8_MAX};
    STORE_ROUNDED(y, count, rounding, vec_load_n(x + i, n) * scaling.inverse);
}

/* Some rows at a time, so that none waits for its own scale, and all are still in L1. */
static void round_rows(const float *x, const int64_t *offsets, int64_t rows, int64_t columns,
                       uint8_t *y, struct scaling *scalings)
{
    int64_t at_once = max_i64(2048 / columns, 1);
    for (int64_t first = 0; first < rows; first += at_once) {
        int64_t end = min_i64(first + at_once, rows);
        for (int64_t row = first; row < end; row++)
            scalings[row] = scaling_of(extent_of(x + offsets[row], columns));
        for (int64_t row = first; row < end; row++)
            round_floats(x + offsets[row], y + row * columns, columns, scalings[row]);
    }
}

const struct narrow_routines SIMD_NAME(narrow_routines) = {
    .byte_dots = &SIMD_NAME(byte_dots),
    .bf16_dots = &SIMD_NAME(bf16_dots),
    .may_overflow = may_overflow,
    .quantize = quantize,
    .dequantize = dequantize,
    .widen_range = widen_range,
    .find_extent = find_extent,
    .round_floats = round_floats,
    .round_rows = round_rows,
    .add_bytes = add_bytes,
    .max_bytes = max_bytes,
    .flip_bytes = flip_bytes,
};
