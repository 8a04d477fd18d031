/* Which of a repository's files a model needs. The weights come last, so a part is no model. */
#include "server/hub/hub.h"

#include "server/common/log.h"
#include "server/hub/files.h"
#include "server/hub/snapshot.h"

#include <fnmatch.h>

enum { MAX_PART_BYTES = 96 };

struct pull {
    const char *address;
    struct arena *arena;
    struct error *error;
    struct hub_environment environment;
    struct hub_client client;
    struct snapshot snapshot;
    struct config config, index;
    struct text data_paths;
};

static bool parse_address(struct pull *pull)
{
    char *repository = arena_printf(pull->arena, "%s", pull->address + strlen(HUB_SCHEME));
    char *at = strchr(repository, '@');
    if (at)
        *at = '\0';
    else if (*repository && repository[strlen(repository) - 1] == '/')
        repository[strlen(repository) - 1] = '\0';
    pull->snapshot.repository = repository;
    pull->snapshot.revision = at ? at + 1 : "main";
    return (strlen(repository) <= 2 * MAX_PART_BYTES && hub_name_is_safe(repository) &&
            fnmatch("+([[:alnum:]_.-])?(/+([[:alnum:]_.-]))", repository, FNM_EXTMATCH) == 0 &&
            !strstr(repository, "--") && hub_name_is_safe(pull->snapshot.revision)) ||
           error_fail(pull->error, ERROR_INVALID,
                      "expected " HUB_SCHEME "ORG/NAME, or " HUB_SCHEME "ORG/NAME@REVISION");
}

static const char *path_of(const struct pull *pull, const char *name)
{
    return arena_printf(pull->arena, "%s/%s", pull->snapshot.folder, name);
}

static bool fetch(struct snapshot *snapshot, const char *name, struct error *error)
{
    struct snapshot_file file;
    return snapshot_find(snapshot, name, &file, error) && snapshot_take(snapshot, &file, error);
}

/* ---- Weights --------------------------------------------------------------------------------- */

static bool explain_lack(struct pull *pull, const struct error *refusal)
{
    struct snapshot *snapshot = &pull->snapshot;
    if (refusal->code) {
        *pull->error = *refusal;
        return false;
    }
    if (snapshot->silence.code)
        return error_fail(pull->error, ERROR_NOT_FOUND, "the cache lacks its weights, and %s",
                          snapshot->silence.message);
    for (const char *const *name = CONFIG_NAMES(PICKLE_FILE, PICKLE_FILE INDEX_SUFFIX); *name;
         name++) {
        struct snapshot_file file;
        if (!snapshot_find(snapshot, *name, &file, pull->error))
            return false;
        if (file.whereabouts != FILE_NOWHERE)
            return error_fail(
                pull->error, ERROR_UNSUPPORTED, "%s",
                hub_explain_pickle(arena_printf(pull->arena,
                                                "its %s (hf download %s --local-dir FOLDER)", *name,
                                                snapshot->repository),
                                   pull->arena));
    }
    return error_fail(pull->error, ERROR_NOT_FOUND,
                      "it has no " SAFETENSORS_FILE ", " EXPORT_FOLDER "/model.onnx or model.onnx");
}

/* Weights that are cached already come before any that would have to be fetched. */
static bool choose_weights(struct pull *pull, struct snapshot_file *file)
{
    static const char *const NAMES[] = {SAFETENSORS_FILE, SAFETENSORS_FILE INDEX_SUFFIX,
                                        EXPORT_FOLDER "/model.onnx", "model.onnx"};
    enum { FIRST_EXPORT = 2 };
    struct error refusal = {0};
    int first = model_check_architecture(path_of(pull, CONFIG_FILE), &refusal) ? 0 : FIRST_EXPORT;
    for (int i = first; i < COUNT_OF(NAMES); i++)
        if (snapshot_has(&pull->snapshot, NAMES[i]))
            return snapshot_find(&pull->snapshot, NAMES[i], file, pull->error);
    for (int i = first; i < COUNT_OF(NAMES); i++) {
        if (!snapshot_find(&pull->snapshot, NAMES[i], file, pull->error))
            return false;
        if (file->whereabouts == FILE_ON_HUB)
            return true;
    }
    return explain_lack(pull, first ? &refusal : &(struct error){0});
}

static bool fetch_shards(struct pull *pull, const char *name)
{
    if (!config_read_file(&pull->index, path_of(pull, name), pull->error))
        return false;
    struct config_value map = config_get(config_root(&pull->index), "weight_map");
    const char *tensor, *last = "";
    json_t *member;
    json_object_foreach(map.json, tensor, member) {
        const char *shard = last;
        if (!config_string(config_get(map, tensor), &shard, pull->error) ||
            (strcmp(shard, last) != 0 && !fetch(&pull->snapshot, shard, pull->error)))
            return false;
        last = shard;
    }
    return true;
}

static bool fetch_external_data(struct pull *pull, const char *name)
{
    struct text *paths = &pull->data_paths;
    if (!model_list_data_files(path_of(pull, name), paths, pull->error))
        return false;
    size_t folder_length = strlen(path_of(pull, ""));
    for (size_t at = 0; at < paths->length; at += strlen(paths->data + at) + 1)
        if (!fetch(&pull->snapshot, paths->data + at + folder_length, pull->error))
            return false;
    return true;
}

static bool fetch_weights(struct pull *pull, const struct snapshot_file *file)
{
    const char *name = file->blob.name;
    if (!snapshot_take(&pull->snapshot, file, pull->error))
        return false;
    return strcmp(name, SAFETENSORS_FILE) == 0 ||
           (strstr(name, INDEX_SUFFIX) ? fetch_shards : fetch_external_data)(pull, name);
}

/* ---- The rest -------------------------------------------------------------------------------- */

/* Each file that is asked for costs a round trip, so those of the other kind of model are not. */
static bool may_need(const struct pull *pull, const struct companion *companion)
{
    const json_t *config = pull->config.root;
    bool is_timm = json_object_get(config, "pretrained_cfg");
    bool has_words = json_object_get(config, "vocab_size");
    bool has_pixels =
        json_object_get(config, "num_channels") || json_object_get(config, "vision_config");
    if (is_timm || (has_words != has_pixels && has_words != (companion->role != ROLE_PIXELS) &&
                    !json_object_get(config, "text_config")))
        return false;
    for (int i = 0; i < COUNT_OF(companion->unless) && companion->unless[i]; i++)
        if (snapshot_has(&pull->snapshot, companion->unless[i]))
            return false;
    return true;
}

static bool fetch_companions(struct pull *pull)
{
    struct snapshot *snapshot = &pull->snapshot;
    const char *doubtful = "";
    for (const struct companion *companion = COMPANIONS; companion->name; companion++) {
        struct snapshot_file file;
        if (!may_need(pull, companion))
            continue;
        if (!snapshot_find(snapshot, companion->name, &file, pull->error))
            return false;
        bool is_needed = file.whereabouts == FILE_ON_HUB ||
                         (file.whereabouts == FILE_OUT_OF_REACH && companion->role & VITAL_ROLES);
        if (is_needed && !snapshot_take(snapshot, &file, pull->error))
            return false;
        if (file.whereabouts == FILE_OUT_OF_REACH || file.whereabouts == FILE_UNKNOWN)
            doubtful = arena_printf(pull->arena, "%s%s%s", doubtful, *doubtful ? ", " : "",
                                    companion->name);
    }
    if (*doubtful)
        log_printf(LOG_WARNING, "%s is used as it is cached, as %s; the hub may also have %s",
                   pull->address, snapshot->silence.message, doubtful);
    struct string_list names = {0};
    if (snapshot_has(snapshot, MODULES_FILE) &&
        !hub_list_module_files(snapshot->folder, pull->arena, &names, pull->error))
        return false;
    for (int i = 0; i < names.count; i++)
        if (!fetch(snapshot, names.items[i], pull->error))
            return false;
    return true;
}

/* The model works without them, and its load says that they are missing. */
static void fetch_imagenet_labels(struct pull *pull)
{
    const json_t *config = pull->config.root;
    if (!pull->client.handle || pull->snapshot.silence.code ||
        !hub_imagenet_config(pull->snapshot.folder, pull->arena) ||
        json_integer_value(json_object_get(config, "num_classes")) != IMAGENET_CLASSES ||
        json_object_get(config, "label_names"))
        return;
    struct snapshot lender = {&pull->client, IMAGENET_REPOSITORY, IMAGENET_COMMIT, HUB_LATEST};
    struct error why;
    if (!snapshot_open(&lender, &why) || !fetch(&lender, CONFIG_FILE, &why))
        log_printf(LOG_WARNING, "cannot fetch ImageNet's labels from " IMAGENET_REPOSITORY ": %s",
                   why.message);
}

static bool pull_model(void *context)
{
    struct pull *pull = context;
    struct snapshot *snapshot = &pull->snapshot;
    struct snapshot_file weights;
    if (!parse_address(pull) ||
        !hub_environment_read(&pull->environment, pull->arena, pull->error) ||
        !snapshot_open(snapshot, pull->error) || !fetch(snapshot, CONFIG_FILE, pull->error))
        return false;
    /* One that Python wrote with a NaN in it is not JSON, and its export is still of use. */
    config_read_file(&pull->config, path_of(pull, CONFIG_FILE), &(struct error){0});
    if (!choose_weights(pull, &weights) || !fetch_companions(pull))
        return false;
    fetch_imagenet_labels(pull);
    return fetch_weights(pull, &weights) && snapshot_publish(snapshot, pull->error);
}

bool hub_pull(const char *address, enum hub_freshness freshness, struct arena *arena,
              const char **folder, struct error *error)
{
    struct arena scratch = {0};
    struct pull pull = {address, &scratch, error, .client = {&pull.environment, &scratch},
                        .snapshot = {&pull.client, .freshness = freshness}};
    bool ok =
        (arena_guard(&scratch, pull_model, &pull, error) || error_wrap(error, "%s", address)) &&
        ((*folder = arena_printf(arena, "%s", pull.snapshot.folder)) || error_no_memory(error));
    hub_client_close(&pull.client);
    config_free(&pull.config);
    config_free(&pull.index);
    text_free(&pull.data_paths);
    arena_free(&scratch);
    return ok;
}
