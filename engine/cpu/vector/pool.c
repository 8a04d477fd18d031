#include "engine/cpu/parallel.h"
#include "engine/cpu/taps.h"
#include "engine/cpu/vector/vector.h"

enum { VECTORS = 4 };

/* The taps of one output pixel that fall on the input. */
struct span {
    int64_t at, count, step;
};

INLINE void pool_channels(bool is_max, int vectors, const struct window_row *row, struct span span,
                          int64_t channel, float scale, float *output)
{
    int64_t lanes = vectors > 1 ? LANES : row->channels - channel;
    vec results[VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        results[v] = vec_of(is_max ? -INFINITY : 0);
    for (int64_t i = 0; i < row->input_count; i++) {
#pragma GCC unroll 3
        for (int64_t k = 0; k < span.count; k++) {
            const float *input = row->inputs[i] + span.at + k * span.step + channel;
            UNROLL
            for (int v = 0; v < vectors; v++) {
                vec x = vec_load_n(input + v * LANES, lanes);
                results[v] = is_max ? vec_keep_nan(x, vec_max(x, results[v])) : results[v] + x;
            }
        }
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        vec_store_n(output + channel + v * LANES, is_max ? results[v] : results[v] * scale, lanes);
}

/* Pixels whose windows have the same number of taps. */
INLINE void pool_pixels(bool is_max, const struct window_row *shared, int64_t x, int64_t end,
                        struct tap_range taps)
{
    const struct window_row row = *shared;
    const struct window_axis *axis = row.axis;
    struct span span = {taps.first_input * row.input_stride, taps.count,
                        axis->dilation * row.input_stride};
    float scale = 1;
    if (!is_max)
        scale /=
            fmaxf((float)row.counted_rows * (float)counted_taps(axis, x, row.counts_padding), 1);
    for (int64_t step = axis->stride * row.input_stride; x < end; x++, span.at += step) {
        float *output = row.output + x * row.output_stride;
        int64_t channel = 0;
        for (; channel + VECTORS * LANES <= row.channels; channel += VECTORS * LANES)
            pool_channels(is_max, VECTORS, &row, span, channel, scale, output);
        for (; channel < row.channels; channel += LANES)
            pool_channels(is_max, 1, &row, span, channel, scale, output);
    }
}

INLINE void pool_row(bool is_max, const struct window_row *row)
{
    const struct window_axis *axis = row->axis;
    int64_t spare = axis->input + axis->pad_before - (axis->kernel - 1) * axis->dilation - 1;
    int64_t inside_end = min_i64(spare / axis->stride + 1, axis->output);
    for (int64_t x = 0, end; x < axis->output && !parallel_is_cancelled(); x = end) {
        struct tap_range taps = taps_between(axis, x, 0, axis->input);
        bool is_small = taps.count == axis->kernel && taps.count <= 3;
        end = is_small ? inside_end : x + 1;
        if (taps.count == 2)
            pool_pixels(is_max, row, x, end, (struct tap_range){0, 2, taps.first_input});
        else if (taps.count == 3)
            pool_pixels(is_max, row, x, end, (struct tap_range){0, 3, taps.first_input});
        else
            pool_pixels(is_max, row, x, end, taps);
    }
}

void ROUTINE(max_pool)(const struct window_row *rows, int count)
{
    for (int i = 0; i < count; i++)
        pool_row(true, &rows[i]);
}

void ROUTINE(average_pool)(const struct window_row *rows, int count)
{
    for (int i = 0; i < count; i++)
        pool_row(false, &rows[i]);
}
