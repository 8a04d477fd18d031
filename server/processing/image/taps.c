#include "server/processing/image/taps.h"

#include <math.h>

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

/* Where the upright picture starts. */
static double margin(const struct resample_axis *axis)
{
    return axis->is_mirrored ? axis->from - axis->extent : 0;
}

static void pick_nearest(struct resample_axis *axis)
{
    static int32_t whole = 1 << WEIGHT_BITS; /* never written: it is its own mirror image */

    /* A running sum, as a product would break some ties the other way from Pillow. */
    double scale = axis->extent / axis->to, centre = margin(axis) + scale / 2;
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
    double scale = axis->extent / axis->to, stretch = antialias ? fmax(scale, 1) : 1;
    double radius = filter->radius * stretch, squeeze = 1 / stretch;
    size_t max_taps = 2 * (size_t)ceil(radius) + 1;
    double *exact = arena_alloc(arena, max_taps, sizeof *exact);
    int32_t *weights = arena_alloc(arena, max_taps * axis->count, sizeof *weights);
    if (!exact || !weights)
        return false;

    for (int i = 0; i < axis->count; i++) {
        double centre = margin(axis) + (axis->first + i + 0.5) * scale, sum = 0;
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

static void mirror(struct resample_axis *axis)
{
    for (int i = 0, j = axis->count - 1; i < j; i++, j--) {
        struct taps earlier = axis->taps[i];
        axis->taps[i] = axis->taps[j];
        axis->taps[j] = earlier;
    }
    for (struct taps *taps = axis->taps; taps < axis->taps + axis->count; taps++) {
        taps->first = axis->from - taps->first - taps->count;
        for (int i = 0, j = taps->count - 1; i < j; i++, j--) {
            int32_t earlier = taps->weights[i];
            taps->weights[i] = taps->weights[j];
            taps->weights[j] = earlier;
        }
    }
}

bool resample_axis_prepare(struct resample_axis *axis, const struct image_config *config,
                           struct arena *arena)
{
    axis->taps = arena_new(arena, struct taps, axis->count);
    if (!axis->taps)
        return false;
    if (config->filter == FILTER_NEAREST || axis->extent == axis->to)
        pick_nearest(axis);
    else if (!weigh(axis, &filters[config->filter], !config->no_antialias, arena))
        return false;
    if (axis->is_mirrored)
        mirror(axis);
    const struct taps *last = &axis->taps[axis->count - 1];
    axis->source_first = axis->taps[0].first;
    axis->source_end = last->first + last->count;
    return true;
}
