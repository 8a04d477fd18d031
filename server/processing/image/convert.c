/* Carries out a plan: decode, flatten, resample onto a canvas, and write that as a tensor. */
#include "server/processing/image/layout.h"
#include "server/processing/image/resample.h"

#include <string.h>

/* How an EXIF orientation gets from an upright position to the stored one: swap, then mirror. */
static const struct turn {
    bool swap, mirror_x, mirror_y;
} turns[9] = {
    [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
    [5] = {true, false, false}, [6] = {true, false, true}, [7] = {true, true, true},
    [8] = {true, true, false},
};

static struct region stored_region(const struct image_file *file, struct region r)
{
    struct turn turn = turns[file->orientation];
    if (turn.swap)
        r = (struct region){r.top, r.left, r.bottom, r.right};
    if (turn.mirror_x)
        r = (struct region){file->size.width - r.right, r.top, file->size.width - r.left, r.bottom};
    if (turn.mirror_y)
        r = (struct region){r.left, file->size.height - r.bottom, r.right,
                            file->size.height - r.top};
    return r;
}

/* The upright (x, y) is the stored pixel of index origin + x * step_x + y * step_y. */
struct walk {
    ptrdiff_t origin, step_x, step_y;
};

static struct walk upright_walk(const struct image_file *file)
{
    struct turn turn = turns[file->orientation];
    struct region corner = stored_region(file, (struct region){0, 0, 1, 1});
    ptrdiff_t width = file->size.width;
    ptrdiff_t across = turn.mirror_x ? -1 : 1, down = turn.mirror_y ? -width : width;
    return (struct walk){corner.top * width + corner.left, turn.swap ? down : across,
                         turn.swap ? across : down};
}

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
        (LUMA_RED * pixel_channel(pixel, RED) + LUMA_GREEN * pixel_channel(pixel, GREEN) +
         LUMA_BLUE * pixel_channel(pixel, BLUE) + 0x8000) >>
        16;
    return pixel_make(grey, grey, grey);
}

static void flatten(const struct image_transform *transform, uint32_t *pixels, size_t width,
                    struct region region)
{
    for (int y = region.top; y < region.bottom; y++) {
        uint32_t *row = pixels + y * width;
        if (transform->config.has_background)
            for (int x = region.left; x < region.right; x++)
                row[x] = blend_onto(row[x], transform->config.background);
        if (transform->channels == 1)
            for (int x = region.left; x < region.right; x++)
                row[x] = to_grey(row[x]);
    }
}

static uint32_t *padded_canvas(const struct image_transform *transform, size_t count,
                               struct arena *arena)
{
    const uint8_t *color = transform->config.pad_color;
    uint32_t pad = pixel_make(color[RED], color[GREEN], color[BLUE]);
    pad = transform->channels == 1 ? to_grey(pad) : pad;
    uint32_t *canvas = arena_alloc(arena, count, sizeof *canvas);
    for (size_t i = 0; canvas && i < count; i++)
        canvas[i] = pad;
    return canvas;
}

ALWAYS_INLINE void write_values(const struct image_transform *transform, const uint32_t *canvas,
                                size_t count, char *row, size_t value_bytes)
{
    struct layout_axes axes = layout_axes(transform->config.layout);
    bool interleaved = axes.channels > axes.width;
    size_t step = value_bytes * (interleaved ? transform->channels : 1);
    for (int c = 0; c < transform->channels; c++) {
        const uint8_t *levels = (const uint8_t *)canvas + (transform->config.bgr ? BLUE - c : c);
        const uint64_t *values = transform->levels[c];
        char *first = row + c * value_bytes * (interleaved ? 1 : count);
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++)
            memcpy(first + i * step, &values[levels[i * sizeof *canvas]], value_bytes);
    }
}

/* A constant size makes each copy a single move. */
static void write_row(const struct image_transform *transform, const uint32_t *canvas, size_t count,
                      void *row)
{
    switch (dtype_size(transform->dtype)) {
    case 1: write_values(transform, canvas, count, row, 1); break;
    case 2: write_values(transform, canvas, count, row, 2); break;
    case 4: write_values(transform, canvas, count, row, 4); break;
    default: write_values(transform, canvas, count, row, 8);
    }
}

/* Only the positions that the crop keeps are computed. */
static struct resample_axis kept_axis(int original, int resized, int output, int offset)
{
    return (struct resample_axis){original, resized, (int)max_i64(-offset, 0),
                                  (int)min_i64(resized, output)};
}

static bool convert(const struct image_plan *plan, const struct image_transform *transform,
                    void *row, struct arena *arena, struct error *error)
{
    const struct image_file *file = &plan->file;
    struct resample_axis x =
        kept_axis(plan->original.width, plan->resized.width, plan->output.width, plan->offset_x);
    struct resample_axis y =
        kept_axis(plan->original.height, plan->resized.height, plan->output.height, plan->offset_y);
    if (!resample_axis_prepare(&x, &transform->config, arena) ||
        !resample_axis_prepare(&y, &transform->config, arena))
        return error_no_memory(error);

    struct region needed = stored_region(
        file, (struct region){x.source_first, y.source_first, x.source_end, y.source_end});
    void *pixels =
        arena_alloc(arena, (size_t)file->size.width * file->size.height, pixel_bytes(file));
    if (!pixels)
        return error_no_memory(error);
    if (!file->codec->decode(file, needed, pixels, error))
        return false;
    struct walk walk = upright_walk(file);
    if (file->is_deep) {
        struct deep_view deep = {(struct deep_pixel *)pixels + walk.origin, walk.step_x,
                                 walk.step_y};
        return deep_convert(plan, transform, deep, &x, &y, row, arena) || error_no_memory(error);
    }

    flatten(transform, pixels, file->size.width, needed);
    struct pixel_view upright = {(uint32_t *)pixels + walk.origin, walk.step_x, walk.step_y};
    size_t width = plan->output.width, count = width * plan->output.height;
    size_t corner = max_i64(plan->offset_y, 0) * width + max_i64(plan->offset_x, 0);
    uint32_t *canvas = padded_canvas(transform, count, arena);
    if (!canvas ||
        !resample(upright, &x, &y, (struct pixel_view){canvas + corner, 1, width}, arena))
        return error_no_memory(error);
    write_row(transform, canvas, count, row);
    return true;
}

bool image_convert(const struct image_plan *plan, const struct image_transform *transform,
                   void *row, struct error *error)
{
    struct arena arena = {0};
    bool ok = convert(plan, transform, row, &arena, error);
    arena_free(&arena);
    return ok;
}
