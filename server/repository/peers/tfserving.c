#include "server/repository/peers/tfserving.h"

#include "server/scheduler/batching.h"

#include <limits.h>

/* ---- The model config file ------------------------------------------------------------------- */

static const struct text_field MODEL_FIELDS[] = {
    {"name", FIELD_STRING},
    {"base_path", FIELD_STRING},
    {"model_type", FIELD_ENUM, 0, CONFIG_NAMES("MODEL_TYPE_UNSPECIFIED", "TENSORFLOW", "OTHER")},
    {"model_platform", FIELD_STRING}, /* the files show the format */
    {"model_version_policy", FIELD_BLOCK, 0, POLICY_FIELDS},
    {"version_labels", FIELD_MAP, 0, TEXT_FIELDS({"key", FIELD_STRING}, {"value", FIELD_INT64})},
    {"logging_config", FIELD_ANY, .idle = "bodies are never logged; see --access-log"},
    {0},
};

static const struct text_field LIST_FIELDS[] = {
    {"model_config_list", FIELD_BLOCK, ONE_OF,
     TEXT_FIELDS({"config", FIELD_BLOCK, REPEATED, MODEL_FIELDS})},
    {"custom_model_config", FIELD_ANY, ONE_OF},
    {0},
};

bool model_list_read(struct config *list, const char *path, struct text *warnings,
                     struct error *error)
{
    return prototext_read(list, path, &(struct text_schema){LIST_FIELDS, warnings}, error);
}

/* `seen` is an object of the names so far. */
static bool check_entry(struct config_value entry, json_t *seen, struct error *error)
{
    const char *name = string_at(entry.json, "name");
    if (!*name || *name == '.' || strpbrk(name, "/:") || strlen(name) > NAME_MAX)
        return config_fail(
            config_get(entry, "name"), error,
            "a model needs a name of up to %d bytes, with no '/' or ':' in it and no "
            "'.' in front, as it is a part of URLs",
            NAME_MAX);
    if (json_object_get(seen, name))
        return config_fail(config_get(entry, "name"), error, "'%s' is listed twice", name);
    if (!*string_at(entry.json, "base_path"))
        return config_fail(entry, error, "it has no base_path");
    return json_object_set_new(seen, name, json_true()) == 0 || error_no_memory(error);
}

bool model_list_check(const struct config *list, struct config_value *entries, struct error *error)
{
    struct config_value block = config_get(config_root(list), "model_config_list");
    if (!block.json)
        return config_fail(config_root(list), error,
                           "there is no model_config_list { config { name: ... base_path: ... } }");
    *entries = config_get(block, "config");
    json_t *seen = json_object();
    bool ok = true;
    for (int i = 0; ok && i < config_count(*entries); i++)
        ok = check_entry(config_at(*entries, i), seen, error);
    json_decref(seen);
    return ok;
}

/* ---- The batching file ----------------------------------------------------------------------- */

static const struct text_field WRAPPED[] = {{"value", FIELD_INT64}, {0}};
static const char NO_THREADS[] = "all models share a worker for each core";
static const char NO_PADDING[] = "a batch is never padded to a size";

static const struct text_field BATCHING_FIELDS[] = {
    {"max_batch_size", FIELD_BLOCK, 0, WRAPPED},
    {"batch_timeout_micros", FIELD_BLOCK, 0, WRAPPED},
    {"max_enqueued_batches", FIELD_BLOCK, 0, WRAPPED},
    {"enable_large_batch_splitting", FIELD_BLOCK, 0, TEXT_FIELDS({"value", FIELD_BOOL})},
    {"max_execution_batch_size", FIELD_BLOCK, 0, WRAPPED},
    {"num_batch_threads", FIELD_ANY, .idle = NO_THREADS},
    {"thread_pool_name", FIELD_ANY, .idle = NO_THREADS},
    {"allowed_batch_sizes", FIELD_ANY, .idle = NO_PADDING},
    {"batch_padding_policy", FIELD_ANY, .idle = NO_PADDING},
    {"pad_variable_length_inputs", FIELD_ANY,
     .idle = "requests of unequal length run apart, unless a model's config has batching.padding"},
    {0},
};

static bool read_wrapped(struct config_value root, const char *key, int64_t least, int64_t *number,
                         struct error *error)
{
    return config_int64(config_get(config_get(root, key), "value"), least, INT64_MAX, number,
                        error);
}

static bool translate_batching(struct config_value root, json_t **block, struct error *error)
{
    int64_t size = 1000, wait_us = 0, batch_count = 0;
    if (!read_wrapped(root, "max_batch_size", 1, &size, error) ||
        !read_wrapped(root, "batch_timeout_micros", 0, &wait_us, error) ||
        !read_wrapped(root, "max_enqueued_batches", 1, &batch_count, error) ||
        (json_is_true(config_get(config_get(root, "enable_large_batch_splitting"), "value").json) &&
         !read_wrapped(root, "max_execution_batch_size", 1, &size, error)))
        return false;
    size = min_i64(size, MAX_BATCH_SIZE);
    *block = json_pack("{sI sI sI}", "max_size", (json_int_t)size, "max_wait_us",
                       (json_int_t)min_i64(wait_us, MAX_BATCH_WAIT_US), "max_queue_size",
                       (json_int_t)min_i64(min_i64(batch_count, INT_MAX) * size, INT_MAX));
    return *block || error_no_memory(error);
}

bool batching_file_read(const char *path, json_t **block, struct text *warnings,
                        struct error *error)
{
    struct config file = {0};
    bool ok =
        prototext_read(&file, path, &(struct text_schema){BATCHING_FIELDS, warnings}, error) &&
        translate_batching(config_root(&file), block, error);
    config_free(&file);
    return ok;
}
