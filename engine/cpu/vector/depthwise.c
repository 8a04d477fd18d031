/* Depthwise convolution: a vector of channels, for a run of neighbouring pixels at a time. */
#include "engine/cpu/vector/vector.h"

/* Seven divides the widths of most networks, and leaves AVX2 room for seven weights. */
enum { PIXELS = 7, MAX_KERNEL = 7 };

struct tile {
    int64_t x, pixels;      /* in the output row */
    int64_t channel, lanes; /* lanes may be more than LANES */
};

/* Loads each input pixel once, for all the outputs that it feeds. */
INLINE void add_row(int kernel, int stride, vec sums[PIXELS], const float *input, int64_t at,
                    int64_t channels, int64_t lanes, uint32_t inside, const float *weights)
{
    vec taps[MAX_KERNEL];
    UNROLL
    for (int k = 0; k < kernel; k++)
        taps[k] = vec_load(weights + k * LANES);
    UNROLL
    for (int column = 0; column < (PIXELS - 1) * stride + kernel; column++, at += channels) {
        if (__builtin_expect(!(inside >> column & 1), 0))
            continue;
        vec x = vec_load_n(input + at, lanes);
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

INLINE void store_tile(const vec sums[PIXELS], const struct window_row *row, struct tile tile,
                       struct clip clip)
{
    const float *addend = row->epilogue.addend;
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

/* A kernel of 0 stands for any window. Bit i of `inside` says that column `left + i` exists. */
INLINE void run_tile(int kernel, int stride, const struct window_row *row, struct tile tile,
                     int64_t left, uint32_t inside, struct clip clip)
{
    const float *bias = row->epilogue.bias;
    vec sums[PIXELS], start = bias ? vec_load_n(bias + tile.channel, tile.lanes) : vec_of(0);
    UNROLL
    for (int pixel = 0; pixel < PIXELS; pixel++)
        sums[pixel] = start;
    for (int64_t i = 0; i < row->input_count; i++) {
        const float *input = row->inputs[i] + tile.channel;
        const float *weights = row->weights + tile.channel * row->taps + row->first_taps[i] * LANES;
        if (kernel == 0)
            add_row_of_any_window(sums, row, tile, input, weights);
        else
            add_row(kernel, stride, sums, input, left * row->channels, row->channels, tile.lanes,
                    inside, weights);
    }
    store_tile(sums, row, tile, clip);
}

INLINE void run_row(int kernel, int stride, const struct window_row *row)
{
    const struct window_axis *axis = row->axis;
    const struct activation *activation = &row->epilogue.activation;
    struct clip clip = clip_of(activation);
    for (int64_t x = 0; x < axis->output; x += PIXELS) {
        int64_t pixels = min_i64(PIXELS, axis->output - x), left = x * stride - axis->pad_before;
        uint32_t inside =
            (1U << clamp_i64(axis->input - left, 0, 31)) - (1U << clamp_i64(-left, 0, 31));
        int64_t channel = 0;
        for (; channel + LANES <= row->channels; channel += LANES)
            run_tile(kernel, stride, row, (struct tile){x, pixels, channel, LANES}, left, inside,
                     clip);
        if (channel < row->channels)
            run_tile(kernel, stride, row, (struct tile){x, pixels, channel, row->channels % LANES},
                     left, inside, clip);
        if (is_more_than_clip(activation)) {
            float *output = row->output + x * row->channels;
            ROUTINE(activate)(activation, output, output, 1, pixels * row->channels, 0);
        }
    }
}

void ROUTINE(depthwise)(const struct window_row *row)
{
    int64_t kernel = row->axis->dilation == 1 ? row->axis->kernel : 0, stride = row->axis->stride;
    if (kernel == 3 && stride == 1)
        run_row(3, 1, row);
    else if (kernel == 3 && stride == 2)
        run_row(3, 2, row);
    else if (kernel == 5 && stride == 1)
        run_row(5, 1, row);
    else if (kernel == 5 && stride == 2)
        run_row(5, 2, row);
    else if (kernel == 7 && stride == 1)
        run_row(7, 1, row);
    else
        run_row(0, 0, row);
}
