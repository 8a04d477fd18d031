/* The `image` block of a model's config: a preset, and the keys that override it. */
#include "server/processing/image/image.h"

#include <math.h>

#define IMAGENET_NORMALIZATION \
    .scale = 1 / 255.0, .mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}
#define CLIP_TRANSFORM                                                                         \
    .resize = RESIZE_SHORTER_SIDE, .preset_size = 224, .preset_crop = 224,                     \
    .filter = FILTER_BICUBIC, .scale = 1 / 255.0, .mean = {0.48145466, 0.4578275, 0.40821073}, \
    .std = {0.26862954, 0.26130258, 0.27577711}
#define KERAS_LOAD_IMG .preset_crop = 224, .filter = FILTER_NEAREST

enum { IMAGENET, KERAS_CAFFE, KERAS_TF, KERAS_TORCH, CLIP, OPEN_CLIP, YOLO, NO_PRESET };

static const char *const preset_names[NO_PRESET + 1] = {
    [IMAGENET] = "imagenet", [KERAS_CAFFE] = "keras_caffe",
    [KERAS_TF] = "keras_tf", [KERAS_TORCH] = "keras_torch",
    [CLIP] = "clip",         [OPEN_CLIP] = "open_clip",
    [YOLO] = "yolo",
};

static const struct image_config presets[] = {
    [IMAGENET] = {.resize = RESIZE_SHORTER_SIDE,
                  .preset_size = 256,
                  .preset_crop = 224,
                  IMAGENET_NORMALIZATION},
    [KERAS_CAFFE] = {KERAS_LOAD_IMG, .bgr = true, .scale = 1, .mean = {103.939, 116.779, 123.68},
                     .std = {1, 1, 1}},
    [KERAS_TF] = {KERAS_LOAD_IMG, .scale = 1 / 127.5, .mean = {1, 1, 1}, .std = {1, 1, 1}},
    [KERAS_TORCH] = {KERAS_LOAD_IMG, IMAGENET_NORMALIZATION},
    [CLIP] = {CLIP_TRANSFORM, .crop_rounds_down = true},
    [OPEN_CLIP] = {CLIP_TRANSFORM},
    [YOLO] = {.resize = RESIZE_LETTERBOX,
              .preset_crop = 640,
              .no_antialias = true,
              .pad_color = {114, 114, 114},
              .scale = 1 / 255.0,
              .std = {1, 1, 1}},
    [NO_PRESET] = {.scale = 1, .std = {1, 1, 1}},
};

/* One number for a square, or [height, width]. */
static bool read_size(struct config_value value, struct image_size *size, struct error *error)
{
    int count;
    if (!json_is_array(value.json))
        return config_int(value, 1, IMAGE_MAX_SIZE, &size->height, error) &&
               config_int(value, 1, IMAGE_MAX_SIZE, &size->width, error);
    return config_list(value, 2, 2, &count, error) &&
           config_int(config_at(value, 0), 1, IMAGE_MAX_SIZE, &size->height, error) &&
           config_int(config_at(value, 1), 1, IMAGE_MAX_SIZE, &size->width, error);
}

/* One channel's part of a value that is a number for all, or a list of one or three. */
static bool channel_value(struct config_value value, int channel, struct config_value *part,
                          struct error *error)
{
    size_t count = json_array_size(value.json);
    if (json_is_array(value.json) && count != 1 && count != 3)
        return config_fail(value, error, "expected one number or three, got %zu", count);
    *part = count ? config_at(value, channel % (int)count) : value;
    return true;
}

static bool read_numbers(struct config_value value, double numbers[3], struct error *error)
{
    struct config_value part;
    for (int c = 0; c < 3; c++)
        if (!channel_value(value, c, &part, error) || !config_number(part, &numbers[c], error))
            return false;
    return true;
}

static bool read_color(struct config_value value, uint8_t color[3], struct error *error)
{
    struct config_value part;
    for (int c = 0; c < 3; c++) {
        int level = color[c];
        if (!channel_value(value, c, &part, error) || !config_int(part, 0, 255, &level, error))
            return false;
        color[c] = (uint8_t)level;
    }
    return true;
}

static bool read_resampling(struct config_value block, struct image_config *config,
                            struct error *error)
{
    int filter = config->filter;
    bool antialias = !config->no_antialias, exif = true;
    if (!config_choice(config_get(block, "filter"),
                       CONFIG_NAMES("bilinear", "bicubic", "lanczos", "nearest"), &filter, error) ||
        !config_bool(config_get(block, "antialias"), &antialias, error) ||
        !config_bool(config_get(block, "fast_decode"), &config->fast_decode, error) ||
        !config_bool(config_get(block, "exif_orientation"), &exif, error))
        return false;
    config->filter = filter;
    config->no_antialias = !antialias;
    config->ignore_exif = !exif;
    return true;
}

/* The keys that belong to one kind of resize. */
static bool read_variant(struct config_value block, struct image_config *config,
                         struct error *error)
{
    struct config_value max_size = config_get(block, "max_size");
    struct config_value rounding = config_get(block, "size_rounding");
    struct config_value multiple = config_get(block, "pad_multiple");
    int as_detr = false;
    if (!config_int(max_size, 1, IMAGE_MAX_SIZE, &config->max_size, error) ||
        !config_choice(rounding, CONFIG_NAMES("torchvision", "detr"), &as_detr, error) ||
        !config_int(multiple, 1, IMAGE_MAX_SIZE, &config->pad_multiple, error))
        return false;
    config->sizes_as_detr = as_detr;
    if (config->resize != RESIZE_SHORTER_SIDE && max_size.json)
        return config_fail(max_size, error, "needs \"resize\": \"shorter_side\"");
    if (config->resize != RESIZE_LETTERBOX && multiple.json)
        return config_fail(multiple, error, "needs \"resize\": \"letterbox\"");
    return true;
}

static bool read_geometry(struct config_value block, struct image_config *config,
                          struct error *error)
{
    struct config_value size = config_get(block, "size"), crop = config_get(block, "crop");
    int resize = config->resize, rounds_down = config->crop_rounds_down;
    bool no_crop = json_is_false(crop.json);
    if (!config_choice(config_get(block, "resize"),
                       CONFIG_NAMES("exact", "shorter_side", "letterbox", "none"), &resize,
                       error) ||
        !read_size(size, &config->size, error) ||
        !(no_crop || read_size(crop, &config->crop, error)) ||
        !config_choice(config_get(block, "crop_rounding"), CONFIG_NAMES("even", "down"),
                       &rounds_down, error))
        return false;
    config->resize = resize;
    config->crop_rounds_down = rounds_down;
    config->no_crop = no_crop;

    if (resize == RESIZE_SHORTER_SIDE && config->size.height != config->size.width)
        return config_fail(size, error, "expected one number, the length of the shorter side");
    if (resize == RESIZE_NONE && size.json)
        return config_fail(size, error, "has no use with \"resize\": \"none\"");
    return read_variant(block, config, error);
}

/* Libraries divide by 255 in a step of their own, which is easy to miss when copying numbers. */
static bool check_implied_scale(struct config_value block, const struct image_config *config,
                                struct error *error)
{
    double mean = fmax(fabs(config->mean[0]), fmax(fabs(config->mean[1]), fabs(config->mean[2])));
    double std = fmin(config->std[0], fmin(config->std[1], config->std[2]));
    if (config->scale == 1 ? mean <= 1 && std < 1 : mean > 1)
        return config_fail(
            block, error,
            "mean and std do not suit a scale of %g; add \"scale\": "
            "0.00392156862745098 for values from 0 to 1, or \"scale\": 1 for 0 to 255",
            config->scale);
    return true;
}

static bool read_values(struct config_value block, struct image_config *config, struct error *error)
{
    struct config_value scale = config_get(block, "scale"), mean = config_get(block, "mean");
    struct config_value std = config_get(block, "std");
    struct config_value background = config_get(block, "background");
    int bgr = config->bgr;
    if (!config_choice(config_get(block, "color_order"), CONFIG_NAMES("rgb", "bgr"), &bgr, error))
        return false;
    /* A preset's numbers stay with their colours. */
    if (bgr != config->bgr) {
        struct image_config preset = *config;
        for (int c = 0; c < 3; c++) {
            config->mean[c] = preset.mean[2 - c];
            config->std[c] = preset.std[2 - c];
        }
    }
    config->bgr = bgr;
    config->has_background = background.json;
    config->normalization_given = scale.json || mean.json || std.json;

    if (!config_number(scale, &config->scale, error) || !read_numbers(mean, config->mean, error) ||
        !read_numbers(std, config->std, error) ||
        !read_color(background, config->background, error) ||
        !read_color(config_get(block, "pad_color"), config->pad_color, error))
        return false;
    if (config->scale == 0)
        return config_fail(scale, error, "must not be 0");
    if (config->std[0] == 0 || config->std[1] == 0 || config->std[2] == 0)
        return config_fail(std, error, "must not be 0");
    return scale.json || check_implied_scale(block, config, error);
}

bool image_config_read(struct config_value block, struct image_config *config, struct error *error)
{
    const char *const *keys = CONFIG_NAMES(
        "preset", "layout", "resize", "size", "max_size", "size_rounding", "crop", "crop_rounding",
        "pad_multiple", "pad_color", "filter", "antialias", "fast_decode", "exif_orientation",
        "background", "color_order", "scale", "mean", "std");
    int preset = NO_PRESET, layout = IMAGE_AUTO;
    if (!config_object(block, keys, error) ||
        !config_choice(config_get(block, "preset"), preset_names, &preset, error) ||
        !config_choice(config_get(block, "layout"),
                       CONFIG_NAMES("auto", "nchw", "nhwc", "nhw", "chw", "hwc"), &layout, error))
        return false;
    *config = presets[preset];
    config->present = block.json;
    config->layout = layout;
    return read_geometry(block, config, error) && read_resampling(block, config, error) &&
           read_values(block, config, error);
}
