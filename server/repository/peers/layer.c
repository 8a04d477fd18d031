#include "server/repository/peers/layer.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

const struct text_field POLICY_FIELDS[] = {
    {"latest", FIELD_BLOCK, ONE_OF, TEXT_FIELDS({"num_versions", FIELD_UINT32})},
    {"all", FIELD_BLOCK, ONE_OF, (const struct text_field[]){{0}}},
    {"specific", FIELD_BLOCK, ONE_OF, TEXT_FIELDS({"versions", FIELD_INT64, REPEATED})},
    {0},
};

struct layer layer_start(struct config *document, const char *path)
{
    struct config_file file = {path, .root = json_object(), .lines = json_object()};
    return (struct layer){document, file, !file.root || !file.lines};
}

bool layer_is_covered(const struct layer *layer, const char *key)
{
    return json_object_get(layer->document->root, key);
}

void layer_set(struct layer *layer, const char *block, const char *key, json_t *value,
               struct config_value from)
{
    if (!block && layer_is_covered(layer, key)) {
        json_decref(value);
        return;
    }
    json_t *object = layer->file.root;
    if (block && !json_object_get(object, block))
        json_object_set_new(object, block, json_object());
    layer->lacks_memory |=
        json_object_set_new(block ? json_object_get(object, block) : object, key, value) != 0;
    layer_note_line(layer, from, "%s%s%s", block ?: "", block ? "." : "", key);
}

void layer_append(struct layer *layer, const char *key, json_t *item, struct config_value from)
{
    if (!json_object_get(layer->file.root, key))
        layer_set(layer, NULL, key, json_array(), from);
    layer->lacks_memory |= json_array_append_new(json_object_get(layer->file.root, key), item) != 0;
}

void layer_note_line(struct layer *layer, struct config_value from, const char *format, ...)
{
    char path[sizeof from.path];
    va_list args;
    va_start(args, format);
    vsnprintf(path, sizeof path, format, args);
    va_end(args);
    int line = config_line(from);
    layer->lacks_memory |=
        line && json_object_set_new_nocheck(layer->file.lines, path, json_integer(line)) != 0;
}

bool layer_set_policy(struct layer *layer, struct config_value policy)
{
    if (json_object_size(policy.json) == 0 || layer_is_covered(layer, "version_policy"))
        return false;
    json_t *specific = json_object_get(policy.json, "specific");
    json_t *versions = json_object_get(specific, "versions");
    json_int_t count =
        clamp_i64(integer_at(json_object_get(policy.json, "latest"), "num_versions"), 1, INT_MAX);
    layer_set(layer, NULL, "version_policy",
              specific ? json_pack("{so}", "specific", json_incref(versions) ?: json_array())
              : json_object_get(policy.json, "all") ? json_string("all")
                                                    : json_pack("{sI}", "latest", count),
              policy);
    return true;
}

bool layer_finish(struct layer *layer, bool ok, struct error *error)
{
    ok = ok && (layer->lacks_memory ? error_no_memory(error)
                                    : config_underlay_file(layer->document, &layer->file, error));
    config_file_free(&layer->file);
    return ok;
}
