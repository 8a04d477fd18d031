/*
 * Winograd's three transforms, for the points 0, 1, -1 and infinity, and for a side of 4 also 2
 * and -2. The strided form has 0, 1 and infinity, and then the two odd pixels as they are.
 * Each is a transform of one line, applied down the columns and then along the rows.
 */
#include "engine/cpu/vector/vector.h"

enum { MAX_POINTS = 6 };

/* Far above the activations of a network, and below the numbers that stand for missing data. */
#define LARGEST_POINT 1e8f

INLINE void weights_line(enum winograd_form form, const vec g[3], vec *u)
{
    vec ends = g[0] + g[2];
    if (form == WINOGRAD_STRIDED) {
        memcpy(u, (vec[]){g[0], ends, g[2], g[1]}, 4 * sizeof *u);
        return;
    }
    u[winograd_sizes(form).weights - 1] = g[2];
    if (form == WINOGRAD_2) {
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

INLINE void taps_line(enum winograd_form form, const vec *u, vec g[3])
{
    g[0] = form == WINOGRAD_4 ? u[0] * 4 : u[0];
    g[1] = form == WINOGRAD_4 ? (u[2] - u[1]) * 3 : form == WINOGRAD_2 ? u[1] - u[2] : u[3];
    g[2] = form == WINOGRAD_4 ? u[5] : form == WINOGRAD_2 ? u[3] : u[2];
}

INLINE void input_line(enum winograd_form form, const vec *d, vec *v)
{
    if (form == WINOGRAD_STRIDED) {
        v[0] = d[0] - d[2];
        v[1] = d[2];
        v[2] = d[4] - d[2];
        v[3] = d[1];
        v[4] = d[3];
        return;
    }
    if (form == WINOGRAD_2) {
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

INLINE void output_line(enum winograd_form form, bool is_direct, const vec *m, vec *y)
{
    if (is_direct) {
        memcpy(y, m, winograd_sizes(form).side * sizeof *y);
        return;
    }
    if (form == WINOGRAD_STRIDED) {
        y[0] = m[0] + m[1] + m[3];
        y[1] = m[2] + m[1] + m[4];
        return;
    }
    vec even_1 = m[1] + m[2], odd_1 = m[1] - m[2];
    if (form == WINOGRAD_2) {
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

INLINE void transform_weights(enum winograd_form form, struct winograd_tile tile, const float *taps)
{
    const int points = winograd_sizes(form).weights;
    for (int64_t channel = 0; channel < tile.channels; channel += LANES) {
        vec columns[3][MAX_POINTS], line[MAX_POINTS];
        UNROLL
        for (int x = 0; x < 3; x++) {
            const float *at = taps + x * tile.pixel_stride + channel;
            weights_line(form,
                         (vec[]){vec_load(at), vec_load(at + tile.row_stride),
                                 vec_load(at + 2 * tile.row_stride)},
                         columns[x]);
        }
        for (int y = 0; y < points; y++) {
            weights_line(form, (vec[]){columns[0][y], columns[1][y], columns[2][y]}, line);
            UNROLL
            for (int x = 0; x < points; x++)
                vec_store(tile.points + (y * points + x) * tile.point_stride + channel, line[x]);
        }
    }
}

/* Row 1 and column 1 of the points have every pixel that reaches more than one result. */
INLINE vec add_squares(enum winograd_form form, int x, const vec *column, vec sum)
{
    const int last = winograd_sizes(form).points - 1;
    if (x == 1)
        sum = vec_fma(column[0], column[0], vec_fma(column[last], column[last], sum));
    if (x == 1 && form == WINOGRAD_STRIDED)
        sum = vec_fma(column[2], column[2], vec_fma(column[3], column[3], sum));
    return vec_fma(column[1], column[1], sum);
}

INLINE bool transform_input(enum winograd_form form, struct winograd_tile tile, const float *image)
{
    const int points = winograd_sizes(form).points;
    vec squares = vec_of(0);
    for (int64_t channel = 0; channel < tile.channels; channel += LANES) {
        int64_t lanes = tile.channels - channel, at = tile.offset + channel;
        vec rows[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
        for (int y = 0; y < points; y++, at += tile.row_stride) {
            uint32_t inside = tile.rows >> y & 1 ? tile.columns : 0;
            UNROLL
            for (int x = 0; x < points; x++)
                line[x] = inside >> x & 1 ? vec_load_n(image + (at + x * tile.pixel_stride), lanes)
                                          : vec_of(0);
            input_line(form, line, rows[y]);
        }
        for (int x = 0; x < points; x++) {
            UNROLL
            for (int y = 0; y < points; y++)
                line[y] = rows[y][x];
            input_line(form, line, result);
            UNROLL
            for (int y = 0; y < points; y++)
                vec_store(tile.points + (y * points + x) * tile.point_stride + channel, result[y]);
            squares = add_squares(form, x, result, squares);
        }
    }
    return vec_sum(squares) < LARGEST_POINT * LARGEST_POINT;
}

/* The weights are only kept transformed, so they are turned back. */
static void recover_taps(enum winograd_form form, const float *u, int64_t point_stride,
                         vec taps[3][3])
{
    const int points = winograd_sizes(form).weights;
    vec columns[3][MAX_POINTS] = {0}, line[MAX_POINTS] = {0}, row[3];
    for (int y = 0; y < points; y++) {
        for (int x = 0; x < points; x++)
            line[x] = vec_load(u + (y * points + x) * point_stride);
        taps_line(form, line, row);
        for (int x = 0; x < 3; x++)
            columns[x][y] = row[x];
    }
    for (int x = 0; x < 3; x++)
        taps_line(form, columns[x], taps[x]);
}

/* `taps` is [column][row]. */
static void add_channel(const struct winograd_tile *tile, const float *image, int64_t channel,
                        vec taps[3][3], vec sums[MAX_POINTS][MAX_POINTS])
{
    struct winograd_sizes sizes = winograd_sizes(tile->form);
    for (int y = 0; y < sizes.points; y++) {
        for (int x = 0; tile->rows >> y & 1 && x < sizes.points; x++) {
            if (!(tile->columns >> x & 1))
                continue;
            vec pixel = vec_of(
                image[tile->offset + y * tile->row_stride + x * tile->pixel_stride + channel]);
            for (int i = y % sizes.stride; i < 3 && i <= y; i += sizes.stride) {
                for (int j = x % sizes.stride; j < 3 && j <= x; j += sizes.stride) {
                    vec *sum = &sums[(y - i) / sizes.stride][(x - j) / sizes.stride];
                    *sum = vec_fma(pixel, taps[j][i], *sum);
                }
            }
        }
    }
}

INLINE void transform_output(enum winograd_form form, bool is_direct, struct winograd_tile tile,
                             float *image, struct epilogue epilogue)
{
    const int points = winograd_sizes(form).points, side = winograd_sizes(form).side;
    struct clip clip = clip_of(&epilogue.activation);
    for (int64_t channel = 0; channel < tile.channels; channel += LANES) {
        int64_t lanes = tile.channels - channel;
        vec columns[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
        for (int x = 0; x < points; x++) {
            UNROLL
            for (int y = 0; y < points; y++)
                line[y] =
                    vec_load_n(tile.points + (y * points + x) * tile.point_stride + channel, lanes);
            output_line(form, is_direct, line, columns[x]);
        }
        vec bias = epilogue.bias ? vec_load_n(epilogue.bias + channel, lanes) : vec_of(0);
        for (int y = 0; tile.rows >> y & 1; y++) {
            UNROLL
            for (int x = 0; x < points; x++)
                line[x] = columns[x][y];
            output_line(form, is_direct, line, result);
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

/* Calls a function with the form as a constant. */
#define WITH_FORM(function, form, ...)                          \
    ((form) == WINOGRAD_2   ? function(WINOGRAD_2, __VA_ARGS__) \
     : (form) == WINOGRAD_4 ? function(WINOGRAD_4, __VA_ARGS__) \
                            : function(WINOGRAD_STRIDED, __VA_ARGS__))

void ROUTINE(winograd_weights)(const struct winograd_tile *tile, const float *taps)
{
    WITH_FORM(transform_weights, tile->form, *tile, taps);
}

bool ROUTINE(winograd_input)(const struct winograd_tile *tile, const float *image)
{
    return WITH_FORM(transform_input, tile->form, *tile, image);
}

void ROUTINE(winograd_direct)(const struct winograd_tile *tile, const float *image,
                              const struct winograd_panel *panel)
{
    struct winograd_sizes sizes = winograd_sizes(tile->form);
    for (int64_t column = 0; column < panel->stride; column += LANES) {
        vec taps[3][3], sums[MAX_POINTS][MAX_POINTS] = {0};
        for (int64_t channel = 0; channel < tile->channels; channel++) {
            recover_taps(tile->form, panel->weights + channel * panel->stride + column,
                         panel->point_stride, taps);
            add_channel(tile, image, channel, taps, sums);
        }
        for (int y = 0; y < sizes.side; y++)
            for (int x = 0; x < sizes.side; x++)
                vec_store(tile->points + (y * sizes.points + x) * tile->point_stride + column,
                          sums[y][x]);
    }
}

void ROUTINE(winograd_output)(const struct winograd_tile *tile, float *image,
                              const struct epilogue *epilogue)
{
    if (tile->is_direct)
        WITH_FORM(transform_output, tile->form, true, *tile, image, *epilogue);
    else
        WITH_FORM(transform_output, tile->form, false, *tile, image, *epilogue);
}
