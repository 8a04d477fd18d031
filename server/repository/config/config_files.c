#include "server/repository/config/config_files.h"

#include <stdio.h>
#include <string.h>

static const char SECTION[] = "inferd";

/* These mark the config that a model came with, from Transformers or timm. */
static const char *const OWN_KEYS[] = {"model_type", "pretrained_cfg", "architectures", NULL};
static const char *const VERSION_KEYS[] = {"version_policy", "version_labels", "traffic", NULL};

static const char *find_key(const json_t *object, const char *const *keys)
{
    while (*keys && !json_object_get(object, *keys))
        keys++;
    return *keys;
}

static bool mentions(const struct config_file *file, const char *const *keys)
{
    for (; *keys; keys++) {
        char quoted[64];
        snprintf(quoted, sizeof quoted, "\"%s\"", *keys);
        if (strstr(text_string(&file->source), quoted))
            return true;
    }
    return false;
}

/* Python writes NaN and Infinity, which are not JSON. A file that may be ours stays an error. */
static bool is_foreign_text(const struct config_file *file, bool is_of_version)
{
    if (file->is_cut_off || strlen(text_string(&file->source)) != file->source.length ||
        mentions(file, CONFIG_NAMES(SECTION)))
        return false;
    return mentions(file, OWN_KEYS) || (is_of_version && !mentions(file, model_config_keys()) &&
                                        strchr(text_string(&file->source), '"'));
}

/* One with a block of ours is ours, so that a misspelt key beside that is still an error. */
static bool is_foreign_json(const struct config_file *file, struct error *why)
{
    struct config document = {.root = file->root};
    const char *key;
    json_t *member;
    json_object_foreach(file->root, key, member) {
        if (model_config_is_block(key, config_get(config_root(&document), key)))
            return false;
    }
    return !config_object(config_root(&document), model_config_keys(), why);
}

static void warn_of_unread_keys(const struct config_file *file, struct text *warnings)
{
    for (const char *const *key = model_config_keys(); *key; key++)
        if (json_object_get(file->root, *key))
            text_printf(warnings,
                        "%s: \"%s\" is ignored there; to use it, put it under the key \"%s\"\n",
                        file->path, *key, SECTION);
}

static void drop_version_keys(const struct config_file *file, struct text *warnings)
{
    json_t *ours = file->section ? json_object_get(file->root, file->section) : file->root;
    for (const char *key; (key = find_key(ours, VERSION_KEYS)); json_object_del(ours, key))
        text_printf(
            warnings,
            "%s: \"%s\" is ignored in a version's folder; move it to the config.json above\n",
            file->path, key);
}

static bool pass_over(const char *path, const struct error *why, struct text *warnings)
{
    text_printf(warnings, "%s is taken for another tool's, and is not used (%s)\n", path,
                why->message);
    return true;
}

enum place { IN_MODEL, ABOVE_BARE_VERSION, IN_VERSION };

static bool add_file(struct config *document, struct config_file *file, const char *path,
                     enum place place, struct text *warnings, struct error *error)
{
    bool is_of_version = place == IN_VERSION;
    struct error problem;
    if (!config_file_read(file, path, &problem)) {
        if (problem.code == ERROR_INVALID && is_foreign_text(file, is_of_version))
            return pass_over(path, &problem, warnings);
        *error = problem;
        return false;
    }
    if (place == ABOVE_BARE_VERSION && find_key(file->root, OWN_KEYS))
        text_printf(warnings,
                    "%s gives the task and labels only if it lies beside the weights; copy it into "
                    "each numbered folder\n",
                    path);
    file->section = json_object_get(file->root, SECTION) ? SECTION : NULL;
    if (file->section || find_key(file->root, OWN_KEYS)) {
        warn_of_unread_keys(file, warnings);
        if (!file->section)
            return true;
    } else if (is_of_version && is_foreign_json(file, &problem)) {
        return pass_over(path, &problem, warnings);
    }
    if (is_of_version)
        drop_version_keys(file, warnings);
    return config_add_file(document, file, error);
}

bool config_files_read(struct config *document, struct config_paths paths, struct text *warnings,
                       struct error *error)
{
    struct config_file model = {0}, version = {0};
    enum place place = paths.is_versioned && !paths.version ? ABOVE_BARE_VERSION : IN_MODEL;
    bool ok = (!paths.model || add_file(document, &model, paths.model, place, warnings, error)) &&
              (!paths.version ||
               add_file(document, &version, paths.version, IN_VERSION, warnings, error));
    config_file_free(&model);
    config_file_free(&version);
    return ok;
}

uint64_t config_files_digest(const char *path)
{
    struct config_file file = {0};
    struct error unused;
    char *text = NULL;
    if (path ? config_file_read(&file, path, &unused) : (file.root = json_object()) != NULL) {
        for (const char *const *key = VERSION_KEYS; *key; key++) {
            json_object_del(file.root, *key);
            json_object_del(json_object_get(file.root, SECTION), *key);
        }
        text = json_dumps(file.root, JSON_COMPACT);
    }
    uint64_t digest = text ? hash_bytes(text, strlen(text)) | 1 : 0;
    json_free_string(text);
    config_file_free(&file);
    return digest;
}
