/*
 * Direct convolution: a vector of output channels, for a run of pixels along a row. Each input is
 * loaded once for all the outputs that it feeds.
 */
#include "engine/cpu/parallel.h"
#include "engine/cpu/vector/vector.h"

/* Seven or eight divides the widths of most networks, and leaves AVX2 room for seven weights. */
enum { LEAST_PIXELS = 7, MOST_PIXELS = 8, MAX_KERNEL = 7, MOST_VECTORS = REGISTERS / 16 };

/* What the lanes of a vector read. */
enum reading {
    OWN,    /* each its own channel */
    MIXED,  /* each a channel of its group, of which there are several */
    SHARED, /* all the same channel */
};

/* All of these are constants. A kernel of 0 stands for any window. */
struct form {
    enum reading reading;
    int kernel, stride, pixels, vectors;
};

struct tile {
    int64_t x, spacing; /* its pixels in the output row */
    int first, end;     /* those that it stores */
    int64_t left;       /* the input column under the first tap */
    uint32_t inside;    /* bit i says that the i-th column from there exists */
};

/* The channels of one or two vectors. Either count may be more than LANES. */
struct block {
    int64_t input, inputs, output, outputs;
    const float *weights;
    ivec places; /* for each lane, the first input of its group */
};

typedef vec tile_sums[MOST_PIXELS][MOST_VECTORS];

INLINE int span_of(int kernel, int stride, int pixels)
{
    return (pixels - 1) * stride + kernel;
}

/* The columns of a tile that usual padding never reaches, and that add_row thus does not test. */
INLINE uint32_t middle_of(int kernel, int stride, int pixels)
{
    return (1U << (span_of(kernel, stride, pixels) - kernel / 2)) - (1U << kernel / 2);
}

INLINE vec read_pixel(struct form form, const float *pixel, const struct block *block, ivec places)
{
    if (form.reading == SHARED)
        return vec_of(*pixel);
    vec x = vec_load_n(pixel, block->inputs);
    return form.reading == OWN ? x : vec_permute(x, places);
}

/* One row of the window, for one input channel of each group. */
struct filter_row {
    const char *input;
    const float *weights;
    int64_t vector_stride;
    ivec places;
};

INLINE void add_row(struct form form, tile_sums sums, struct filter_row row, int64_t step_bytes,
                    const struct tile *tile, const struct block *block)
{
    vec taps[MAX_KERNEL][MOST_VECTORS];
    UNROLL
    for (int i = 0; i < form.kernel * form.vectors; i++)
        taps[i / form.vectors][i % form.vectors] =
            vec_load(row.weights + i / form.vectors * LANES + i % form.vectors * row.vector_stride);
    const char *at = row.input;
    UNROLL
    for (int column = 0; column < span_of(form.kernel, form.stride, form.pixels); column++) {
        /* An address may add a register once or twice. Left alone, GCC keeps one for each column.
         */
        if (column % 3 == 0) {
            at += column ? 3 * step_bytes : 0;
            __asm__ volatile("" : "+r"(at));
        }
        if ((middle_of(form.kernel, form.stride, form.pixels) | tile->inside) >> column & 1) {
            vec x =
                read_pixel(form, (const float *)(at + column % 3 * step_bytes), block, row.places);
            UNROLL
            for (int i = 0; i < form.kernel * form.vectors; i++) {
                int k = i / form.vectors, v = i % form.vectors, pixel = (column - k) / form.stride;
                if (column >= k && (column - k) % form.stride == 0 && pixel < form.pixels)
                    vec_add_product(&sums[pixel][v], x, taps[k][v]);
            }
        }
    }
}

INLINE void add_row_of_any_window(struct form form, tile_sums sums, struct filter_row row,
                                  const struct window_row *rows, const struct tile *tile,
                                  const struct block *block)
{
    const struct window_axis *axis = rows->axis;
    int64_t stride = axis->stride, width = axis->input, pixel_stride = rows->input_stride;
    for (int64_t k = 0, column = tile->left; k < axis->kernel; k++, column += axis->dilation) {
        vec tap = vec_load(row.weights + k * LANES);
        bool is_inside = column >= 0 && column + (form.pixels - 1) * stride < width;
        UNROLL
        for (int pixel = 0; pixel < form.pixels; pixel++) {
            int64_t at = column + pixel * stride;
            if (is_inside || (at >= 0 && at < width))
                vec_add_product(&sums[pixel][0],
                                read_pixel(form, (const float *)row.input + at * pixel_stride,
                                           block, row.places),
                                tap);
        }
    }
}

INLINE void store_tile(struct form form, tile_sums sums, const struct window_row *row,
                       const struct tile *tile, const struct block *block, struct clip clip)
{
    const float *addend = row->epilogue.addend;
    float *output = row->output;
    int64_t at = tile->x * row->output_stride + block->output,
            step = tile->spacing * row->output_stride;
    bool is_whole = tile->first == 0 && tile->end == form.pixels && !addend;
    UNROLL
    for (int pixel = 0; pixel < form.pixels; pixel++, at += step) {
        if (!is_whole && (pixel < tile->first || pixel >= tile->end))
            continue;
        UNROLL
        for (int v = 0; v < form.vectors; v++) {
            int64_t lanes = v + 1 < form.vectors ? LANES : block->outputs - v * LANES;
            vec sum = sums[pixel][v];
            if (!is_whole && addend)
                sum += vec_load_n(addend + at + v * LANES, lanes);
            vec_store_n(output + at + v * LANES, vec_clip(sum, vec_of(clip.low), vec_of(clip.high)),
                        lanes);
        }
    }
}

/* The same tile of each row. */
INLINE void run_block(struct form form, const struct window_row *rows, int count, struct tile tile,
                      struct block block)
{
    const float *bias = rows->epilogue.bias;
    struct clip clip = clip_of(&rows->epilogue.activation);
    int64_t ways = form.reading == OWN ? 1 : rows->filter.group_inputs;
    int64_t kernel = form.kernel ? form.kernel : rows->axis->kernel;
    int64_t step_bytes = tile.spacing * rows->input_stride * (int64_t)sizeof(float),
            start = block.input + (form.kernel ? tile.left * rows->input_stride : 0);
    vec biases[MOST_VECTORS] = {0};
    UNROLL
    for (int v = 0; v < form.vectors; v++)
        biases[v] = bias ? vec_load_n(bias + block.output + v * LANES, block.outputs - v * LANES)
                         : vec_of(0);
    for (const struct window_row *row = rows; row < rows + count; row++) {
        tile_sums sums;
        UNROLL
        for (int i = 0; i < form.pixels * form.vectors; i++)
            sums[i / form.vectors][i % form.vectors] = biases[i % form.vectors];
        for (int64_t i = 0; i < row->input_count; i++) {
            struct filter_row filter = {(const char *)(row->inputs[i] + start),
                                        block.weights + row->first_taps[i] * ways * LANES,
                                        rows->filter.taps * ways * LANES, block.places};
            for (int64_t way = 0; way < ways; way++) {
                if (form.kernel == 0)
                    add_row_of_any_window(form, sums, filter, rows, &tile, &block);
                else
                    add_row(form, sums, filter, step_bytes, &tile, &block);
                filter.input += form.reading == SHARED ? sizeof(float) : 0;
                filter.weights += kernel * LANES;
                filter.places += 1;
            }
        }
        store_tile(form, sums, row, &tile, &block, clip);
    }
}

INLINE void run_groups_side_by_side(struct form form, const struct window_row *rows, int count,
                                    struct tile tile)
{
    const struct filter filter = rows->filter;
    int64_t inputs = form.reading == OWN ? 1 : filter.group_inputs,
            outputs = form.reading == OWN ? 1 : filter.group_outputs;
    int64_t joined = form.reading == OWN ? LANES : filter.joined;
    struct block block = {.weights = filter.weights};
    if (form.reading == MIXED)
        block.places = vec_lane_numbers() / (int32_t)outputs * (int32_t)inputs;
    for (int64_t group = 0; group < filter.groups; group += joined) {
        int64_t here = min_i64(joined, filter.groups - group);
        block.input = group * inputs;
        block.output = group * outputs;
        block.outputs = here * outputs;
        /* Apart, so that whole vectors are loaded without a mask. */
        if ((filter.groups - group) * inputs >= LANES) {
            block.inputs = LANES;
            block.outputs = form.reading == OWN ? LANES : block.outputs;
            run_block(form, rows, count, tile, block);
        } else {
            block.inputs = here * inputs & (LANES - 1);
            run_block(form, rows, count, tile, block);
        }
        block.weights += filter.taps * inputs * LANES;
    }
}

INLINE void run_groups_in_turn(struct form form, const struct window_row *rows, int count,
                               struct tile tile)
{
    const struct filter filter = rows->filter;
    struct block block = {.weights = filter.weights};
    for (int64_t group = 0; group < filter.groups; group++) {
        block.input = group * filter.group_inputs;
        for (int64_t done = 0; done < filter.group_outputs; done += form.vectors * LANES) {
            block.output = group * filter.group_outputs + done;
            block.outputs = filter.group_outputs - done;
            form.vectors = form.kernel && MOST_VECTORS > 1 && block.outputs > LANES ? 2 : 1;
            if (form.vectors > 1)
                run_block(
                    (struct form){SHARED, form.kernel, form.stride, form.pixels, MOST_VECTORS},
                    rows, count, tile, block);
            else
                run_block((struct form){SHARED, form.kernel, form.stride, form.pixels, 1}, rows,
                          count, tile, block);
            block.weights += form.vectors * filter.taps * filter.group_inputs * LANES;
        }
    }
}

/* clang-format off */
#define BOTH_WIDTHS(X, ...) X(__VA_ARGS__, 7) X(__VA_ARGS__, 8)
#define EACH_READING(X, ...) X(OWN, __VA_ARGS__) X(MIXED, __VA_ARGS__) X(SHARED, __VA_ARGS__)
#define EACH_FORM(X) \
    EACH_READING(X, 3, 1, 7) EACH_READING(X, 3, 1, 8) EACH_READING(X, 3, 2, 7) EACH_READING(X, 3, 2, 8) \
    BOTH_WIDTHS(X, OWN, 5, 1) BOTH_WIDTHS(X, OWN, 5, 2) BOTH_WIDTHS(X, OWN, 7, 1) \
    EACH_READING(X, 0, 0, 8)
/* clang-format on */

typedef void tile_loop(const struct window_row *rows, int count, const struct tile *tile);

#define DEFINE_LOOP(reading, kernel, stride, pixels)                                               \
    static void run_##reading##_##kernel##_##stride##_##pixels(const struct window_row *rows,      \
                                                               int count, const struct tile *tile) \
    {                                                                                              \
        struct form form = {reading, kernel, stride, pixels, 1};                                   \
        if ((reading) == SHARED)                                                                   \
            run_groups_in_turn(form, rows, count, *tile);                                          \
        else                                                                                       \
            run_groups_side_by_side(form, rows, count, *tile);                                     \
    }
#define LIST_LOOP(reading, kernel, stride, pixels)     \
    [reading][kernel][stride][(pixels)-LEAST_PIXELS] = \
        run_##reading##_##kernel##_##stride##_##pixels,

EACH_FORM(DEFINE_LOOP)
static tile_loop *const tile_loops[SHARED + 1][MAX_KERNEL + 1][3][2] = {EACH_FORM(LIST_LOOP)};

static void run_any(enum reading reading, const struct window_row *rows, int count, int64_t x,
                    int64_t pixels)
{
    struct tile tile = {x, 1, 0, (int)pixels, x * rows->axis->stride - rows->axis->pad_before};
    tile_loops[reading][0][0][MOST_PIXELS - LEAST_PIXELS](rows, count, &tile);
}

/* The tile that stores from the `done`-th of some pixels on. A last one moves back to be whole. */
static struct tile place_tile(const struct window_axis *axis, int64_t phase, int64_t done,
                              int64_t length, int pixels)
{
    int64_t spacing = axis->dilation, start = min_i64(done, length - pixels);
    struct tile tile = {phase + start * spacing, spacing, (int)(done - start), pixels};
    tile.left = tile.x * axis->stride - axis->pad_before;
    int64_t before = -tile.left, until = axis->input - tile.left;
    if (spacing > 1) {
        before = div_up(max_i64(before, 0), spacing);
        until = div_up(max_i64(until, 0), spacing);
    }
    tile.inside = (1U << clamp_i64(until, 0, 31)) - (1U << clamp_i64(before, 0, 31));
    return tile;
}

/*
 * Pixels that are a dilation apart share their inputs, so each such set is a row of its own. False,
 * with nothing done, if the window or its padding is unusual.
 */
static bool run_usual(enum reading reading, const struct window_row *rows, int count)
{
    const struct window_axis *axis = rows->axis;
    int64_t spacing = axis->dilation, shortest = axis->output / spacing,
            longest = div_up(axis->output, spacing);
    if (axis->kernel > MAX_KERNEL || axis->stride > (spacing > 1 ? 1 : 2) ||
        shortest < LEAST_PIXELS)
        return false;
    int pixels = shortest >= MOST_PIXELS && div_up(longest, 8) < div_up(longest, 7) ? 8 : 7;
    tile_loop *loop = tile_loops[reading][axis->kernel][axis->stride][pixels - LEAST_PIXELS];
    int64_t most_pad = axis->kernel / 2 * spacing,
            reach = (axis->output - 1) * axis->stride + (axis->kernel - 1) * spacing + 1;
    if (!loop || axis->pad_before > most_pad || reach - axis->pad_before - axis->input > most_pad)
        return false;
    for (int64_t phase = 0; phase < spacing; phase++) {
        int64_t length = shortest + (phase < axis->output - shortest * spacing);
        for (int64_t done = 0; done < length && !parallel_is_cancelled(); done += pixels) {
            struct tile tile = place_tile(axis, phase, done, length, pixels);
            loop(rows, count, &tile);
        }
    }
    return true;
}

void ROUTINE(direct)(const struct window_row *rows, int count)
{
    const struct filter *filter = &rows->filter;
    enum reading reading = filter->joined == 1 ? SHARED : filter->joined == LANES ? OWN : MIXED;
    int64_t width = rows->axis->output;
    if (!run_usual(reading, rows, count))
        for (int64_t x = 0; x < width && !parallel_is_cancelled(); x += MOST_PIXELS)
            run_any(reading, rows, count, x, min_i64(MOST_PIXELS, width - x));
    const struct activation *activation = &rows->epilogue.activation;
    for (int i = 0; i < count && is_more_than_clip(activation); i++)
        ROUTINE(activate)
    (activation, rows[i].output, rows[i].output, width, rows->channels, rows->output_stride);
}
