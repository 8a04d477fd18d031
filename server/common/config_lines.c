/* Finds the file and the line that a value came from, for messages. */
#include "server/common/config.h"

#include <stdio.h>
#include <string.h>

static const char WHITESPACE[] = " \t\r\n";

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

struct place {
    const struct config_file *file;
    const char *at;
    size_t missing_length; /* of the end of the path, which the file lacks */
    int line;              /* in place of `at` */
};

static struct place look_up(const struct config_file *file, const char *path)
{
    for (size_t length = strlen(path);; length--) {
        json_t *line = json_object_getn(file->lines, path, length);
        if (line && (!length || !path[length] || strchr(".[", path[length])))
            return (struct place){file, NULL, strlen(path + length), (int)json_integer_value(line)};
        if (length == 0)
            return (struct place){.missing_length = SIZE_MAX};
    }
}

/* jansson keeps no positions, so the source is walked again: to the deepest part that is there. */
static struct place locate(const struct config_file *file, const char *path)
{
    const char *container = text_string(&file->source);
    container += strspn(container, WHITESPACE);
    struct place found = {file, container, strlen(path)};
    while (*path && (*container == '{' || *container == '[')) {
        const char *cursor = container + 1 + strspn(container + 1, WHITESPACE), *rest = NULL;
        for (int i = 0; !rest && !strchr("]}", *cursor); i++) {
            const char *start = cursor;
            json_t *key = *container == '{' ? take_value(&cursor) : json_sprintf("[%d]", i);
            rest = key ? path_after(path, json_string_value(key), json_string_length(key)) : NULL;
            json_decref(key);
            if (rest)
                found = (struct place){file, start, strlen(rest)};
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

/* In the last file of those that have the most of the path. */
static struct place find_place(const struct config_value *value)
{
    struct place best = {.missing_length = SIZE_MAX};
    for (int i = 0; i < value->config->file_count; i++) {
        const struct config_file *file = &value->config->files[i];
        char path[2 * sizeof value->path];
        snprintf(path, sizeof path, "%s%s%s", file->section ?: "",
                 file->section && *value->path ? "." : "", value->path);
        struct place place = (file->lines ? look_up : locate)(file, path);
        if (place.missing_length <= best.missing_length)
            best = place;
    }
    return best;
}

static int line_of(struct place place)
{
    if (!place.at)
        return place.line;
    int line = 1;
    for (const char *c = text_string(&place.file->source); c < place.at; c++)
        line += *c == '\n';
    return line;
}

int config_line(struct config_value value)
{
    return line_of(find_place(&value));
}

void config_blame(struct config_value value, struct error *error)
{
    struct place place = is_overridden(&value) ? (struct place){0} : find_place(&value);
    const char *section = place.file ? place.file->section : NULL;
    if (section || *value.path)
        error_prefix(error, "%s%s%s", section ?: "", section && *value.path ? "." : "", value.path);
    if (place.file)
        error_prefix(error, "%s:%d", place.file->path, line_of(place));
    else if (is_overridden(&value))
        error_prefix(error, "--set");
}
