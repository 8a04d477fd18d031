/* Where an image lands in its tensor. Each mode rounds as the library that it is from. */
#include "server/processing/image/convert.h"

#include <inttypes.h>
#include <math.h>

static int at_least_1(double length)
{
    return (int)fmax(length, 1);
}

/* An open side follows the other in proportion, as a model that reads lines of text wants. */
static struct image_size resize_exact(struct image_size from, struct image_size to)
{
    if (!to.height && !to.width)
        return from;
    if (!to.width)
        to.width = at_least_1(rint((double)from.width * to.height / from.height));
    if (!to.height)
        to.height = at_least_1(rint((double)from.height * to.width / from.width));
    return to;
}

/* torchvision's Resize. */
static struct image_size resize_shorter_side(struct image_size from, int shorter, int max_longer)
{
    int64_t longer = shorter * max_i64(from.height, from.width) / min_i64(from.height, from.width);
    if (max_longer && longer > max_longer) {
        shorter = (int)max_i64((int64_t)max_longer * shorter / longer, 1);
        longer = max_longer;
    }
    return from.width <= from.height ? (struct image_size){(int)longer, shorter}
                                     : (struct image_size){shorter, (int)longer};
}

/* Transformers' processor for DETR, whose steps in floating point may fall a pixel short. */
static struct image_size resize_as_detr(struct image_size from, int shorter, int max_longer)
{
    double least = fmin(from.height, from.width), most = fmax(from.height, from.width);
    double exact = most / least * shorter > max_longer ? max_longer * least / most : shorter;
    if (rint(exact) == least)
        return from;
    int narrow = at_least_1(rint(exact)), wide = at_least_1(exact * most / least);
    return from.width < from.height ? (struct image_size){wide, narrow}
                                    : (struct image_size){narrow, wide};
}

/* Ultralytics's LetterBox. */
static struct image_size resize_to_fit(struct image_size from, struct image_size box)
{
    double scale = fmin((double)box.height / from.height, (double)box.width / from.width);
    return (struct image_size){at_least_1(rint(from.height * scale)),
                               at_least_1(rint(from.width * scale))};
}

static struct image_size resize(const struct image_config *config, struct image_size from)
{
    switch (config->resize) {
    case RESIZE_EXACT: return resize_exact(from, config->size);
    case RESIZE_SHORTER_SIDE:
        if (config->sizes_as_detr && config->max_size)
            return resize_as_detr(from, config->size.height, config->max_size);
        return resize_shorter_side(from, config->size.height, config->max_size);
    case RESIZE_LETTERBOX: return resize_to_fit(from, config->size);
    default: return from;
    }
}

static struct image_size padded(const struct image_config *config, struct image_size resized)
{
    struct image_size box = config->size;
    int multiple = config->pad_multiple;
    if (config->resize != RESIZE_LETTERBOX)
        return resized;
    if (!multiple)
        return box;
    return (struct image_size){resized.height + (box.height - resized.height) % multiple,
                               resized.width + (box.width - resized.width) % multiple};
}

static int centre_offset(const struct image_config *config, int resized, int output)
{
    if (resized <= output || config->crop_rounds_down)
        return (output - resized) / 2;
    return (int)rint((output - resized) / 2.0);
}

static void plan_shape(struct image_plan *plan, const struct image_transform *transform)
{
    struct layout_axes axes = layout_axes(transform->config.layout);
    plan->shape = (struct shape){axes.rank, {1}};
    if (axes.channels >= 0)
        plan->shape.dims[axes.channels] = transform->channels;
    plan->shape.dims[axes.height] = plan->output.height;
    plan->shape.dims[axes.width] = plan->output.width;
    plan->row_bytes = shape_count(&plan->shape) * dtype_size(transform->dtype);
}

/* As Pillow's draft mode: as far as the decoder can, while neither side needs enlarging after it.
 */
static int choose_shrink(const struct image_plan *plan)
{
    int shrink = plan->file.max_shrink;
    while (shrink > 1 && (plan->original.width / shrink < plan->resized.width ||
                          plan->original.height / shrink < plan->resized.height))
        shrink /= 2;
    return shrink;
}

bool image_plan(struct image_plan *plan, const struct image_transform *transform, const void *bytes,
                size_t size_bytes, int64_t max_pixels, struct error *error)
{
    const struct image_config *config = &transform->config;
    if (!image_probe(&plan->file, bytes, size_bytes, max_pixels, error) ||
        !(config->ignore_exif || image_orient(&plan->file, error)))
        return false;
    plan->file.is_deep &= transform->dtype != DTYPE_U8;
    struct image_size stored = plan->file.size, turned = {stored.width, stored.height};
    plan->original = plan->file.orientation > 4 ? turned : stored;
    plan->resized = resize(config, plan->original);

    struct image_size frame = padded(config, plan->resized);
    plan->output.height = config->crop.height ? config->crop.height : frame.height;
    plan->output.width = config->crop.width ? config->crop.width : frame.width;
    bool follows_file = !config->crop.height || !config->crop.width;
    if (follows_file && (int64_t)plan->output.width * plan->output.height > max_pixels)
        return error_fail(error, ERROR_LIMIT,
                          "an image of %dx%d pixels would be resized to %dx%d, over the limit of "
                          "%" PRId64 " (--max-image-pixels)",
                          plan->original.width, plan->original.height, plan->output.width,
                          plan->output.height, max_pixels);

    plan->scale_x = (double)plan->resized.width / plan->original.width;
    plan->scale_y = (double)plan->resized.height / plan->original.height;
    plan->offset_x = centre_offset(config, plan->resized.width, plan->output.width);
    plan->offset_y = centre_offset(config, plan->resized.height, plan->output.height);
    plan_shape(plan, transform);
    plan->file.shrink = config->fast_decode ? choose_shrink(plan) : 1;
    plan->decode_bytes = convert_bytes(plan) + plan->file.scratch_bytes;
    return true;
}
