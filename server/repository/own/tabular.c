/* What the file of a tabular model says: its classes, and in its metadata its columns. */
#include "server/repository/own/translation.h"

#include "server/common/utf8.h"

static void take_classes(struct translation *translation)
{
    const struct model_info *info = translation->source->info;
    struct own_layer *layer = translation->layer;
    const struct port *scores = info->outputs, *end = scores + info->output_count;
    while (scores < end && !scores->labels)
        scores++;
    if (scores == end || !translation->source->wants_labels)
        return;
    layer->labels = json_array();
    layer->labels_path = translation->source->weights_path;
    for (int i = 0; i < scores->label_count; i++)
        translation->lacks_memory |=
            json_array_append_new(layer->labels, utf8_json(scores->labels[i])) != 0;
}

/* A list as JSON or as Python prints it, or else names with commas between them. */
static json_t *parse_names(const char *text)
{
    struct span rest = span_trim(span_of(text));
    if (span_starts(rest, "[")) {
        struct text json = {0};
        python_to_json(rest.data, &json);
        json_t *list =
            json_loads(rest.data, 0, NULL) ?: json_loadb(json.data, json.length, 0, NULL);
        text_free(&json);
        return list;
    }
    json_t *list = json_array();
    for (const char *comma = text; comma;) {
        comma = memchr(rest.data, ',', rest.size);
        struct span name =
            span_trim((struct span){rest.data, comma ? (size_t)(comma - rest.data) : rest.size});
        json_array_append_new(list, json_stringn(name.data, name.size));
        rest = comma ? span_after(rest, comma + 1 - rest.data) : rest;
    }
    return list;
}

static bool are_distinct_names(json_t *list)
{
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(list); i++)
        json_object_set_new(seen, json_string_value(json_array_get(list, i)), json_null());
    bool ok = json_object_size(seen) == json_array_size(list);
    json_decref(seen);
    return ok;
}

static void take_columns(struct translation *translation, const struct model_metadata *entry)
{
    const struct port *input = translation->source->info->inputs;
    json_t *names = parse_names(entry->value);
    if ((int64_t)json_array_size(names) == input->shape.dims[1] && are_distinct_names(names))
        translation->lacks_memory |= json_object_set(translation->keys, "columns", names) != 0;
    else if (translation->source->info->is_tabular)
        text_printf(translation->warnings,
                    "the metadata '%s' is not used, as it is not a name for each column of input "
                    "'%s', which has the shape %s\n",
                    entry->key, input->name, shape_string(&input->shape));
    json_decref(names);
}

void tabular_translate(struct translation *translation)
{
    const struct model_info *info = translation->source->info;
    take_classes(translation);
    if (info->input_count != 1 || info->inputs->shape.rank != 2 || info->inputs->labels)
        return;
    for (int i = 0; i < info->metadata_count; i++)
        for (const char *const *key =
                 CONFIG_NAMES("feature_names", "feature_names_in_", "features", "columns");
             *key; key++)
            if (strcmp(info->metadata[i].key, *key) == 0 && info->inputs->shape.dims[1] > 0)
                take_columns(translation, &info->metadata[i]);
}
