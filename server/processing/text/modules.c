#include "server/processing/text/modules.h"

#include <limits.h>
#include <sys/stat.h>

struct reading {
    const char *folder;
    struct modules *modules;
    struct arena *arena;
    struct error *error;
    struct config list, module; /* modules.json, and the config that is being read */
};

/* A link that leads nowhere counts, so that a download which is not whole is an error. */
static bool exists(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

static bool open_config(struct reading *reading, const char *folder, const char *name,
                        bool is_required, struct config_value *root)
{
    const char *path = arena_printf(reading->arena, "%s/%s", folder, name);
    config_free(&reading->module);
    bool ok =
        (!is_required && !exists(path)) || config_read_file(&reading->module, path, reading->error);
    *root = config_root(&reading->module);
    return ok;
}

static const char *last_word(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* ---- Modules --------------------------------------------------------------------------------- */

/* Older saves have a key for each mode. */
static const char *const POOLING_KEYS[] = {"pooling_mode_cls_token",
                                           "pooling_mode_max_tokens",
                                           "pooling_mode_mean_tokens",
                                           "pooling_mode_mean_sqrt_len_tokens",
                                           "pooling_mode_weightedmean_tokens",
                                           "pooling_mode_lasttoken",
                                           "pooling_mode",
                                           "include_prompt",
                                           "embedding_dimension",
                                           "word_embedding_dimension",
                                           NULL};

static bool read_pooling(struct reading *reading, const char *folder)
{
    struct pooling *pooling = &reading->modules->pooling;
    struct error *error = reading->error;
    struct config_value root;
    if (!open_config(reading, folder, "config.json", true, &root) ||
        !config_object(root, POOLING_KEYS, error))
        return false;
    for (int mode = 0; mode < POOLING_MODES; mode++) {
        bool is_on = false;
        if (!config_bool(config_get(root, POOLING_KEYS[mode]), &is_on, error))
            return false;
        if (is_on)
            pooling->modes[pooling->count++] = mode;
    }
    if (pooling->count == 0)
        pooling->modes[pooling->count++] = POOLING_MEAN;
    bool includes_prompt = true;
    bool ok = pooling_read(config_get(root, "pooling_mode"), pooling, error) &&
              config_bool(config_get(root, "include_prompt"), &includes_prompt, error);
    pooling->skips_prompt = !includes_prompt;
    return ok;
}

/* A module may be aimed at each token's state, or at a score. */
static bool check_features(struct config_value root, struct error *error)
{
    const char *const *vector = CONFIG_NAMES("sentence_embedding");
    return config_choice(config_get(root, "module_input_name"), vector, &(int){0}, error) &&
           config_choice(config_get(root, "module_output_name"), vector, &(int){0}, error);
}

static struct dense_layer *add_layer(const struct reading *reading)
{
    struct modules *modules = reading->modules;
    modules->layers =
        arena_grow(reading->arena, modules->layers, modules->layer_count, sizeof *modules->layers);
    modules->layers[modules->layer_count] = (struct dense_layer){0};
    return &modules->layers[modules->layer_count++];
}

static bool read_activation(struct config_value value, int *activation, struct error *error)
{
    const char *name = "torch.nn.Tanh";
    if (!config_string(value, &name, error))
        return false;
    for (*activation = 0; DENSE_ACTIVATIONS[*activation]; ++*activation)
        if (span_starts(span_of(name), "torch.") &&
            strcmp(last_word(name), DENSE_ACTIVATIONS[*activation]) == 0)
            return true;
    return config_fail(value, error, "the activation '%.200s' is not supported", name);
}

static bool read_dense(struct reading *reading, const char *folder)
{
    struct error *error = reading->error;
    if (reading->modules->normalizes)
        add_layer(reading);
    reading->modules->normalizes = false;
    struct dense_layer *layer = add_layer(reading);
    *layer = (struct dense_layer){folder, .has_bias = true};
    struct config_value root;
    return open_config(reading, folder, "config.json", true, &root) &&
           config_int(config_get(root, "in_features"), 1, INT_MAX, &layer->inputs, error) &&
           config_int(config_get(root, "out_features"), 1, INT_MAX, &layer->outputs, error) &&
           ((layer->inputs && layer->outputs) ||
            config_fail(root, error, "a Dense module needs in_features and out_features")) &&
           config_bool(config_get(root, "bias"), &layer->has_bias, error) &&
           config_bool(config_get(root, "use_residual"), &layer->has_residual, error) &&
           read_activation(config_get(root, "activation_function"), &layer->activation, error) &&
           check_features(root, error);
}

static bool read_normalize(struct reading *reading, const char *folder)
{
    struct config_value root;
    reading->modules->normalizes = true;
    return (strcmp(folder, reading->folder) == 0 ||
            (open_config(reading, folder, "config.json", false, &root) &&
             check_features(root, reading->error)));
}

static bool read_module(struct reading *reading, struct config_value module, int index)
{
    struct error *error = reading->error;
    const char *type = "", *path = "";
    if (!config_object(module, NULL, error) ||
        !config_string(config_get(module, "type"), &type, error) ||
        !config_string(config_get(module, "path"), &path, error))
        return false;
    if (*path == '/' || strstr(path, ".."))
        return config_fail(module, error, "its path leads out of the model's folder");
    const char *folder =
        *path ? arena_printf(reading->arena, "%s/%s", reading->folder, path) : reading->folder;
    const char *kind = span_starts(span_of(type), "sentence_transformers.") ? last_word(type) : "";
    bool is_pooled = reading->modules->pooling.count > 0;
    if ((index == 0 && strcmp(kind, "Transformer") == 0) || strcmp(kind, "Dropout") == 0)
        return true;
    if (!is_pooled && strcmp(kind, "Pooling") == 0)
        return read_pooling(reading, folder);
    if (is_pooled && strcmp(kind, "Dense") == 0)
        return read_dense(reading, folder);
    if (is_pooled && strcmp(kind, "Normalize") == 0)
        return read_normalize(reading, folder);
    error_set(error, ERROR_UNSUPPORTED,
              "the module '%.200s' is not supported here; there may be a Transformer, a Pooling, "
              "and then any of Dense and Normalize",
              type);
    config_blame(module, error);
    return false;
}

/* ---- The folder ------------------------------------------------------------------------------ */

enum { MOST_MODULES = 64 };

static bool read_list(struct reading *reading)
{
    const char *path = arena_printf(reading->arena, "%s/modules.json", reading->folder);
    if (!exists(path))
        return true;
    struct config *list = &reading->list;
    list->file_count = 1;
    if (!config_file_read(list->files, path, reading->error))
        return false;
    list->root = json_incref(list->files->root);
    int count = 0;
    bool ok = config_list(config_root(list), 1, MOST_MODULES, &count, reading->error);
    for (int i = 0; ok && i < count; i++)
        ok = read_module(reading, config_at(config_root(list), i), i);
    return ok;
}

static bool read_all(void *context)
{
    struct reading *reading = context;
    struct config_value root;
    return read_list(reading) &&
           open_config(reading, reading->folder, "config_sentence_transformers.json", false,
                       &root) &&
           (!config_get(root, "truncate_dim").json ||
            config_int(config_get(root, "truncate_dim"), 1, INT_MAX, &reading->modules->kept_width,
                       reading->error));
}

bool modules_read(const char *folder, struct modules *modules, struct arena *arena,
                  struct error *error)
{
    struct reading reading = {folder, modules, arena, error};
    *modules = (struct modules){0};
    /* A guard of its own, so that the documents are freed even if memory runs out. */
    bool ok = !folder || arena_guard(arena, read_all, &reading, error);
    config_free(&reading.list);
    config_free(&reading.module);
    return ok;
}
