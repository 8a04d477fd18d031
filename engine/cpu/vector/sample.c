/* Weighted sums of pixels, for RoiAlign, GridSample and Resize. */
#include "engine/cpu/vector/vector.h"

enum { VECTORS = 4 };

INLINE void sample_channels(int vectors, const float *image, const struct samples_along *rows,
                            const struct samples_along *columns, int64_t lanes, float *output)
{
    vec sums[VECTORS] = {0};
    for (int64_t i = 0; i < rows->count; i++) {
        for (int64_t k = 0; k < columns->count; k++) {
            const float *pixel = image + rows->offsets[i] + columns->offsets[k];
            vec weight = vec_of(rows->weights[i] * columns->weights[k]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[v] = vec_fma(vec_load_n(pixel + v * LANES, lanes), weight, sums[v]);
        }
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        vec_store_n(output + v * LANES, sums[v], lanes);
}

void ROUTINE(sample)(const float *image, const struct samples_along *rows,
                     const struct samples_along *columns, int64_t channels, float *output)
{
    int64_t at = 0;
    for (; at + VECTORS * LANES <= channels; at += VECTORS * LANES)
        sample_channels(VECTORS, image + at, rows, columns, LANES, output + at);
    for (; at < channels; at += LANES)
        sample_channels(1, image + at, rows, columns, channels - at, output + at);
}

INLINE void blend(int64_t count, const float *rows, const float *weights, int64_t columns,
                  float *output)
{
    vec first = vec_of(weights[0]), second = vec_of(weights[count > 1]);
    for (int64_t i = 0; i < columns; i += LANES) {
        vec sum = vec_load_n(rows + i, columns - i) * first;
        for (int64_t row = 1; row < count; row++)
            sum = vec_fma(vec_load_n(rows + row * columns + i, columns - i),
                          row == 1 ? second : vec_of(weights[row]), sum);
        vec_store_n(output + i, sum, columns - i);
    }
}

void ROUTINE(blend)(const float *rows, const float *weights, int64_t count, int64_t columns,
                    float *output)
{
    if (count == 2)
        blend(2, rows, weights, columns, output);
    else
        blend(count, rows, weights, columns, output);
}

void ROUTINE(stretch)(const struct stretching *table, const float *x, float *y, int64_t rows)
{
    int64_t inputs = table->inputs, outputs = table->outputs, taps = table->taps;
    for (; rows > 0; rows--, x += inputs, y += outputs) {
        for (int64_t i = 0, at = 0; i < outputs; i += LANES) {
            int64_t start = table->starts[i / LANES];
            vec from = vec_load_n(x + start, inputs - start), sum = vec_of(0);
            for (int64_t tap = 0; tap < taps; tap++, at += LANES) {
                ivec places;
                memcpy(&places, table->places + at, sizeof places);
                vec term = vec_permute(from, places), weight = vec_load(table->weights + at);
                sum = tap == 0 ? term * weight
                               : vec_select(places < 0, sum, vec_fma(term, weight, sum));
            }
            vec_store_n(y + i, sum, outputs - i);
        }
    }
}
