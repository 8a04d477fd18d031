#include "server/common/config.h"

#include "server/common/utf8.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONFIG_BYTES = 1 << 20, MAX_COMPARED_LENGTH = 64 };

static const char WHITESPACE[] = " \t\r\n";

/* ---- Documents ------------------------------------------------------------------------------- */

static bool parse(struct config *config, struct error *error)
{
    const char *start = text_string(&config->source);
    if (!start[strspn(start, WHITESPACE)])
        return error_fail(error, ERROR_INVALID, "%s is empty; delete it, or write {}",
                          config->path);
    json_error_t problem;
    config->root = json_loads(start, JSON_REJECT_DUPLICATES, &problem);
    if (!config->root)
        return error_fail(error, ERROR_INVALID, "%s:%d: not valid JSON: %s", config->path,
                          problem.line, problem.text);
    return config_object(config_root(config), NULL, error);
}

bool config_read_file(struct config *config, const char *path, struct error *error)
{
    config->path = path;
    return utf8_read_file(&config->source, path, MAX_CONFIG_BYTES, error) && parse(config, error);
}

bool config_read_string(struct config *config, const char *path, const char *json,
                        struct error *error)
{
    config->path = path;
    text_puts(&config->source, json);
    return config->source.failed ? error_no_memory(error) : parse(config, error);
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
    text_free(&config->source);
    *config = (struct config){0};
}

/* ---- Where a value came from ----------------------------------------------------------------- */

/* What follows `key` in `path`, or NULL if the path does not go through it. */
static const char *path_after(const char *path, const char *key, size_t length)
{
    if (strncmp(path, key, length) != 0 || (path[length] && !strchr(".[", path[length])))
        return NULL;
    return path + length + (path[length] == '.');
}

/* Reads one value, and moves to the start of the next token that is not a separator. */
static json_t *take_value(const char **cursor)
{
    json_error_t end;
    json_t *value = json_loads(*cursor, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end);
    *cursor += value ? (size_t)end.position : strlen(*cursor);
    *cursor += strspn(*cursor, " \t\r\n:,");
    return value;
}

/* jansson keeps no positions, so the source is walked again: to the deepest part that is there. */
static const char *locate(const char *container, const char *path)
{
    const char *found = container;
    while (*path && (*container == '{' || *container == '[')) {
        const char *cursor = container + 1 + strspn(container + 1, WHITESPACE), *rest = NULL;
        for (int i = 0; !rest && !strchr("]}", *cursor); i++) {
            const char *start = cursor;
            json_t *key = *container == '{' ? take_value(&cursor) : json_sprintf("[%d]", i);
            rest = key ? path_after(path, json_string_value(key), json_string_length(key)) : NULL;
            json_decref(key);
            if (rest)
                found = start;
            else
                json_decref(take_value(&cursor));
        }
        container = cursor;
        path = rest ?: "";
    }
    return found;
}

static bool is_overridden(const struct config_value *value)
{
    const struct string_list *overrides = value->config->overrides;
    for (int i = 0; overrides && i < overrides->count; i++) {
        const char *item = overrides->items[i];
        size_t length = strlen(value->path);
        if (path_after(value->path, item, strcspn(item, "=")) ||
            (strncmp(item, value->path, length) == 0 && item[length] == '.'))
            return true;
    }
    return false;
}

void config_blame(struct config_value value, struct error *error)
{
    if (*value.path)
        error_prefix(error, "%s", value.path);
    if (is_overridden(&value)) {
        error_prefix(error, "--set");
    } else if (value.config->path) {
        const char *start = text_string(&value.config->source);
        const char *place = locate(start + strspn(start, WHITESPACE), value.path);
        int line = 1;
        for (const char *c = start; c < place; c++)
            line += *c == '\n';
        error_prefix(error, "%s:%d", value.config->path, line);
    }
}

/* ---- Values ---------------------------------------------------------------------------------- */

struct config_value config_root(const struct config *config)
{
    return (struct config_value){config, config->root, ""};
}

struct config_value config_get(struct config_value object, const char *key)
{
    size_t length = strlen(object.path);
    snprintf(object.path + length, sizeof object.path - length, "%s%s", length ? "." : "", key);
    object.json = json_object_get(object.json, key);
    object.is_null = json_is_null(object.json);
    if (object.is_null)
        object.json = NULL;
    return object;
}

struct config_value config_at(struct config_value list, int index)
{
    size_t length = strlen(list.path);
    snprintf(list.path + length, sizeof list.path - length, "[%d]", index);
    list.json = json_array_get(list.json, index);
    list.is_null = false;
    return list;
}

static bool fail_expected(struct config_value value, const char *expected, struct error *error)
{
    char *given = json_dumps(value.json ?: json_null(), JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    config_fail(value, error, "expected %s, but got %.80s", expected, given ?: "something else");
    free(given);
    return false;
}

int edit_distance(const char *a, const char *b)
{
    int length = (int)strnlen(b, MAX_COMPARED_LENGTH), row[MAX_COMPARED_LENGTH + 1];
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; i < MAX_COMPARED_LENGTH && a[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 0; j < length; j++) {
            int changed = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));
            diagonal = row[j + 1];
            row[j + 1] = (int)min_i64(changed, min_i64(row[j], diagonal) + 1);
        }
    }
    return row[length];
}

const char *nearest_name(const char *name, const char *const *names)
{
    const char *nearest = NULL;
    for (int least = INT_MAX; *names; names++) {
        int distance = edit_distance(name, *names);
        if (distance < least) {
            least = distance;
            nearest = *names;
        }
    }
    return nearest;
}

static int index_of(const char *name, const char *const *names)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(name, names[i]) == 0)
            return i;
    return -1;
}

bool config_object(struct config_value value, const char *const *keys, struct error *error)
{
    if (value.json && !json_is_object(value.json))
        return fail_expected(value, "an object", error);
    const char *key;
    json_t *member;
    json_object_foreach(value.json, key, member) {
        if (keys && index_of(key, keys) < 0)
            return config_fail(config_get(value, key), error, "unknown key; the nearest is \"%s\"",
                               nearest_name(key, keys));
    }
    return true;
}

bool config_list(struct config_value value, int min_count, int max_count, int *count,
                 struct error *error)
{
    if (!value.json)
        return true;
    int64_t size = (int64_t)json_array_size(value.json);
    if (!json_is_array(value.json) || size < min_count || size > max_count) {
        char expected[64];
        if (min_count == max_count)
            snprintf(expected, sizeof expected, "a list of %d", min_count);
        else
            snprintf(expected, sizeof expected, "a list of %d to %d items", min_count, max_count);
        return fail_expected(value, expected, error);
    }
    *count = (int)size;
    return true;
}

bool config_bool(struct config_value value, bool *result, struct error *error)
{
    if (json_is_boolean(value.json))
        *result = json_is_true(value.json);
    else if (value.json)
        return fail_expected(value, "true or false", error);
    return true;
}

bool config_int64(struct config_value value, int64_t min, int64_t max, int64_t *result,
                  struct error *error)
{
    if (!value.json && !value.is_null)
        return true;
    double real = json_real_value(value.json);
    bool is_whole = json_is_real(value.json) && fabs(real) < 0x1p53 && real == trunc(real);
    int64_t number = is_whole ? (int64_t)real : json_integer_value(value.json);
    if (!(is_whole || json_is_integer(value.json)) || number < min || number > max) {
        char expected[80];
        snprintf(expected, sizeof expected, "an integer from %" PRId64 " to %" PRId64, min, max);
        return fail_expected(value, expected, error);
    }
    *result = number;
    return true;
}

bool config_int(struct config_value value, int min, int max, int *result, struct error *error)
{
    int64_t number = 0;
    if (!config_int64(value, min, max, &number, error))
        return false;
    if (value.json)
        *result = (int)number;
    return true;
}

bool config_number(struct config_value value, double *result, struct error *error)
{
    if (json_is_number(value.json))
        *result = json_number_value(value.json);
    else if (value.json || value.is_null)
        return fail_expected(value, "a number", error);
    return true;
}

bool config_string(struct config_value value, const char **result, struct error *error)
{
    if (json_is_string(value.json))
        *result = json_string_value(value.json);
    else if (value.json)
        return fail_expected(value, "a string", error);
    return true;
}

bool config_choice(struct config_value value, const char *const *choices, int *result,
                   struct error *error)
{
    int index = json_is_string(value.json) ? index_of(json_string_value(value.json), choices) : -1;
    if (index >= 0)
        *result = index;
    if (index >= 0 || !value.json)
        return true;
    struct text expected = {0};
    for (int i = 0; choices[i]; i++)
        text_printf(&expected, "%s\"%s\"", !i ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    fail_expected(value, text_string(&expected), error);
    text_free(&expected);
    return false;
}
