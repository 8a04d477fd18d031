/* Where the user's "image" block meets that of the model's own files. */
#include "server/repository/own/translation.h"

#include "server/processing/image/image.h"

#include <math.h>

/* Numbers are often typed with fewer digits than a file has. */
#define LEVEL_TOLERANCE 1e-3

/* The block as it is settled for the first input that can take it. */
static bool settle(const struct model_info *info, json_t *block, struct image_config *settled,
                   struct error *why)
{
    struct config document = {.root = block};
    struct image_config config;
    if (!image_config_read(config_root(&document), &config, why))
        return false;
    struct error later;
    for (int i = 0; i < info->input_count; i++) {
        struct image_transform transform;
        if (image_transform_bind(&transform, &config, &info->inputs[i], i ? &later : why)) {
            *settled = transform.config;
            return true;
        }
    }
    return false;
}

/* One that says both where the pixels go and what they become takes nothing from the files. */
static bool stands_alone(struct config_value block)
{
    return config_get(block, "preset").json ||
           (config_get(block, "scale").json &&
            (config_get(block, "size").json || config_get(block, "crop").json));
}

/* The sizes of one way to resize do not suit another, but for that of the result. */
static void drop_other_geometry(struct translation *translation, json_t *own, json_t *resize)
{
    if (!resize || json_equal(resize, json_object_get(own, "resize")))
        return;
    json_t *crop = json_object_get(own, "crop");
    if (crop && !json_is_false(crop))
        own_set(translation, "image", "size", json_incref(crop));
    for (const char *const *key = CONFIG_NAMES("crop", "max_size", "size_rounding"); *key; key++)
        json_object_del(own, *key);
    if (strcmp(json_string_value(resize) ?: "", "letterbox") != 0)
        json_object_del(own, "pad_multiple");
    if (strcmp(json_string_value(resize) ?: "", "none") == 0)
        json_object_del(own, "size");
}

static bool is_near(double a, double b)
{
    return fabs(a - b) <= LEVEL_TOLERANCE * fmax(fabs(a), fabs(b));
}

static bool same_levels(const struct image_config *a, const struct image_config *b)
{
    for (int c = 0; c < 3; c++)
        if (!is_near(a->scale / a->std[c], b->scale / b->std[c]) ||
            !is_near(a->mean[c] / a->std[c], b->mean[c] / b->std[c]))
            return false;
    return true;
}

static bool same_size(struct image_size a, struct image_size b)
{
    return a.height == b.height && a.width == b.width;
}

static void warn_of_differences(struct translation *translation, const struct image_config *own,
                                const struct image_config *used, const char *own_block)
{
    const struct {
        const char *name;
        bool differs;
    } aspects[] = {
        {"resize", own->resize != used->resize},
        {"size", !same_size(own->size, used->size) || own->max_size != used->max_size ||
                     own->sizes_as_detr != used->sizes_as_detr ||
                     own->pad_multiple != used->pad_multiple},
        {"crop", own->resize == used->resize && !same_size(own->crop, used->crop)},
        {"crop_rounding",
         own->crop.height && used->crop.height && own->crop_rounds_down != used->crop_rounds_down},
        {"filter", own->filter != used->filter || own->no_antialias != used->no_antialias},
        {"color_order", own->bgr != used->bgr},
        {"scale, mean or std", !same_levels(own, used)},
    };
    const char *names = "";
    for (int i = 0; i < COUNT_OF(aspects); i++)
        if (aspects[i].differs)
            names = arena_printf(&translation->layer->arena, "%s%s%s", names, *names ? "; " : "",
                                 aspects[i].name);
    if (*names)
        text_printf(translation->warnings,
                    "\"image\" is used, but disagrees with %s (%s), which comes to %s\n",
                    translation->image_path, names, own_block);
}

static const char *describe(struct translation *translation, const json_t *block)
{
    enum { MAX_BYTES = 512 };
    char *text = arena_new(&translation->layer->arena, char, MAX_BYTES + 1);
    json_dumpb(block, text, MAX_BYTES, JSON_REAL_PRECISION(9));
    return text;
}

void own_reconcile_image(struct translation *translation, struct config_value block)
{
    const struct model_info *info = translation->source->info;
    json_t *own = json_object_get(translation->keys, "image");
    if (!own || block.is_null)
        return;
    const char *own_block = describe(translation, own);
    struct image_config theirs, used;
    struct error why = {ERROR_INVALID, "the model has no input"}, unused;
    bool fits = settle(info, own, &theirs, &why);
    if (stands_alone(block))
        json_object_clear(own);
    drop_other_geometry(translation, own, config_get(block, "resize").json);
    translation->lacks_memory |=
        json_is_object(block.json) && json_object_update(own, block.json) != 0;
    bool both_fit = settle(info, own, &used, &unused);
    if (fits && both_fit)
        warn_of_differences(translation, &theirs, &used, own_block);
    else if (!fits && (!both_fit || stands_alone(block)))
        own_refuse_images(translation, translation->image_path, why.message);
}
