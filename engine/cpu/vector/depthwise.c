/* Depthwise convolution: a vector of channels, for a run of neighbouring pixels at a time. */
#include "engine/cpu/parallel.h"
#include "engine/cpu/vector/vector.h"

/* Seven divides the widths of most networks, and leaves AVX2 room for seven weights. */
enum { PIXELS = 7, MAX_KERNEL = 7 };

struct tile {
    int64_t x, pixels;      /* in the output row */
    int64_t channel, lanes; /* lanes may be more than LANES */
    int64_t left;           /* the input column under the first tap */
    uint32_t inside;        /* bit i says that column `left + i` exists */
};

INLINE int span_of(int kernel, int stride)
{
    return (PIXELS - 1) * stride + kernel;
}

/* The columns of a tile that usual padding never reaches, and that add_row thus does not test. */
INLINE uint32_t middle_of(int kernel, int stride)
{
    return (1U << (span_of(kernel, stride) - kernel / 2)) - (1U << kernel / 2);
}

/* Loads each input pixel once, for all the outputs that it feeds. */
INLINE void add_row(int kernel, int stride, vec sums[PIXELS], const float *input, int64_t channels,
                    struct tile tile, const float *weights)
{
    vec taps[MAX_KERNEL];
    UNROLL
    for (int k = 0; k < kernel; k++)
        taps[k] = vec_load(weights + k * LANES);
    int64_t at = tile.left * channels;
    UNROLL
    for (int column = 0; column < span_of(kernel, stride); column++, at += channels) {
        if (!((middle_of(kernel, stride) | tile.inside) >> column & 1))
            continue;
        vec x = vec_load_n(input + at, tile.lanes);
        UNROLL
        for (int k = 0; k < kernel; k++) {
            int pixel = (column - k) / stride;
            if (column >= k && (column - k) % stride == 0 && pixel < PIXELS)
                vec_add_product(&sums[pixel], x, taps[k]);
        }
    }
}

INLINE void add_row_of_any_window(vec sums[PIXELS], const struct window_row *row, struct tile tile,
                                  const float *input, const float *weights)
{
    const struct window_axis *axis = row->axis;
    for (int64_t k = 0; k < axis->kernel; k++) {
        vec tap = vec_load(weights + k * LANES);
        int64_t column = tile.x * axis->stride + k * axis->dilation - axis->pad_before;
        UNROLL
        for (int pixel = 0; pixel < PIXELS; pixel++, column += axis->stride)
            if (column >= 0 && column < axis->input)
                sums[pixel] = vec_fma(vec_load_n(input + column * row->channels, tile.lanes), tap,
                                      sums[pixel]);
    }
}

INLINE void store_tile(const vec sums[PIXELS], const struct window_row *row, const float *addend,
                       struct tile tile, struct clip clip)
{
    float *output = row->output;
    int64_t channels = row->channels, at = tile.x * channels + tile.channel;
    UNROLL
    for (int pixel = 0; pixel < PIXELS; pixel++, at += channels) {
        if (pixel == tile.pixels)
            break;
        vec sum = addend ? sums[pixel] + vec_load_n(addend + at, tile.lanes) : sums[pixel];
        vec_store_n(output + at, vec_clip(sum, vec_of(clip.low), vec_of(clip.high)), tile.lanes);
    }
}

/* The same tile of each row. A kernel of 0 stands for any window. */
INLINE void run_tiles(int kernel, int stride, const struct window_row *rows, int count,
                      struct tile tile, struct clip clip)
{
    const float *bias = rows->epilogue.bias, *filter = rows->weights + tile.channel * rows->taps;
    vec start = bias ? vec_load_n(bias + tile.channel, tile.lanes) : vec_of(0);
    int64_t channels = rows->channels;
    for (const struct window_row *row = rows; row < rows + count; row++) {
        vec sums[PIXELS];
        UNROLL
        for (int pixel = 0; pixel < PIXELS; pixel++)
            sums[pixel] = start;
        for (int64_t i = 0; i < row->input_count; i++) {
            const float *input = row->inputs[i] + tile.channel;
            const float *weights = filter + row->first_taps[i] * LANES;
            if (kernel == 0)
                add_row_of_any_window(sums, row, tile, input, weights);
            else
                add_row(kernel, stride, sums, input, channels, tile, weights);
        }
        store_tile(sums, row, kernel == 0 ? row->epilogue.addend : NULL, tile, clip);
    }
}

INLINE void run_channels(int kernel, int stride, const struct window_row *rows, int count,
                         struct tile tile)
{
    struct clip clip = clip_of(&rows->epilogue.activation);
    int64_t channels = rows->channels;
    for (tile.lanes = LANES; tile.channel + LANES <= channels; tile.channel += LANES)
        run_tiles(kernel, stride, rows, count, tile, clip);
    tile.lanes = channels & (LANES - 1);
    if (tile.lanes > 0)
        run_tiles(kernel, stride, rows, count, tile, clip);
}

/* A last tile that would be short moves back over pixels that are done. False if it cannot. */
INLINE bool run_usual(int kernel, int stride, const struct window_row *rows, int count, int64_t x)
{
    const struct window_axis *axis = rows->axis;
    if (axis->kernel != kernel || axis->stride != stride)
        return false;
    struct tile tile = {min_i64(x, axis->output - PIXELS), PIXELS};
    tile.left = tile.x * stride - axis->pad_before;
    tile.inside =
        (1U << clamp_i64(axis->input - tile.left, 0, 31)) - (1U << clamp_i64(-tile.left, 0, 31));
    if (tile.x < 0 || middle_of(kernel, stride) & ~tile.inside)
        return false;
    run_channels(kernel, stride, rows, count, tile);
    return true;
}

void ROUTINE(depthwise)(const struct window_row *rows, int count)
{
    const struct activation *activation = &rows->epilogue.activation;
    int64_t width = rows->axis->output, channels = rows->channels;
    bool is_plain = rows->axis->dilation == 1 && !rows->epilogue.addend;
    for (int64_t x = 0; x < width && !parallel_is_cancelled(); x += PIXELS)
        if (!is_plain || !(run_usual(3, 1, rows, count, x) || run_usual(3, 2, rows, count, x) ||
                           run_usual(5, 1, rows, count, x) || run_usual(5, 2, rows, count, x) ||
                           run_usual(7, 1, rows, count, x)))
            run_channels(0, 0, rows, count, (struct tile){x, min_i64(PIXELS, width - x)});
    for (int i = 0; i < count && is_more_than_clip(activation); i++)
        ROUTINE(activate)(activation, rows[i].output, rows[i].output, 1, width * channels, 0);
}
