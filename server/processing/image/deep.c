/*
 * The steps for 16-bit files, with no rounding. Samples keep their range of 0 to 65535 until they
 * are normalized, where 257 of them make a level.
 */
#include "server/processing/image/convert.h"

#include <math.h>

enum { LEVEL = 257 };

/* Red, green and blue, or three times the luma. */
struct fine_pixel {
    float channels[3];
};

struct fine_sums {
    double channels[3];
};

static struct fine_pixel flattened(const struct image_transform *transform, struct deep_pixel pixel)
{
    const struct image_config *config = &transform->config;
    double rgb[3], clear = config->has_background ? 1 - pixel.channels[ALPHA] / 65535.0 : 0;
    for (int i = 0; i < 3; i++)
        rgb[i] = pixel.channels[i] + (config->background[i] * LEVEL - pixel.channels[i]) * clear;
    if (transform->channels == 1)
        rgb[RED] = rgb[GREEN] = rgb[BLUE] =
            (LUMA_RED * rgb[RED] + LUMA_GREEN * rgb[GREEN] + LUMA_BLUE * rgb[BLUE]) / (1 << 16);
    return (struct fine_pixel){{(float)rgb[RED], (float)rgb[GREEN], (float)rgb[BLUE]}};
}

void deep_flatten(const struct image_transform *transform, const struct deep_pixel *pixels,
                  int count, void *result)
{
    for (int x = 0; x < count; x++)
        ((struct fine_pixel *)result)[x] = flattened(transform, pixels[x]);
}

/* ---- Resampling ------------------------------------------------------------------------------ */

static void add(struct fine_sums *sums, const struct fine_pixel *pixel, int32_t weight)
{
#pragma GCC unroll 3
    for (int c = 0; c < 3; c++)
        sums->channels[c] += (double)pixel->channels[c] * weight;
}

/* The weights were rounded, so their sum is not quite 1. */
static double total_weight(const struct taps *taps)
{
    int32_t total = 0;
    for (int k = 0; k < taps->count; k++)
        total += taps->weights[k];
    return total;
}

/* Clamped as with 8 bits. */
static struct fine_pixel average(struct fine_sums sums, double total)
{
    struct fine_pixel pixel;
    for (int c = 0; c < 3; c++)
        pixel.channels[c] = (float)fmin(fmax(sums.channels[c] / total, 0), UINT16_MAX);
    return pixel;
}

static void across(const struct resample_axis *axis, struct lines source, int count, void *strip,
                   struct lines result)
{
    (void)strip;
    for (int x = 0; x < axis->count; x++) {
        const struct taps *taps = &axis->taps[x];
        double total = total_weight(taps);
        for (int y = 0; y < count; y++) {
            const struct fine_pixel *pixels = (void *)(source.first + y * source.stride_bytes);
            struct fine_pixel *line = (void *)(result.first + y * result.stride_bytes);
            struct fine_sums sums = {0};
            for (int k = 0; k < taps->count; k++)
                add(&sums, &pixels[taps->first - axis->source_first + k], taps->weights[k]);
            line[x] = average(sums, total);
        }
    }
}

static void down(const struct blend *blend)
{
    struct fine_sums *kept = blend->sums;
    double total = blend->end == blend->taps->count ? total_weight(blend->taps) : 0;
    for (int x = 0; x < blend->width; x++) {
        struct fine_sums sums = blend->begin ? kept[x] : (struct fine_sums){0};
        for (int k = blend->begin; k < blend->end; k++)
            add(&sums, (const struct fine_pixel *)blend->lines[k - blend->begin] + x,
                blend->taps->weights[k]);
        if (blend->end == blend->taps->count)
            ((struct fine_pixel *)blend->result)[x] = average(sums, total);
        else
            kept[x] = sums;
    }
}

const struct arithmetic arithmetic_of_floats = {sizeof(struct fine_pixel), sizeof(struct fine_sums),
                                                across, down};

/* ---- Writing --------------------------------------------------------------------------------- */

/* What the model's channel `c` gets of a pixel. */
static double normalized(const struct image_config *config, const struct fine_pixel *pixel, int c)
{
    double sample = pixel->channels[config->bgr ? BLUE - c : c];
    return (sample / LEVEL * config->scale - config->mean[c]) / config->std[c];
}

void deep_write(const struct image_transform *transform, struct view view, struct target target)
{
    const struct image_config *config = &transform->config;
    const uint8_t *color = config->pad_color;
    struct fine_pixel pad =
        flattened(transform, (struct deep_pixel){{color[RED] * LEVEL, color[GREEN] * LEVEL,
                                                  color[BLUE] * LEVEL, UINT16_MAX}});
    struct tensor result = {transform->dtype, .data = target.values};
    for (int c = 0; c < transform->channels; c++) {
        int64_t plane = c * target.step_channel;
        for (int64_t i = 0; target.is_padded && i < target.pixel_count; i++)
            tensor_set(&result, plane + i * target.step_x, normalized(config, &pad, c));
        for (int y = 0; y < view.size.height; y++) {
            const char *line = view.origin + y * view.step_y;
            for (int x = 0; x < view.size.width; x++)
                tensor_set(&result, plane + target.corner + y * target.step_y + x * target.step_x,
                           normalized(config, (const void *)(line + x * view.step_x), c));
        }
    }
}
