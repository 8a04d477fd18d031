#include "server/repository/own/translation.h"

struct reading {
    struct translation translation;
    const struct config *config;
};

/* A config.json that cannot be parsed has been warned of already, as another tool's. */
static bool translate_folder(struct translation *translation)
{
    struct config_value config;
    if (!own_open(translation, CONFIG_FILE, &config) && translation->error->code != ERROR_INVALID)
        return false;
    *translation->error = (struct error){0};
    if (!transformers_translate(translation, config))
        return false;
    return own_get(config, "pretrained_cfg").json ? timm_translate(translation, config)
                                                  : preprocessor_translate(translation, config);
}

/* What the files say of one task is of no use for another. */
static bool settle_task(struct translation *translation, struct config_value root)
{
    enum task_kind task = translation->task;
    if (!task_read(config_get(root, "task"), &task, translation->error))
        return false;
    if (task != translation->task)
        json_object_del(translation->keys, "detect");
    if (task != translation->task || config_get(config_get(root, "classify"), "softmax").json)
        json_object_del(translation->keys, "classify");
    if (task)
        translation->lacks_memory |=
            json_object_set_new(translation->keys, "task", json_string(task_name(task))) != 0;
    return true;
}

static bool read_layer(void *context)
{
    struct reading *reading = context;
    struct translation *translation = &reading->translation;
    struct config_value root = config_root(reading->config);
    tabular_translate(translation);
    if (!ultralytics_translate(translation) || !translate_folder(translation) ||
        !settle_task(translation, root))
        return false;
    own_reconcile_image(translation, config_get(root, "image"));
    return (!translation->lacks_memory &&
            (!root.json || json_object_update_recursive(translation->keys, root.json) == 0)) ||
           error_no_memory(translation->error);
}

bool own_layer_read(struct own_layer *layer, const struct own_source *source,
                    const struct config *config, struct text *warnings, struct error *error)
{
    layer->document = *config;
    if (!(layer->document.root = json_object()))
        return error_no_memory(error);
    struct reading reading = {{source, layer, warnings, error, .keys = layer->document.root},
                              config};
    bool ok = arena_guard(&layer->arena, read_layer, &reading, error);
    for (int i = 0; i < reading.translation.file_count; i++)
        config_free(&reading.translation.files[i]);
    return ok;
}

void own_layer_free(struct own_layer *layer)
{
    json_decref(layer->document.root);
    json_decref(layer->labels);
    arena_free(&layer->arena);
}
