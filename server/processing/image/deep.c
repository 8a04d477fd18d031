/*
 * The steps of convert.c for 16-bit files, a channel at a time and with no rounding. Samples keep
 * their range of 0 to 65535 until they are normalized, where 257 of them make a level.
 */
#include "server/processing/image/layout.h"
#include "server/processing/image/resample.h"

#include <math.h>

enum { LEVEL = 257 };

static double luma(const double rgb[3])
{
    return (LUMA_RED * rgb[RED] + LUMA_GREEN * rgb[GREEN] + LUMA_BLUE * rgb[BLUE]) / (1 << 16);
}

/* What the model's channel `c` gets of a pixel. */
static double sample(const struct image_transform *transform, struct deep_pixel pixel, int c)
{
    const struct image_config *config = &transform->config;
    double rgb[3], clear = config->has_background ? 1 - pixel.channels[ALPHA] / 65535.0 : 0;
    for (int i = 0; i < 3; i++)
        rgb[i] = pixel.channels[i] + (config->background[i] * LEVEL - pixel.channels[i]) * clear;
    return transform->channels == 1 ? luma(rgb) : rgb[config->bgr ? BLUE - c : c];
}

static double normalized(const struct image_config *config, double sample, int c)
{
    return (sample / LEVEL * config->scale - config->mean[c]) / config->std[c];
}

/* Clamped as with 8 bits. The weights were rounded, so their sum is not quite 1. */
static double blend(const float *first, ptrdiff_t stride, const struct taps *taps)
{
    double sum = 0, total = 0;
    for (int k = 0; k < taps->count; k++) {
        sum += (double)first[k * stride] * taps->weights[k];
        total += taps->weights[k];
    }
    return fmin(fmax(sum / total, 0), UINT16_MAX);
}

/* An axis, and how far one position along it is in the pixels and in the tensor. */
struct pass {
    const struct resample_axis *axis;
    ptrdiff_t source_step, result_step;
};

static void first_pass(const struct image_transform *transform, const struct deep_pixel *origin,
                       int c, struct pass first, struct pass second, float *line, float *narrowed)
{
    const struct resample_axis *x = first.axis, *y = second.axis;
    for (int row = y->source_first; row < y->source_end; row++) {
        const struct deep_pixel *pixels = origin + row * second.source_step;
        for (int i = x->source_first; i < x->source_end; i++)
            line[i] = (float)sample(transform, pixels[i * first.source_step], c);
        for (int i = 0; i < x->count; i++)
            *narrowed++ = (float)blend(line + x->taps[i].first, 1, &x->taps[i]);
    }
}

static void second_pass(const struct image_config *config, const float *narrowed, int c,
                        struct pass first, struct pass second, struct tensor *result,
                        int64_t corner)
{
    const struct resample_axis *x = first.axis, *y = second.axis;
    for (int row = 0; row < y->count; row++) {
        const float *lines =
            narrowed + (ptrdiff_t)(y->taps[row].first - y->source_first) * x->count;
        for (int i = 0; i < x->count; i++)
            tensor_set(result, corner + row * second.result_step + i * first.result_step,
                       normalized(config, blend(lines + i, x->count, &y->taps[row]), c));
    }
}

bool deep_convert(const struct image_plan *plan, const struct image_transform *transform,
                  struct deep_view source, const struct resample_axis *x,
                  const struct resample_axis *y, void *row, struct arena *arena)
{
    const struct image_config *config = &transform->config;
    struct layout_axes axes = layout_axes(config->layout);
    bool interleaved = axes.channels > axes.width;
    int64_t width = plan->output.width, count = width * plan->output.height;
    int64_t step = interleaved ? transform->channels : 1;
    int64_t corner = (max_i64(plan->offset_y, 0) * width + max_i64(plan->offset_x, 0)) * step;

    struct pass across = {x, source.step_x, step}, down = {y, source.step_y, width * step};
    struct pass first = resample_goes_down_first(x, y) ? down : across;
    struct pass second = resample_goes_down_first(x, y) ? across : down;
    size_t lines = second.axis->source_end - second.axis->source_first;
    float *line = arena_new(arena, float, first.axis->source_end);
    float *narrowed = arena_alloc(arena, lines * first.axis->count, sizeof *narrowed);
    if (!line || !narrowed)
        return false;

    const uint8_t *color = config->pad_color;
    struct deep_pixel pad = {
        {color[RED] * LEVEL, color[GREEN] * LEVEL, color[BLUE] * LEVEL, UINT16_MAX}};
    bool is_padded = (int64_t)x->count * y->count < count;
    struct tensor result = {transform->dtype, .data = row};
    for (int c = 0; c < transform->channels; c++) {
        int64_t plane = interleaved ? c : c * count;
        double padding = normalized(config, sample(transform, pad, c), c);
        for (int64_t i = 0; is_padded && i < count; i++)
            tensor_set(&result, plane + i * step, padding);
        first_pass(transform, source.origin, c, first, second, line, narrowed);
        second_pass(config, narrowed, c, first, second, &result, plane + corner);
    }
    return true;
}
