/*
 * Winograd's three transforms, for the points 0, 1, -1 and infinity, and for a side of 4 also 2
 * and -2. Each is a transform of one line, applied down the columns and then along the rows.
 */
#include "engine/cpu/vector/vector.h"

enum { MAX_POINTS = 6 };

INLINE void weights_line(int side, const vec g[3], vec *u)
{
    vec ends = g[0] + g[2];
    u[side + 1] = g[2];
    if (side == 2) {
        u[0] = g[0];
        u[1] = (ends + g[1]) * 0.5f;
        u[2] = (ends - g[1]) * 0.5f;
        return;
    }
    vec even = vec_fma(g[2], vec_of(4), g[0]), odd = g[1] * 2;
    u[0] = g[0] * 0.25f;
    u[1] = (ends + g[1]) * (-1.0f / 6);
    u[2] = (ends - g[1]) * (-1.0f / 6);
    u[3] = (even + odd) * (1.0f / 24);
    u[4] = (even - odd) * (1.0f / 24);
}

INLINE void input_line(int side, const vec *d, vec *v)
{
    if (side == 2) {
        v[0] = d[0] - d[2];
        v[1] = d[1] + d[2];
        v[2] = d[2] - d[1];
        v[3] = d[1] - d[3];
        return;
    }
    vec even_1 = vec_fma(d[2], vec_of(-4), d[4]), odd_1 = vec_fma(d[1], vec_of(-4), d[3]);
    vec even_2 = d[4] - d[2], odd_2 = d[3] - d[1];
    v[0] = vec_fma(d[2] - d[0], vec_of(-4), even_2);
    v[1] = even_1 + odd_1;
    v[2] = even_1 - odd_1;
    v[3] = vec_fma(odd_2, vec_of(2), even_2);
    v[4] = vec_fma(odd_2, vec_of(-2), even_2);
    v[5] = vec_fma(odd_2, vec_of(-4), d[5] - d[3]);
}

INLINE void output_line(int side, const vec *m, vec *y)
{
    vec even_1 = m[1] + m[2], odd_1 = m[1] - m[2];
    if (side == 2) {
        y[0] = m[0] + even_1;
        y[1] = odd_1 - m[3];
        return;
    }
    vec even_2 = m[3] + m[4], odd_2 = m[3] - m[4];
    y[0] = m[0] + even_1 + even_2;
    y[1] = vec_fma(odd_2, vec_of(2), odd_1);
    y[2] = vec_fma(even_2, vec_of(4), even_1);
    y[3] = vec_fma(odd_2, vec_of(8), odd_1) + m[5];
}

INLINE void transform_weights(int side, struct winograd_tile tile, const float *taps)
{
    for (int64_t channel = 0; channel < tile.channels; channel += LANES) {
        vec columns[3][MAX_POINTS], line[MAX_POINTS];
        UNROLL
        for (int x = 0; x < 3; x++) {
            const float *at = taps + x * tile.pixel_stride + channel;
            weights_line(side,
                         (vec[]){vec_load(at), vec_load(at + tile.row_stride),
                                 vec_load(at + 2 * tile.row_stride)},
                         columns[x]);
        }
        for (int y = 0; y < side + 2; y++) {
            weights_line(side, (vec[]){columns[0][y], columns[1][y], columns[2][y]}, line);
            UNROLL
            for (int x = 0; x < side + 2; x++)
                vec_store(tile.points + (y * (side + 2) + x) * tile.point_stride + channel,
                          line[x]);
        }
    }
}

INLINE void transform_input(int side, struct winograd_tile tile, const float *image)
{
    const int points = side + 2;
    for (int64_t channel = 0; channel < tile.channels; channel += LANES) {
        int64_t lanes = tile.channels - channel, at = tile.offset + channel;
        vec rows[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
        for (int y = 0; y < points; y++, at += tile.row_stride) {
            uint32_t inside = tile.rows >> y & 1 ? tile.columns : 0;
            UNROLL
            for (int x = 0; x < points; x++)
                line[x] = inside >> x & 1 ? vec_load_n(image + (at + x * tile.pixel_stride), lanes)
                                          : vec_of(0);
            input_line(side, line, rows[y]);
        }
        for (int x = 0; x < points; x++) {
            UNROLL
            for (int y = 0; y < points; y++)
                line[y] = rows[y][x];
            input_line(side, line, result);
            UNROLL
            for (int y = 0; y < points; y++)
                vec_store(tile.points + (y * points + x) * tile.point_stride + channel, result[y]);
        }
    }
}

INLINE void transform_output(int side, struct winograd_tile tile, float *image,
                             struct epilogue epilogue)
{
    const int points = side + 2;
    struct clip clip = clip_of(&epilogue.activation);
    for (int64_t channel = 0; channel < tile.channels; channel += LANES) {
        int64_t lanes = tile.channels - channel;
        vec columns[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
        for (int x = 0; x < points; x++) {
            UNROLL
            for (int y = 0; y < points; y++)
                line[y] =
                    vec_load_n(tile.points + (y * points + x) * tile.point_stride + channel, lanes);
            output_line(side, line, columns[x]);
        }
        vec bias = epilogue.bias ? vec_load_n(epilogue.bias + channel, lanes) : vec_of(0);
        for (int y = 0; tile.rows >> y & 1; y++) {
            UNROLL
            for (int x = 0; x < points; x++)
                line[x] = columns[x][y];
            output_line(side, line, result);
            int64_t at = tile.offset + y * tile.row_stride + channel;
            UNROLL
            for (int x = 0; x < side; x++, at += tile.pixel_stride) {
                if (!(tile.columns >> x & 1))
                    break;
                vec sum = result[x] + bias;
                if (epilogue.addend)
                    sum += vec_load_n(epilogue.addend + at, lanes);
                vec_store_n(image + at, vec_clip(sum, vec_of(clip.low), vec_of(clip.high)), lanes);
            }
        }
    }
}

void ROUTINE(winograd_weights)(const struct winograd_tile *tile, const float *taps)
{
    if (tile->side == 2)
        transform_weights(2, *tile, taps);
    else
        transform_weights(4, *tile, taps);
}

void ROUTINE(winograd_input)(const struct winograd_tile *tile, const float *image)
{
    if (tile->side == 2)
        transform_input(2, *tile, image);
    else
        transform_input(4, *tile, image);
}

void ROUTINE(winograd_output)(const struct winograd_tile *tile, float *image,
                              const struct epilogue *epilogue)
{
    if (tile->side == 2)
        transform_output(2, *tile, image, *epilogue);
    else
        transform_output(4, *tile, image, *epilogue);
    for (int y = 0; is_more_than_clip(&epilogue->activation) && tile->rows >> y & 1; y++) {
        float *row = image + tile->offset + y * tile->row_stride;
        ROUTINE(activate)
        (&epilogue->activation, row, row, __builtin_popcount(tile->columns), tile->channels,
         tile->pixel_stride);
    }
}
