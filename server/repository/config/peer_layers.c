/* What Triton's and TensorFlow Serving's files and flags add to a config, under our keys. */
#include "server/repository/config/model_config.h"

#include "server/repository/scan/manifest.h"

static bool add_listing(struct model_config *config, struct config_value listing,
                        struct error *error)
{
    struct layer layer = layer_start(&config->document, listing.config->files->path);
    struct config_value labels = config_get(listing, "version_labels");
    config->policy.is_from_peer =
        layer_set_policy(&layer, config_get(listing, "model_version_policy"));
    config->policy.has_peer_labels = labels.json && !layer_is_covered(&layer, "version_labels");
    if (config->policy.has_peer_labels)
        layer_set(&layer, NULL, "version_labels", json_deep_copy(labels.json), labels);
    return layer_finish(&layer, true, error);
}

/* Triton reads any node of a frozen graph that its config lists. */
static bool name_outputs(struct model_config *config, struct error *error)
{
    const json_t *list = json_object_get(config->triton.file.root, "output");
    int count = config->options.output_name_count = (int)json_array_size(list);
    const char **names = arena_new(&config->arena, const char *, count + 1);
    for (int i = 0; names && i < count; i++)
        names[i] = string_at(json_array_get(list, i), "name");
    return (config->options.output_names = names) || error_no_memory(error);
}

static bool add_triton(struct model_config *config, struct config_paths paths, int cpu_count,
                       struct error *error)
{
    bool is_strict = paths.peer && paths.peer->kind == PEER_TRITON;
    if (!triton_read(&config->triton, paths.triton, is_strict, &config->warnings, error) ||
        !name_outputs(config, error))
        return false;
    struct layer layer = layer_start(&config->document, paths.triton);
    config->policy.is_from_peer |=
        layer_set_policy(&layer, config_get(config_root(&config->triton.file), "version_policy"));
    return layer_finish(
        &layer, triton_translate(&config->triton, &layer, cpu_count, &config->warnings, error),
        error);
}

static bool add_flags(struct model_config *config, const json_t *keys, struct error *error)
{
    struct layer layer = layer_start(&config->document, NULL);
    json_t *copy = json_deep_copy(keys);
    layer.lacks_memory |= json_object_update_new(layer.file.root, copy) != 0;
    return layer_finish(&layer, true, error);
}

bool model_config_add_peers(struct model_config *config, struct config_paths paths, int cpu_count,
                            struct error *error)
{
    return (!paths.listing || add_listing(config, *paths.listing, error)) &&
           (!paths.triton || add_triton(config, paths, cpu_count, error)) &&
           (!paths.peer || !paths.peer->model_keys ||
            json_object_get(config->document.root, ENSEMBLE_KEY) ||
            add_flags(config, paths.peer->model_keys, error));
}
