/* timm's config.json. Its test_ keys are for benchmarks, and timm leaves them too. */
#include "server/repository/own/translation.h"

#include "server/processing/image/image.h"

#include <math.h>
#include <string.h>

/* The labels are those that Transformers gives, and timm takes any 1000 classes for ImageNet's. */
static bool read_labels(struct translation *translation, struct config_value config,
                        int64_t class_count)
{
    struct config_value pretrained = own_get(config, "pretrained_cfg"), borrowed;
    if (!own_read_labels(translation, own_get(config, "label_names")) ||
        !own_read_labels(translation, own_get(pretrained, "label_names")) ||
        !own_read_labels(translation, own_get(pretrained, "labels")))
        return false;
    struct own_layer *layer = translation->layer;
    if (layer->labels || !translation->source->wants_labels || class_count != IMAGENET_CLASSES)
        return true;
    const char *path = hub_imagenet_config(translation->source->folder, &layer->arena);
    if (path && !(own_open(translation, path, &borrowed) &&
                  own_read_labels(translation, own_get(borrowed, "id2label"))))
        return false;
    if (!layer->labels)
        text_printf(translation->warnings,
                    "%s has no labels, so classes are named by index. If they are ImageNet's, %s\n",
                    own_path(config),
                    path ? "inferd pull fetches their names"
                         : "run this in its folder: python -c \"import timm.data as d; "
                           "print(*d.ImageNetInfo().label_descriptions(), sep=chr(10))\" > "
                           "labels.txt");
    return true;
}

static bool read_image(struct translation *translation, struct config_value pretrained)
{
    struct error *error = translation->error;
    struct config_value size = own_get(pretrained, "input_size");
    struct config_value share_value = own_get(pretrained, "crop_pct");
    double mean[] = {0.485, 0.456, 0.406}, std[] = {0.229, 0.224, 0.225}, share = 0.875;
    int height = 224, width = 224;
    const char *filter = "bicubic", *mode = "center";
    if (!config_list(size, 3, 3, &(int){0}, error) ||
        !config_int(config_at(size, 1), 1, IMAGE_MAX_SIZE, &height, error) ||
        !config_int(config_at(size, 2), 1, IMAGE_MAX_SIZE, &width, error) ||
        !config_number(share_value, &share, error) ||
        !config_string(own_get(pretrained, "interpolation"), &filter, error) ||
        !config_string(own_get(pretrained, "crop_mode"), &mode, error) ||
        !own_read_channels(own_get(pretrained, "mean"), mean, error) ||
        !own_read_channels(own_get(pretrained, "std"), std, error))
        return false;
    if (share < 0.1 || share > 10)
        return config_fail(share_value, error, "expected the share of the image that is kept");

    bool squashes = strcmp(mode, "squash") == 0;
    own_set(translation, "image", "resize", json_string(squashes ? "exact" : "shorter_side"));
    own_set_size(translation, "size", (int)floor(height / share), (int)floor(width / share));
    own_set_size(translation, "crop", height, width);
    own_set(translation, "image", "filter", json_string(filter));
    own_set_levels(translation, 1 / 255.0, mean, std);
    translation->image_path = own_path(pretrained);
    if (!squashes && (strcmp(mode, "center") != 0 || height != width))
        own_refuse_images(translation, own_path(pretrained),
                          "its \"crop_mode\" is not supported at that \"input_size\"");
    return true;
}

bool timm_translate(struct translation *translation, struct config_value config)
{
    struct config_value pretrained = own_get(config, "pretrained_cfg");
    struct config_value classes = own_get(config, "num_classes");
    int64_t class_count = -1;
    if (!config_int64(classes.json ? classes : own_get(pretrained, "num_classes"), 0, INT64_MAX,
                      &class_count, translation->error))
        return false;
    if (strcmp(translation->source->info->outputs[0].name, "last_hidden_state") == 0)
        class_count = 0; /* The head was left off. */
    translation->task = class_count ? TASK_IMAGE_CLASSIFICATION : TASK_IMAGE_FEATURE_EXTRACTION;
    return (!class_count || read_labels(translation, config, class_count)) &&
           read_image(translation, pretrained);
}
