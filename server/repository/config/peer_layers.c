/* What Triton's and TensorFlow Serving's files and flags add to a model's config, under our keys.
 */
#include "server/repository/config/model_config.h"

#include "server/common/log.h"
#include "server/repository/scan/scan.h"

#include <inttypes.h>

static bool add_listing(struct model_config *config, struct config_value listing,
                        struct error *error)
{
    struct layer layer = layer_start(&config->document, listing.config->files->path);
    struct config_value labels = config_get(listing, "version_labels");
    config->has_peer_policy = layer_set_policy(&layer, config_get(listing, "model_version_policy"));
    config->has_peer_labels = labels.json && !layer_is_covered(&layer, "version_labels");
    if (config->has_peer_labels)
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
    config->has_peer_policy |=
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

/* ---- Versions that have no folder ------------------------------------------------------------ */

static bool has_folder(const struct model_source *source, int64_t version)
{
    for (int i = 0; i < source->version_count; i++)
        if (source->versions[i].version == version)
            return true;
    return false;
}

static void warn(struct config_value value, const char *what, int64_t version)
{
    struct error line;
    config_fail(value, &line, "version %" PRId64 " %s", version, what);
    log_printf(LOG_WARNING, "%s", line.message);
}

/* Both servers serve those that are there. */
static void drop_missing(struct model_config *config, const struct model_source *source)
{
    int count = 0;
    for (int i = 0; i < config->specific_count; i++)
        count += has_folder(source, config->specific[i]);
    if (count == 0)
        return;
    count = 0;
    for (int i = 0; i < config->specific_count; i++) {
        if (has_folder(source, config->specific[i]))
            config->specific[count++] = config->specific[i];
        else
            warn(config_get(config_root(&config->document), "version_policy"),
                 "has no folder, so it is not served", config->specific[i]);
    }
    config->specific_count = count;
}

/*
 * A label of ours has its version served. One of TensorFlow Serving's does not, so it must not
 * bring in a version that would take the requests which name none.
 */
static bool drop_early_labels(struct model_config *config, const struct model_source *source,
                              bool allows_them, struct error *error)
{
    int64_t highest = config->specific_count ? config->specific[config->specific_count - 1]
                                             : source_highest_version(source);
    struct config_value labels = config_get(config_root(&config->document), "version_labels");
    int count = 0, labelled_count = 0;
    for (int i = 0; i < config->label_count; i++) {
        struct version_label label = config->labels[i];
        if (config->labelled[i] <= highest && has_folder(source, config->labelled[i]))
            config->labelled[labelled_count++] = config->labelled[i];
        if (label.version <= highest && has_folder(source, label.version))
            config->labels[count++] = label;
        else if (allows_them)
            warn(config_get(labels, label.name), "is not served, so the label waits for it",
                 label.version);
        else
            return config_fail(config_get(labels, label.name), error,
                               "version %" PRId64 " is not served; to let a label wait for its "
                               "version, give --allow_version_labels_for_unavailable_models",
                               label.version);
    }
    config->label_count = count;
    return true;
}

bool model_config_fit_versions(struct model_config *config, const struct model_source *source,
                               const struct peer_settings *peer, struct error *error)
{
    if (config->has_peer_policy)
        drop_missing(config, source);
    return !config->has_peer_labels ||
           drop_early_labels(config, source, peer->allows_early_labels, error);
}
