#include "server/repository/own/translation.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CLASSES = 1 << 20 };

bool own_open(struct translation *translation, const char *name, struct config_value *root)
{
    struct config *file = &translation->files[translation->file_count++];
    const char *folder = translation->source->folder;
    const char *path = *name == '/' || !folder
                           ? name
                           : arena_printf(&translation->layer->arena, "%s/%s", folder, name);
    bool ok =
        !folder || access(path, F_OK) != 0 || config_read_file(file, path, translation->error);
    *root = (struct config_value){file, ok ? file->root : NULL};
    return ok;
}

struct config_value own_get(struct config_value object, const char *key)
{
    struct config_value value = config_get(object, key);
    value.is_null = false;
    return value;
}

const char *own_string(struct config_value object, const char *key)
{
    return json_string_value(json_object_get(object.json, key)) ?: "";
}

const char *own_path(struct config_value value)
{
    return value.config->files[0].path;
}

void own_set(struct translation *translation, const char *block, const char *key, json_t *value)
{
    if (!json_object_get(translation->keys, block))
        json_object_set_new(translation->keys, block, json_object());
    if (json_object_set_new(json_object_get(translation->keys, block), key, value) != 0)
        translation->lacks_memory = true;
}

/* ---- Labels ---------------------------------------------------------------------------------- */

/* A class that has no name is called by its number. */
static bool put_label(struct translation *translation, size_t class, struct config_value name)
{
    json_t *labels = translation->layer->labels;
    while (json_array_size(labels) <= class)
        if (json_array_append_new(labels, json_sprintf("%zu", json_array_size(labels))) != 0)
            return error_no_memory(translation->error);
    if (json_is_number(name.json) || json_is_boolean(name.json)) {
        char *written = json_dumps(name.json, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        translation->lacks_memory |= json_array_set_new(labels, class, json_string(written)) != 0;
        json_free_string(written);
        return true;
    }
    const char *label = "";
    if (!config_string(name, &label, translation->error))
        return false;
    if (*label)
        json_array_set(labels, class, name.json);
    return true;
}

bool own_read_labels(struct translation *translation, struct config_value names)
{
    struct own_layer *layer = translation->layer;
    if (!names.json || !translation->source->wants_labels || layer->labels)
        return true;
    layer->labels = json_array();
    layer->labels_path = own_path(names);
    for (size_t i = 0; i < json_array_size(names.json); i++)
        if (!put_label(translation, i, config_at(names, (int)i)))
            return false;
    if (!json_is_array(names.json) && !config_object(names, NULL, translation->error))
        return false;
    const char *key;
    json_t *member;
    json_object_foreach(names.json, key, member) {
        size_t class = strtoul(key, NULL, 10);
        if (!*key || key[strspn(key, "0123456789")] || class >= MAX_CLASSES)
            return config_fail(config_get(names, key), translation->error,
                               "expected the number of a class as the key, below %d", MAX_CLASSES);
        if (!put_label(translation, class, config_get(names, key)))
            return false;
    }
    return true;
}

/* ---- Images ---------------------------------------------------------------------------------- */

void own_refuse_images(struct translation *translation, const char *path, const char *what)
{
    json_object_del(translation->keys, "image");
    text_printf(translation->warnings,
                "%s is not used, as %s; images are prepared only as an \"image\" block says\n",
                path, what);
}

void own_set_size(struct translation *translation, const char *key, int height, int width)
{
    own_set(translation, "image", key,
            height == width ? json_integer(height) : json_pack("[ii]", height, width));
}

bool own_read_channels(struct config_value value, double numbers[3], struct error *error)
{
    int count = 0;
    if (json_is_array(value.json) && !config_list(value, 1, 3, &count, error))
        return false;
    for (int c = 0; c < 3; c++)
        if (!config_number(count ? config_at(value, count == 1 ? 0 : c) : value, &numbers[c],
                           error))
            return false;
    return count != 2 || config_fail(value, error, "expected one number or three");
}

void own_set_levels(struct translation *translation, double scale, const double mean[3],
                    const double std[3])
{
    own_set(translation, "image", "scale", json_real(scale));
    own_set(translation, "image", "mean", json_pack("[fff]", mean[0], mean[1], mean[2]));
    own_set(translation, "image", "std", json_pack("[fff]", std[0], std[1], std[2]));
}
