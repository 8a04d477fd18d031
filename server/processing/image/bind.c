/* Settles what a config leaves open, from the type and shape of the model's input. */
#include "server/processing/image/layout.h"

#include <math.h>
#include <string.h>

static bool is_channels(const struct port *input, int axis)
{
    int64_t size = input->shape.dims[axis];
    const char *name = input->dim_names[axis];
    return size == 1 || size == 3 || (size < 0 && name && strcasestr(name, "channel"));
}

enum image_layout image_layout_of(const struct port *input)
{
    const int64_t *dims = input->shape.dims;
    if (input->shape.rank == 4 && is_channels(input, 1) != is_channels(input, 3))
        return is_channels(input, 1) ? IMAGE_NCHW : IMAGE_NHWC;
    if (input->shape.rank == 3 && (dims[0] == 3) != (dims[2] == 3))
        return dims[0] == 3 ? IMAGE_CHW : IMAGE_HWC;
    if (input->shape.rank == 3 && dims[0] <= 1 && dims[1] > 3 && dims[2] > 3)
        return IMAGE_NHW;
    return IMAGE_AUTO;
}

static bool bind_shape(struct image_transform *transform, const struct port *input,
                       struct error *error)
{
    struct image_config *config = &transform->config;
    int rank = input->shape.rank;
    if (!dtype_in(input->dtype, DTYPES_FLOAT) && input->dtype != DTYPE_U8)
        return error_fail(error, ERROR_INVALID, "only float and UINT8 inputs take images");
    if (rank != RANK_UNKNOWN && rank != 3 && rank != 4)
        return error_fail(error, ERROR_INVALID,
                          "only inputs of 3 or 4 axes take images; send this one a tensor");
    if (config->layout == IMAGE_AUTO)
        config->layout = image_layout_of(input);
    if (config->layout == IMAGE_AUTO)
        return error_fail(error, ERROR_INVALID,
                          "its shape does not show an axis of 1 or 3 colour channels; if it takes "
                          "images, set image.layout to %s",
                          rank == 4   ? "nchw or nhwc"
                          : rank == 3 ? "nhw, chw or hwc"
                                      : "nchw, nhwc, nhw, chw or hwc");

    struct layout_axes axes = layout_axes(config->layout);
    if (rank != RANK_UNKNOWN && rank != axes.rank)
        return error_fail(error, ERROR_INVALID, "image.layout has %d axes", axes.rank);
    static const int64_t all_free[] = {-1, -1, -1, -1};
    const int64_t *dims = rank == RANK_UNKNOWN ? all_free : input->shape.dims;
    int64_t channels = axes.channels < 0 ? 1 : dims[axes.channels] < 0 ? 3 : dims[axes.channels];
    int64_t height = dims[axes.height], width = dims[axes.width];
    if ((channels != 1 && channels != 3) || height == 0 || width == 0 ||
        max_i64(height, width) > IMAGE_MAX_SIZE)
        return error_fail(error, ERROR_INVALID,
                          "an image has 1 or 3 channels, and is resized to at most %d on a side",
                          IMAGE_MAX_SIZE);
    transform->channels = (int)channels;
    transform->has_batch_axis = axes.batch >= 0;
    transform->fixed = (struct image_size){(int)max_i64(height, 0), (int)max_i64(width, 0)};
    return true;
}

static bool size_is_open(struct image_size size)
{
    return size.height == 0 && size.width == 0;
}

static bool size_fits(struct image_size size, struct image_size fixed)
{
    return (!fixed.height || size.height == fixed.height) &&
           (!fixed.width || size.width == fixed.width);
}

/* The output's size is the `crop` key's, or else the model's, or else the preset's. */
static bool bind_sizes(struct image_config *config, struct image_size fixed, struct error *error)
{
    bool crop_given = !size_is_open(config->crop), size_given = !size_is_open(config->size);
    struct image_size preset = {config->preset_crop, config->preset_crop};
    struct image_size output = crop_given ? config->crop : size_is_open(fixed) ? preset : fixed;
    int longer = (int)max_i64(output.height, output.width);

    if (config->resize == RESIZE_NONE) {
        config->crop = crop_given ? output : fixed;
    } else if (config->resize == RESIZE_SHORTER_SIDE) {
        /* A preset keeps its margin at any size: 256 for a crop of 224 becomes 342 for 299. */
        double margin = config->preset_size ? (double)config->preset_size / config->preset_crop : 1;
        if (!size_given)
            config->size.height = config->size.width = (int)lround(longer * margin);
        config->crop = output;
    } else if (!size_given) {
        config->size = output;
    }
    if (config->no_crop)
        config->crop = (struct image_size){0};

    bool keeps_aspect = config->resize == RESIZE_SHORTER_SIDE || config->resize == RESIZE_NONE;
    if ((config->resize == RESIZE_SHORTER_SIDE || config->resize == RESIZE_LETTERBOX) &&
        (!config->size.height || !config->size.width))
        return error_fail(error, ERROR_INVALID, "its size is free, so image.size is needed");
    if (config->pad_multiple && (crop_given || !size_is_open(fixed)))
        return error_fail(error, ERROR_INVALID,
                          "image.pad_multiple needs a free height and width, and no crop");
    if (keeps_aspect || crop_given ? !size_fits(config->crop, fixed)
                                   : !size_fits(config->size, fixed))
        return error_fail(error, ERROR_INVALID,
                          "image.%s gives another height or width; leave it out to use the model's",
                          keeps_aspect || crop_given ? "crop" : "size");
    return true;
}

static bool bind_levels(struct image_transform *transform, struct error *error)
{
    const struct image_config *config = &transform->config;
    bool is_float = dtype_in(transform->dtype, DTYPES_FLOAT);
    if (is_float && !config->present)
        return error_fail(error, ERROR_INVALID,
                          "it needs an \"image\" block in config.json (or --set image.KEY=VALUE) "
                          "that repeats the preprocessing of the model's training; any other gives "
                          "wrong answers. A preprocessor_config.json beside the model is read in "
                          "its place. docs/images.md lists the keys, and which library each preset "
                          "reproduces");
    if (!is_float && config->normalization_given)
        return error_fail(error, ERROR_INVALID,
                          "it takes levels from 0 to 255, so leave out image.scale, mean and std");

    for (int c = 0; c < 3; c++) {
        if (is_float && transform->channels == 1 &&
            (config->mean[c] != config->mean[0] || config->std[c] != config->std[0]))
            return error_fail(error, ERROR_INVALID,
                              "it has one channel, so image.mean and std need one number each");
        for (int level = 0; level < 256; level++) {
            double value = (level * config->scale - config->mean[c]) / config->std[c];
            struct tensor slot = {transform->dtype, .data = &transform->levels[c][level]};
            tensor_set(&slot, 0, is_float ? value : level);
        }
    }
    return true;
}

bool image_transform_bind(struct image_transform *transform, const struct image_config *config,
                          const struct port *input, struct error *error)
{
    *transform = (struct image_transform){.dtype = input->dtype};
    if (config && config->present)
        transform->config = *config;
    else
        transform->config.std[0] = transform->config.std[1] = transform->config.std[2] = 1;
    if (bind_shape(transform, input, error) &&
        bind_sizes(&transform->config, transform->fixed, error) && bind_levels(transform, error))
        return true;
    return error_wrap(error, "input '%s' (%s %s) cannot take an image", input->name,
                      dtype_name(input->dtype), shape_string(&input->shape));
}

struct image_transform image_transform_to_levels(const struct image_transform *transform)
{
    struct image_transform bytes = *transform;
    bytes.dtype = DTYPE_U8;
    for (int c = 0; c < 3; c++)
        for (int level = 0; level < 256; level++)
            tensor_set(&(struct tensor){DTYPE_U8, .data = &bytes.levels[c][level]}, 0, level);
    return bytes;
}

bool image_usual_shape(const struct image_transform *transform, struct shape *shape)
{
    enum { EXAMPLE_SIDE = 224 };
    const struct image_config *config = &transform->config;
    bool fills_size = config->resize == RESIZE_EXACT ||
                      (config->resize == RESIZE_LETTERBOX && !config->pad_multiple);
    struct image_size size = size_is_open(config->crop) && fills_size ? config->size : config->crop;
    struct layout_axes axes = layout_axes(config->layout);
    *shape = (struct shape){axes.rank, {1}};
    if (axes.channels >= 0)
        shape->dims[axes.channels] = transform->channels;
    shape->dims[axes.height] = size.height ?: EXAMPLE_SIDE;
    shape->dims[axes.width] = size.width ?: EXAMPLE_SIDE;
    return size.height && size.width;
}
