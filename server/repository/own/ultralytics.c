/* What Ultralytics's exporter writes into the metadata of an ONNX file. */
#include "server/repository/own/translation.h"

#include "server/processing/image/image.h"

#include <string.h>

static const char *find(const struct model_info *info, const char *key)
{
    for (int i = 0; i < info->metadata_count; i++)
        if (strcmp(info->metadata[i].key, key) == 0)
            return info->metadata[i].value;
    return "";
}

/* Makes a document of the entries that hold more than a word. */
static bool parse_entries(struct translation *translation, struct config_value *root)
{
    const struct own_source *source = translation->source;
    struct text json = {0};
    text_puts(&json, "{");
    for (const char *const *key = CONFIG_NAMES("names", "stride", "imgsz"); *key; key++) {
        const char *literal = find(source->info, *key);
        text_printf(&json, "%s\"%s\": ", json.length > 1 ? ", " : "", *key);
        python_to_json(*literal ? literal : "None", &json);
    }
    text_puts(&json, "}");
    struct config *document = &translation->files[translation->file_count++];
    bool ok = json.failed ? error_no_memory(translation->error)
                          : config_read_string(document, source->weights_path, json.data,
                                               translation->error);
    text_free(&json);
    *root = config_root(document);
    return ok;
}

/* YOLOv5 does not say, and its other kinds of model have other outputs. */
static const char *find_task(const struct model_info *info)
{
    const char *task = find(info, "task");
    return !*task && info->output_count == 1 && info->outputs->shape.rank == 3 ? "detect" : task;
}

static bool is_rtdetr(const struct model_info *info)
{
    return strstr(find(info, "head"), "RTDETR") ||
           strcasestr(find(info, "description"), "rt-detr") ||
           strcasestr(find(info, "description"), "rtdetr");
}

/* NULL if it finds no upright boxes. */
static const char *find_format(const struct model_info *info, const char *task)
{
    if (strcmp(task, "detect") != 0 && strcmp(task, "segment") != 0 && strcmp(task, "pose") != 0)
        return NULL;
    if (is_rtdetr(info))
        return "yolo_rtdetr";
    if (strcmp(find(info, "end2end"), "True") == 0 || strstr(find(info, "args"), "'nms': True"))
        return "yolo_boxes";
    return strcmp(task, "detect") == 0 ? "yolo" : "yolov8";
}

static bool read_image(struct translation *translation, struct config_value root, bool classifies)
{
    const struct model_info *info = translation->source->info;
    struct config_value size = own_get(root, "imgsz");
    int height = 0, width = 0, stride = 0;
    if (!config_list(size, 2, 2, &(int){0}, translation->error) ||
        !config_int(config_at(size, 0), 1, IMAGE_MAX_SIZE, &height, translation->error) ||
        !config_int(config_at(size, 1), 1, IMAGE_MAX_SIZE, &width, translation->error) ||
        !config_int(own_get(root, "stride"), 1, IMAGE_MAX_SIZE, &stride, translation->error))
        return false;
    translation->image_path = own_path(root);
    if (height)
        own_set_size(translation, "size", height, width);
    if (classifies && height) {
        own_set_size(translation, "crop", height, width);
        own_set(translation, "image", "resize",
                json_string(height == width ? "shorter_side" : "exact"));
        own_set(translation, "image", "scale", json_real(1 / 255.0));
        return true;
    }
    own_set(translation, "image", "preset", json_string("yolo"));
    if (is_rtdetr(info))
        own_set(translation, "image", "resize", json_string("exact"));
    else if (strstr(find(info, "args"), "'dynamic': True"))
        own_set(translation, "image", "pad_multiple", json_integer(stride));
    return true;
}

bool ultralytics_translate(struct translation *translation)
{
    const struct model_info *info = translation->source->info;
    if (!*find(info, "names") || !*find(info, "stride"))
        return true;
    struct config_value root;
    if (!parse_entries(translation, &root) || !own_read_labels(translation, own_get(root, "names")))
        return error_wrap(translation->error, "Ultralytics's metadata");
    const char *task = find_task(info), *format = find_format(info, task);
    bool classifies = strcmp(task, "classify") == 0;
    translation->task = format       ? TASK_OBJECT_DETECTION
                        : classifies ? TASK_IMAGE_CLASSIFICATION
                                     : TASK_NONE;
    if (format)
        own_set(translation, "detect", "format", json_string(format));
    return !*task || read_image(translation, root, classifies) ||
           error_wrap(translation->error, "Ultralytics's metadata");
}
