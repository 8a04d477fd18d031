#include "server/processing/image/resample.h"

#include <math.h>
#include <string.h>

enum { WEIGHT_BITS = 22, LANES = 8 };

/* ---- Weights --------------------------------------------------------------------------------- */

static double triangle(double x)
{
    return fmax(1 - fabs(x), 0);
}

/* Keys's cubic, with a = -0.5. */
static double cubic(double x)
{
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double sinc(double x)
{
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static double lanczos(double x)
{
    return fabs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct filter {
    double (*weight)(double distance);
    double radius;
} filters[] = {
    [FILTER_BILINEAR] = {triangle, 1},
    [FILTER_BICUBIC] = {cubic, 2},
    [FILTER_LANCZOS] = {lanczos, 3},
};

static void pick_nearest(struct resample_axis *axis)
{
    static const int32_t whole = 1 << WEIGHT_BITS;

    /* A running sum, as a product would break some ties the other way from Pillow. */
    double scale = (double)axis->from / axis->to, centre = scale / 2;
    for (int i = -axis->first; i < axis->count; i++) {
        if (i >= 0)
            axis->taps[i] = (struct taps){(int)fmin(centre, axis->from - 1), 1, &whole};
        centre += scale;
    }
}

static bool weigh(struct resample_axis *axis, const struct filter *filter, bool antialias,
                  struct arena *arena)
{
    /* Antialiasing widens the filter, so that every source pixel counts when an image shrinks. */
    double scale = (double)axis->from / axis->to, stretch = antialias ? fmax(scale, 1) : 1;
    double radius = filter->radius * stretch, squeeze = 1 / stretch;
    size_t max_taps = 2 * (size_t)ceil(radius) + 1;
    double *exact = arena_alloc(arena, max_taps, sizeof *exact);
    int32_t *weights = arena_alloc(arena, max_taps * axis->count, sizeof *weights);
    if (!exact || !weights)
        return false;

    for (int i = 0; i < axis->count; i++) {
        double centre = (axis->first + i + 0.5) * scale, sum = 0;
        int start = (int)fmax(centre - radius + 0.5, 0);
        int count = (int)fmin(centre + radius + 0.5, axis->from) - start;
        for (int k = 0; k < count; k++) {
            exact[k] = filter->weight((start + k - centre + 0.5) * squeeze);
            sum += exact[k];
        }
        for (int k = 0; k < count; k++)
            weights[k] = (int32_t)lround(exact[k] / sum * (1 << WEIGHT_BITS));
        axis->taps[i] = (struct taps){start, count, weights};
        weights += count;
    }
    return true;
}

bool resample_axis_prepare(struct resample_axis *axis, const struct image_config *config,
                           struct arena *arena)
{
    axis->taps = arena_new(arena, struct taps, axis->count);
    if (!axis->taps)
        return false;
    if (config->filter == FILTER_NEAREST || axis->from == axis->to)
        pick_nearest(axis);
    else if (!weigh(axis, &filters[config->filter], !config->no_antialias, arena))
        return false;
    const struct taps *last = &axis->taps[axis->count - 1];
    axis->source_first = axis->taps[0].first;
    axis->source_end = last->first + last->count;
    return true;
}

/* ---- Blending -------------------------------------------------------------------------------- */

typedef int32_t lanes __attribute__((vector_size(LANES * sizeof(int32_t))));

/* The weighted sum of lines that lie `stride` apart, for `count` pixels rounded up to LANES. */
ALWAYS_INLINE void blend_lines(const uint32_t *lines, ptrdiff_t stride, const struct taps *taps,
                               int count, uint32_t *result)
{
    for (int i = 0; i < count; i += LANES) {
        lanes half = (lanes){0} + (1 << (WEIGHT_BITS - 1)), sums[3] = {half, half, half};
        for (int k = 0; k < taps->count; k++) {
            lanes pixels;
            memcpy(&pixels, lines + k * stride + i, sizeof pixels);
            sums[RED] += (pixels & 0xFF) * taps->weights[k];
            sums[GREEN] += (pixels >> 8 & 0xFF) * taps->weights[k];
            sums[BLUE] += (pixels >> 16 & 0xFF) * taps->weights[k];
        }
        lanes blended = {0};
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++) {
            /* Clamped with sign masks, as GCC would compare one lane at a time without AVX2. */
            lanes level = sums[c] >> WEIGHT_BITS;
            level &= ~(level >> 31);
            blended |= ((level | (255 - level) >> 31) & 0xFF) << 8 * c;
        }
        memcpy(result + i, &blended, sizeof blended);
    }
}

/*
 * Resizes `rows` rows across, from row `top` on. They are first copied side by side, which makes
 * this a blend of lines too, and turns any orientation upright on the way.
 */
ALWAYS_INLINE void blend_strip(struct pixel_view source, int top, int rows,
                               const struct resample_axis *x, uint32_t (*strip)[LANES],
                               uint32_t *result, ptrdiff_t result_stride)
{
    int columns = x->source_end - x->source_first;
    for (int row = 0; row < rows; row++) {
        const uint32_t *pixels =
            source.origin + (top + row) * source.step_y + x->source_first * source.step_x;
#pragma GCC unroll 4
        for (int column = 0; column < columns; column++)
            strip[column][row] = pixels[column * source.step_x];
    }
    for (int i = 0; i < x->count; i++) {
        uint32_t column[LANES];
        blend_lines(strip[x->taps[i].first - x->source_first], LANES, &x->taps[i], LANES, column);
#pragma GCC unroll 8
        for (int row = 0; row < LANES; row++)
            result[row * result_stride + i] = column[row];
    }
}

ALWAYS_INLINE bool across_then_down(struct pixel_view source, const struct resample_axis *x,
                                    const struct resample_axis *y, struct pixel_view result,
                                    struct arena *arena)
{
    int rows = y->source_end - y->source_first;
    ptrdiff_t stride = round_up(x->count, LANES);
    uint32_t(*strip)[LANES] =
        arena_alloc_zeroed(arena, x->source_end - x->source_first, sizeof *strip);
    uint32_t *narrowed = arena_new(arena, uint32_t, round_up(rows, LANES) * stride);
    uint32_t *line = arena_new(arena, uint32_t, stride);
    if (!strip || !narrowed || !line)
        return false;

    for (int row = 0; row < rows; row += LANES)
        blend_strip(source, y->source_first + row, (int)min_i64(rows - row, LANES), x, strip,
                    narrowed + row * stride, stride);
    for (int i = 0; i < y->count; i++) {
        const struct taps *taps = &y->taps[i];
        blend_lines(narrowed + (taps->first - y->source_first) * stride, stride, taps, x->count,
                    line);
#pragma GCC unroll 4
        for (int column = 0; column < x->count; column++)
            result.origin[i * result.step_y + column * result.step_x] = line[column];
    }
    return true;
}

#ifdef __x86_64__
/* The same code again, for the 32-bit multiply that the first x86-64 processors lack. */
static __attribute__((target("avx2"))) bool
across_then_down_avx2(struct pixel_view source, const struct resample_axis *x,
                      const struct resample_axis *y, struct pixel_view result, struct arena *arena)
{
    return across_then_down(source, x, y, result, arena);
}
#endif

static struct pixel_view transposed(struct pixel_view view)
{
    return (struct pixel_view){view.origin, view.step_y, view.step_x};
}

bool resample(struct pixel_view source, const struct resample_axis *x,
              const struct resample_axis *y, struct pixel_view result, struct arena *arena)
{
    if (resample_goes_down_first(x, y)) {
        const struct resample_axis *across = x;
        x = y;
        y = across;
        source = transposed(source);
        result = transposed(result);
    }
#ifdef __x86_64__
    if (strcmp(engine_instruction_set(), "generic") != 0)
        return across_then_down_avx2(source, x, y, result, arena);
#endif
    return across_then_down(source, x, y, result, arena);
}
