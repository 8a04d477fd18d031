#include "server/processing/ports.h"

#include "server/common/config.h"

#include <stdio.h>
#include <stdlib.h>

static int compare_places(const void *left, const void *right, void *names)
{
    const char **items = names;
    int a = *(const int *)left, b = *(const int *)right;
    return strcmp(items[a], items[b]) ?: a - b;
}

struct names names_index(const char *const *first, int count, size_t item_bytes,
                         struct arena *arena)
{
    struct names names = {count, arena_new(arena, const char *, count + 1),
                          arena_new(arena, int, count)};
    for (int i = 0; i < count; i++) {
        names.items[i] = *(const char *const *)((const char *)first + i * item_bytes);
        names.sorted[i] = i;
    }
    qsort_r(names.sorted, count, sizeof *names.sorted, compare_places, names.items);
    return names;
}

static bool comes_before(const char *item, struct span name)
{
    size_t length = strlen(item);
    int order = name.size ? memcmp(item, name.data, min_i64(length, name.size)) : 0;
    return order ? order < 0 : length < name.size;
}

int names_find(const struct names *names, struct span name)
{
    int low = 0, high = names->count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (comes_before(names->items[names->sorted[middle]], name))
            low = middle + 1;
        else
            high = middle;
    }
    bool found = low < names->count && span_is(name, names->items[names->sorted[low]]);
    return found ? names->sorted[low] : NO_NAME;
}

char *names_format(const struct names *names, char string[NAMES_STRING_BYTES])
{
    enum { MOST = 8 };
    struct text text = {0};
    for (int i = 0; i < names->count && i < MOST; i++)
        text_printf(&text, "%s'%s'",
                    !i                     ? ""
                    : i + 1 < names->count ? ", "
                                           : " and ",
                    names->items[i]);
    if (names->count > MOST)
        text_printf(&text, " and %d more", names->count - MOST);
    snprintf(string, NAMES_STRING_BYTES, "%s", text.length ? text.data : "none");
    text_free(&text);
    return string;
}

int names_require(const struct names *names, const char *kind, struct span name,
                  struct error *error)
{
    int place = names_find(names, name);
    if (place != NO_NAME)
        return place;
    char given[96];
    snprintf(given, sizeof given, "%.*s", SPAN_QUOTE(name));
    if (names->count > 1)
        error_set(error, ERROR_INVALID, "the model has no %s '%s'; the nearest is '%s', of %s",
                  kind, given, nearest_name(given, names->items), names_string(names));
    else
        error_set(error, ERROR_INVALID, "the model has no %s '%s'; it has %s", kind, given,
                  names_string(names));
    return NO_NAME;
}

bool port_shape_for(const struct port *port, int64_t rows, int64_t count, struct shape *shape)
{
    *shape = port->shape;
    if (shape->rank == RANK_UNKNOWN)
        return false;
    if (rows != ANY_ROWS)
        shape->dims[0] = rows;
    int free_axis = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] >= 0)
            continue;
        if (free_axis > 0)
            return false;
        free_axis = axis;
        shape->dims[axis] = 1;
    }
    if (!shape_is_valid(shape))
        return false;
    if (free_axis >= 0 && shape_count(shape) > 0)
        shape->dims[free_axis] = count / shape_count(shape);
    return shape_count(shape) == count;
}
