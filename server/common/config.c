#include "server/common/config.h"

#include "server/common/utf8.h"

#include <string.h>

static bool parse(struct config_file *file, struct error *error)
{
    const char *start = text_string(&file->source);
    json_error_t problem;
    if ((file->root = json_loads(start, JSON_REJECT_DUPLICATES, &problem)))
        return true;
    /* jansson has no words for most of its failures to allocate. */
    if (!problem.text[0] || json_error_code(&problem) == json_error_out_of_memory)
        return error_no_memory(error);
    file->is_cut_off = json_error_code(&problem) == json_error_premature_end_of_input;
    if (!start[strspn(start, " \t\r\n")])
        return error_fail(error, ERROR_INVALID, "%s is empty; delete it, or write {}", file->path);
    return error_fail(error, ERROR_INVALID, "%s:%d: not valid JSON: %s", file->path, problem.line,
                      problem.text);
}

bool config_file_read(struct config_file *file, const char *path, struct error *error)
{
    *file = (struct config_file){path};
    return utf8_read_file(&file->source, path, MAX_CONFIG_BYTES, error) && parse(file, error);
}

void config_file_free(struct config_file *file)
{
    json_decref(file->root);
    json_decref(file->lines);
    text_free(&file->source);
    *file = (struct config_file){0};
}

/* The upper keys stay first, for the blocks in which the first match counts. */
static bool underlay(json_t *upper, json_t *lower)
{
    const char *key;
    json_t *below;
    json_object_foreach(lower, key, below) {
        json_t *above = json_object_get(upper, key);
        if (json_is_null(above))
            json_object_del(upper, key);
        else if (!above ? json_object_set(upper, key, below) != 0
                        : json_is_object(above) && !underlay(above, below))
            return false;
    }
    return true;
}

bool config_add_file(struct config *config, struct config_file *file, struct error *error)
{
    json_t *lower = config->root;
    config->root =
        json_incref(file->section ? json_object_get(file->root, file->section) : file->root);
    config->files[config->file_count++] = *file;
    *file = (struct config_file){0};
    bool ok = config_object(config_root(config), NULL, error) &&
              (underlay(config->root, lower) || error_no_memory(error));
    json_decref(lower);
    return ok;
}

bool config_underlay_file(struct config *config, struct config_file *file, struct error *error)
{
    memmove(config->files + 1, config->files, config->file_count++ * sizeof *file);
    config->files[0] = *file;
    *file = (struct config_file){0};
    config->root = config->root ?: json_object();
    return (config->root && underlay(config->root, config->files[0].root)) ||
           error_no_memory(error);
}

bool config_read_file(struct config *config, const char *path, struct error *error)
{
    struct config_file file;
    bool ok = config_file_read(&file, path, error) && config_add_file(config, &file, error);
    config_file_free(&file);
    return ok;
}

bool config_read_string(struct config *config, const char *path, const char *json,
                        struct error *error)
{
    struct config_file file = {path};
    text_puts(&file.source, json);
    bool ok = (file.source.failed ? error_no_memory(error) : parse(&file, error)) &&
              config_add_file(config, &file, error);
    config_file_free(&file);
    return ok;
}

/* Takes the reference to `value`. */
static bool set_path(json_t *object, const char *key, const char *end, json_t *value)
{
    for (const char *dot; (dot = memchr(key, '.', end - key)); key = dot + 1) {
        if (!json_is_object(json_object_getn(object, key, dot - key)))
            json_object_setn_new(object, key, dot - key, json_object());
        object = json_object_getn(object, key, dot - key);
    }
    return json_object_setn_new(object, key, end - key, value) == 0;
}

bool config_override(struct config *config, const struct string_list *overrides,
                     struct error *error)
{
    config->overrides = overrides;
    for (int i = 0; overrides && i < overrides->count; i++) {
        const char *item = overrides->items[i], *equals = strchr(item, '=');
        if (!config->root)
            config->root = json_object();
        json_t *value = equals ? json_loads(equals + 1, JSON_DECODE_ANY, NULL) : NULL;
        if (!equals || !set_path(config->root, item, equals, value ?: json_string(equals + 1)))
            return error_fail(error, ERROR_INVALID, "--set %s: expected KEY=VALUE", item);
    }
    return true;
}

void config_free(struct config *config)
{
    json_decref(config->root);
    for (int i = 0; i < config->file_count; i++)
        config_file_free(&config->files[i]);
    *config = (struct config){0};
}
