/* Reads a config's values by their types, and suggests what a mistyped key or choice meant. */
#include "server/common/config.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COMPARED_LENGTH = 64, MAX_SLIPS = 2 };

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
    json_free_string(given);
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

bool is_near_name(const char *name, const char *other)
{
    return edit_distance(name, other) <= MAX_SLIPS;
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

static bool parse_bytes(const char *text, int64_t *result)
{
    static const char UNITS[] = "KMGT";
    char *end;
    errno = 0;
    *result = strtoll(text, &end, 10);
    if (errno || !isdigit((unsigned char)*text))
        return false;
    if (!*end)
        return true;
    const char *unit = strchr(UNITS, toupper((unsigned char)*end));
    return unit && !end[1] &&
           !__builtin_mul_overflow(*result, INT64_C(1024) << 10 * (unit - UNITS), result);
}

bool config_bytes(struct config_value value, int64_t min, int64_t max, int64_t *result,
                  struct error *error)
{
    const char *text = json_string_value(value.json);
    if (!text)
        return config_int64(value, min, max, result, error);
    if (!parse_bytes(text, result))
        return config_fail(value, error, "expected a size such as 4096 or 64M, but got \"%.80s\"",
                           text);
    return (*result >= min && *result <= max) ||
           config_fail(value, error, "expected %" PRId64 " to %" PRId64 " bytes, but got %s", min,
                       max, text);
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

void json_free_string(char *string)
{
    json_free_t release;
    json_get_alloc_funcs(NULL, &release);
    release(string);
}
