/* The steps around the resampler for 8-bit pixels, whose levels have their values in a table. */
#include "server/processing/image/convert.h"

#include <string.h>

static uint32_t blend_onto(uint32_t pixel, const uint8_t background[3])
{
    uint32_t rgb[3], alpha = pixel_channel(pixel, ALPHA);
    for (int c = 0; c < 3; c++)
        rgb[c] = (pixel_channel(pixel, c) * alpha + background[c] * (255 - alpha) + 127) / 255;
    return pixel_make(rgb[RED], rgb[GREEN], rgb[BLUE]);
}

static uint32_t to_grey(uint32_t pixel)
{
    uint32_t grey =
        luma_of(pixel_channel(pixel, RED), pixel_channel(pixel, GREEN), pixel_channel(pixel, BLUE));
    return pixel_make(grey, grey, grey);
}

void levels_flatten(const struct image_transform *transform, uint32_t *pixels, int count)
{
    if (transform->config.has_background)
        for (int x = 0; x < count; x++)
            pixels[x] = blend_onto(pixels[x], transform->config.background);
    if (transform->channels == 1)
        for (int x = 0; x < count; x++)
            pixels[x] = to_grey(pixels[x]);
}

ALWAYS_INLINE void write_channel(const struct image_transform *transform, struct view view,
                                 struct target target, int c, int64_t value_bytes)
{
    const uint8_t *color = transform->config.pad_color;
    uint32_t pad = pixel_make(color[RED], color[GREEN], color[BLUE]);
    int source = transform->config.bgr ? BLUE - c : c;
    const uint64_t *values = transform->levels[c];
    uint64_t padding = values[pixel_channel(transform->channels == 1 ? to_grey(pad) : pad, source)];
    char *plane = (char *)target.values + c * target.step_channel * value_bytes;
    int64_t step = target.step_x * value_bytes;
    for (int64_t i = 0; target.is_padded && i < target.pixel_count; i++)
        memcpy(plane + i * step, &padding, value_bytes);
    for (int y = 0; y < view.size.height; y++) {
        const uint8_t *levels = (const uint8_t *)view.origin + y * view.step_y + source;
        char *line = plane + (target.corner + y * target.step_y) * value_bytes;
#pragma GCC unroll 4
        for (int x = 0; x < view.size.width; x++)
            memcpy(line + x * step, &values[levels[x * view.step_x]], value_bytes);
    }
}

/* A constant size makes each copy a single move. */
void levels_write(const struct image_transform *transform, struct view view, struct target target)
{
    for (int c = 0; c < transform->channels; c++) {
        switch (dtype_size(transform->dtype)) {
        case 1: write_channel(transform, view, target, c, 1); break;
        case 2: write_channel(transform, view, target, c, 2); break;
        case 4: write_channel(transform, view, target, c, 4); break;
        default: write_channel(transform, view, target, c, 8);
        }
    }
}
