/* Reads config.json. */
#include "engine/import/huggingface/assembly.h"

#include <math.h>

enum { SHOWN_BYTES = 120 };

struct found {
    json_t *json;
    struct span key;
};

static struct found find(const struct assembly *assembly, const char *key)
{
    for (size_t length; key && *key; key += length + (key[length] == '|')) {
        length = strcspn(key, "|");
        json_t *json = assembly->config;
        for (size_t at = 0, step; at < length; at += step + 1) {
            step = strcspn(key + at, ".|");
            json = json_object_getn(json, key + at, step);
        }
        if (json && !json_is_null(json))
            return (struct found){json, {key, length}};
    }
    return (struct found){0};
}

json_t *key_find(const struct assembly *assembly, const char *key)
{
    return find(assembly, key).json;
}

/* `text` is zeroed. */
static const char *show(const json_t *json, char text[SHOWN_BYTES + 1])
{
    if (json_is_number(json))
        snprintf(text, SHOWN_BYTES, "%.15g", json_number_value(json));
    else if (json_dumpb(json, text, SHOWN_BYTES, JSON_COMPACT | JSON_ENCODE_ANY) > SHOWN_BYTES)
        return "set";
    return text;
}

static void fail(struct assembly *assembly, const char *key, enum error_code code, const char *why)
{
    struct found found = find(assembly, key);
    assembly_fail(assembly, code, "%s: \"%.*s\" is %s, %s", assembly->config_path,
                  (int)found.key.size, found.key.data, show(found.json, (char[SHOWN_BYTES + 1]){0}),
                  why);
}

void key_refuse(struct assembly *assembly, const char *key)
{
    fail(assembly, key, ERROR_UNSUPPORTED, "which inferd does not build");
}

void keys_demand(struct assembly *assembly, const struct demand *demands)
{
    for (; demands && demands->key; demands++) {
        const json_t *json = key_find(assembly, demands->key);
        if (json && (!demands->value ||
                     strcmp(show(json, (char[SHOWN_BYTES + 1]){0}), demands->value) != 0))
            key_refuse(assembly, demands->key);
    }
}

static int64_t read_whole(struct assembly *assembly, const char *key, const json_t *json,
                          int64_t least, int64_t fallback)
{
    double number = json_number_value(json);
    if (json_is_number(json) && number >= (double)least && number <= MAX_SIZE &&
        number == floor(number))
        return (int64_t)number;
    if (json)
        fail(assembly, key, ERROR_INVALID, "which is not a valid size");
    return fallback;
}

int64_t key_count(struct assembly *assembly, const char *key, int64_t fallback)
{
    return read_whole(assembly, key, key_find(assembly, key), 0, fallback);
}

int64_t key_size(struct assembly *assembly, const char *key, int64_t fallback)
{
    return read_whole(assembly, key, key_find(assembly, key), 1, fallback);
}

int64_t key_size_at(struct assembly *assembly, const char *key, int index, int64_t fallback)
{
    const json_t *json = key_find(assembly, key);
    return read_whole(assembly, key, json_array_get(json, index) ?: json, 1, fallback);
}

double key_number(struct assembly *assembly, const char *key, double fallback)
{
    const json_t *json = key_find(assembly, key);
    if (json_is_number(json) && json_number_value(json) >= 0)
        return json_number_value(json);
    if (json)
        fail(assembly, key, ERROR_INVALID, "but must be a number from 0 up");
    return fallback;
}

bool key_flag(struct assembly *assembly, const char *key, bool fallback)
{
    const json_t *json = key_find(assembly, key);
    if (json && !json_is_boolean(json))
        fail(assembly, key, ERROR_INVALID, "but must be true or false");
    return json_is_boolean(json) ? json_is_true(json) : fallback;
}

const char *key_string(struct assembly *assembly, const char *key, const char *fallback)
{
    const json_t *json = key_find(assembly, key);
    if (json && !json_is_string(json))
        fail(assembly, key, ERROR_INVALID, "but must be a string");
    return json_string_value(json) ?: fallback;
}
