/* Transformers' preprocessor_config.json, which leaves much to the defaults of its class. */
#include "server/repository/own/translation.h"

#include "server/processing/image/image.h"

#include <fnmatch.h>
#include <string.h>

enum { NEAREST, LANCZOS, BILINEAR, BICUBIC, FILTER_COUNT }; /* by Pillow's numbers */
enum { CONVNEXT_STRETCHES_FROM = 384 };

struct levels {
    double mean[3], std[3];
};

static const struct levels HALVES = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
static const struct levels IMAGENET = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
static const struct levels CLIP = {{0.48145466, 0.4578275, 0.40821073},
                                   {0.26862954, 0.26130258, 0.27577711}};
static const struct levels UNCHANGED = {{0, 0, 0}, {1, 1, 1}};

enum trait {
    SHORTER = 1 << 0,        /* its default size, and a bare number, are the shorter side's */
    BARE_SHORTER = 1 << 1,   /* only a bare number is */
    CROPS = 1 << 2,          /* unless it is told not to */
    NO_NORMALIZING = 1 << 3, /* unless it is told to */
    AS_CONVNEXT = 1 << 4,
    AS_POOLFORMER = 1 << 5,
    AS_LEVIT = 1 << 6,
    AS_DETR = 1 << 7,
    AS_MOBILEVIT = 1 << 8,
    AS_EFFICIENTNET = 1 << 9,
};

static const struct image_class {
    const char *names, *model_types;
    const struct levels *levels;
    int size, crop, resample;
    unsigned traits;
} CLASSES[] = {
    {"ViT", "vit|vit_mae|vit_msn|swin|swinv2|swiftformer|dinat|ijepa", &HALVES, 224, 0, BILINEAR},
    {"ConvNext", "resnet|regnet|convnext|convnextv2|cvt", &HALVES, 384, 0, BICUBIC,
     SHORTER | AS_CONVNEXT},
    {"Bit|CLIP", "bit|dinov2|focalnet|hiera|clip", &CLIP, 224, 224, BICUBIC, SHORTER | CROPS},
    {"DINOv3ViT", "dinov3_vit", &IMAGENET, 224, 0, BILINEAR},
    {"DeiT", "deit", &HALVES, 256, 224, BICUBIC, CROPS},
    {"Beit", "beit|data2vec-vision", &HALVES, 224, 224, BICUBIC},
    {"Siglip", "siglip", &HALVES, 224, 0, BICUBIC, BARE_SHORTER},
    {"MobileNetV1|MobileNetV2", "mobilenet_v1|mobilenet_v2", &HALVES, 256, 224, BILINEAR,
     SHORTER | CROPS},
    {"MobileViT", "mobilevit|mobilevitv2", &HALVES, 224, 256, BICUBIC,
     SHORTER | CROPS | AS_MOBILEVIT},
    {"EfficientNet", "efficientnet", &HALVES, 346, 289, BICUBIC, AS_EFFICIENTNET},
    {"PoolFormer", "poolformer", &IMAGENET, 224, 224, BICUBIC, SHORTER | CROPS | AS_POOLFORMER},
    {"Levit", "levit", &IMAGENET, 224, 224, BICUBIC, SHORTER | CROPS | AS_LEVIT},
    {"Segformer", "segformer|upernet", &IMAGENET, 512, 0, BILINEAR},
    {"DPT", "dpt", &HALVES, 384, 0, BICUBIC},
    {"Detr|ConditionalDetr|DeformableDetr",
     "detr|table-transformer|conditional_detr|deformable_detr", &IMAGENET, 800, 0, BILINEAR,
     SHORTER | AS_DETR},
    {"RTDetr", "rt_detr", &IMAGENET, 640, 0, BILINEAR, NO_NORMALIZING},
};

/* Each changes the pixels unless it is false or 1. Transformers ignores any key that is unknown. */
static const char *const UNBUILT_KEYS[] = {
    "pad_size",           "size_divisor",    "keep_aspect_ratio",
    "ensure_multiple_of", "use_square_size", "auto_map",
};

/* Either a height and a width, or a shorter side and perhaps a cap on the longer. */
struct size {
    int height, width, shorter, longer;
};

struct preprocessor {
    struct translation *translation;
    struct config_value root;
    const struct image_class *kind;
    const char *unbuilt; /* why it cannot be followed, or NULL */
};

static const struct image_class *find_class(struct translation *translation, const char *name,
                                            const char *model_type)
{
    for (const struct image_class *kind = CLASSES; kind < CLASSES + COUNT_OF(CLASSES); kind++) {
        const char *pattern =
            *name ? arena_printf(&translation->layer->arena,
                                 "@(%s)@(ImageProcessor|FeatureExtractor)?(Fast|Pil)", kind->names)
                  : arena_printf(&translation->layer->arena, "@(%s)", kind->model_types);
        if (fnmatch(pattern, *name ? name : model_type, FNM_EXTMATCH) == 0)
            return kind;
    }
    return NULL;
}

static bool read_flag(const struct preprocessor *preprocessor, const char *key, bool *flag)
{
    return config_bool(own_get(preprocessor->root, key), flag, preprocessor->translation->error);
}

/* ---- Geometry -------------------------------------------------------------------------------- */

static bool read_side(struct config_value value, int *side, struct error *error)
{
    return config_int(value, 1, IMAGE_MAX_SIZE, side, error);
}

/* Leaves `size` alone if the value is absent. */
static bool read_size(struct config_value value, bool is_bare_square, struct size *size,
                      struct error *error)
{
    if (!value.json)
        return true;
    *size = (struct size){0};
    if (json_is_array(value.json))
        return config_list(value, 2, 2, &(int){0}, error) &&
               read_side(config_at(value, 0), &size->height, error) &&
               read_side(config_at(value, 1), &size->width, error);
    if (!json_is_object(value.json))
        return is_bare_square
                   ? read_side(value, &size->height, error) && read_side(value, &size->width, error)
                   : read_side(value, &size->shorter, error);
    return read_side(own_get(value, "height"), &size->height, error) &&
           read_side(own_get(value, "width"), &size->width, error) &&
           read_side(own_get(value, "shortest_edge"), &size->shorter, error) &&
           read_side(own_get(value, "longest_edge"), &size->longer, error);
}

/* Some classes resize to more than `size`, so as to leave a margin to crop. */
static bool add_margin(struct preprocessor *preprocessor, struct size *size, struct size *crop)
{
    unsigned traits = preprocessor->kind->traits;
    struct error *error = preprocessor->translation->error;
    struct config_value value = own_get(preprocessor->root, "crop_pct");
    double share = traits & AS_POOLFORMER ? 0.9 : 0.875;
    if (traits & AS_LEVIT)
        size->shorter = (int)(256 / 224.0 * size->shorter);
    if (!(traits & (AS_CONVNEXT | AS_POOLFORMER)))
        return true;
    if (!config_number(value, &share, error))
        return false;
    if (share < 0.1 || share > 10)
        return config_fail(value, error, "expected the share of the image that is kept");
    int side = size->shorter ?: size->height;
    if (!size->shorter && (traits & AS_CONVNEXT || size->height != size->width))
        preprocessor->unbuilt = "its \"size\" does not go with its class";
    if (traits & AS_CONVNEXT && side >= CONVNEXT_STRETCHES_FROM) {
        *size = (struct size){side, side};
        return true;
    }
    *size = (struct size){.shorter = (int)(side / share)};
    if (traits & AS_CONVNEXT && !crop->height)
        *crop = (struct size){side, side};
    return true;
}

static void write_geometry(struct translation *translation, bool resizes, struct size size,
                           struct size crop)
{
    own_set(translation, "image", "resize",
            json_string(!resizes       ? "none"
                        : size.shorter ? "shorter_side"
                                       : "exact"));
    if (resizes)
        own_set_size(translation, "size", size.shorter ?: size.height, size.shorter ?: size.width);
    if (resizes && size.shorter && size.longer) {
        own_set(translation, "image", "max_size", json_integer(size.longer));
        own_set(translation, "image", "size_rounding", json_string("detr"));
    }
    if (crop.height) {
        own_set_size(translation, "crop", crop.height, crop.width);
        own_set(translation, "image", "crop_rounding", json_string("down"));
    } else if (resizes && size.shorter) {
        own_set(translation, "image", "crop", json_false());
    }
}

static bool read_geometry(struct preprocessor *preprocessor)
{
    const struct image_class *kind = preprocessor->kind;
    struct config_value root = preprocessor->root, given = own_get(root, "size");
    struct error *error = preprocessor->translation->error;
    bool is_square = !(kind->traits & SHORTER), resizes = true, crops = kind->traits & CROPS;
    struct size size =
        is_square ? (struct size){kind->size, kind->size} : (struct size){.shorter = kind->size};
    struct size crop = {kind->crop, kind->crop};
    if (!read_flag(preprocessor, "do_resize", &resizes) ||
        !read_flag(preprocessor, "do_center_crop", &crops) ||
        !read_size(given, is_square && !(kind->traits & BARE_SHORTER), &size, error) ||
        !read_size(own_get(root, "crop_size"), true, &crop, error))
        return false;
    if (kind->traits & AS_DETR && !json_is_object(given.json)) {
        size.longer = 1333;
        if (given.json && !read_side(own_get(root, "max_size"), &size.longer, error))
            return false;
    }
    if (resizes && !size.shorter && !(size.height && size.width))
        preprocessor->unbuilt = "its kind of \"size\" is not supported";
    if (crops && !(crop.height && crop.width))
        preprocessor->unbuilt = "it crops, and its \"crop_size\" has no height and width";
    if (!crops)
        crop = (struct size){0};
    if (resizes && !add_margin(preprocessor, &size, &crop))
        return false;
    write_geometry(preprocessor->translation, resizes, size, crop);
    return true;
}

/* ---- Values ---------------------------------------------------------------------------------- */

static bool read_filter(struct preprocessor *preprocessor)
{
    static const char *const NAMES[] = {"nearest", "lanczos", "bilinear", "bicubic"};
    int resample = preprocessor->kind->resample;
    if (!config_int(own_get(preprocessor->root, "resample"), 0, 5, &resample,
                    preprocessor->translation->error))
        return false;
    if (resample < FILTER_COUNT)
        own_set(preprocessor->translation, "image", "filter", json_string(NAMES[resample]));
    else
        preprocessor->unbuilt = "the filter of its \"resample\" is not supported";
    return true;
}

static bool read_levels(struct preprocessor *preprocessor)
{
    struct translation *translation = preprocessor->translation;
    struct config_value root = preprocessor->root;
    unsigned traits = preprocessor->kind->traits;
    struct levels levels = *preprocessor->kind->levels;
    double scale = 1 / 255.0;
    bool rescales = true, normalizes = !(traits & NO_NORMALIZING);
    bool flips = true, offsets = false, divides_twice = true;
    if (!read_flag(preprocessor, "do_rescale", &rescales) ||
        !read_flag(preprocessor, "do_normalize", &normalizes) ||
        !read_flag(preprocessor, "do_flip_channel_order", &flips) ||
        !read_flag(preprocessor, "rescale_offset", &offsets) ||
        !read_flag(preprocessor, "include_top", &divides_twice) ||
        !config_number(own_get(root, "rescale_factor"), &scale, translation->error) ||
        !own_read_channels(own_get(root, "image_mean"), levels.mean, translation->error) ||
        !own_read_channels(own_get(root, "image_std"), levels.std, translation->error))
        return false;
    struct levels used = normalizes && !(traits & AS_MOBILEVIT) ? levels : UNCHANGED;
    for (int c = 0; traits & AS_EFFICIENTNET && c < 3; c++) {
        used.mean[c] += rescales && offsets;
        used.std[c] *= divides_twice ? levels.std[c] : 1;
    }
    if (traits & AS_MOBILEVIT && flips)
        own_set(translation, "image", "color_order", json_string("bgr"));
    own_set_levels(translation, rescales ? scale : 1, used.mean, used.std);
    return true;
}

/* ---- The file -------------------------------------------------------------------------------- */

static void find_unbuilt_key(struct preprocessor *preprocessor)
{
    for (int i = 0; i < COUNT_OF(UNBUILT_KEYS); i++) {
        const json_t *value = own_get(preprocessor->root, UNBUILT_KEYS[i]).json;
        if (value && !json_is_false(value) && json_number_value(value) != 1)
            preprocessor->unbuilt = arena_printf(&preprocessor->translation->layer->arena,
                                                 "its \"%s\" is not supported", UNBUILT_KEYS[i]);
    }
}

/* With no config.json of Transformers' either, only the file's own keys can tell. */
static const struct image_class *guess_class(struct translation *translation,
                                             struct config_value root)
{
    if (!own_get(root, "size").json || !own_get(root, "image_mean").json)
        return NULL;
    const char *name = own_get(root, "crop_pct").json    ? "ConvNextImageProcessor"
                       : own_get(root, "crop_size").json ? "BitImageProcessor"
                                                         : "ViTImageProcessor";
    text_printf(translation->warnings,
                "%s does not give its \"image_processor_type\", which is taken to be %s\n",
                own_path(root), name);
    return find_class(translation, name, "");
}

bool preprocessor_translate(struct translation *translation, struct config_value config)
{
    struct config_value root;
    if (!own_open(translation, PROCESSOR_FILE, &root))
        return false;
    root = own_get(root, "image_processor");
    if (!root.json && !own_open(translation, PREPROCESSOR_FILE, &root))
        return false;
    bool is_for_sound = own_get(root, "sampling_rate").json;
    if (!root.json || is_for_sound)
        return true;

    const char *name = own_string(root, "image_processor_type");
    name = *name ? name : own_string(root, "feature_extractor_type");
    const char *model_type = own_string(config, "model_type");
    struct preprocessor preprocessor = {translation, root,
                                        find_class(translation, name, model_type)};
    if (!*name && !*model_type)
        preprocessor.kind = guess_class(translation, root);
    json_object_del(translation->keys, "image");
    translation->image_path = own_path(root);
    find_unbuilt_key(&preprocessor);
    if (!preprocessor.kind)
        preprocessor.unbuilt = arena_printf(&translation->layer->arena,
                                            "its class (%.60s) is not one that inferd knows",
                                            *name ? name : "not named");
    else if (!read_geometry(&preprocessor) || !read_filter(&preprocessor) ||
             !read_levels(&preprocessor))
        return false;
    if (preprocessor.unbuilt)
        own_refuse_images(translation, own_path(root), preprocessor.unbuilt);
    return true;
}
