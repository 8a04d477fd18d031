#include "server/repository/servable/labels.h"

#include "server/common/utf8.h"

#include <string.h>

enum { MAX_LABELS_BYTES = 64 << 20 };

static char *trim(char *line)
{
    size_t length = strlen(line);
    while (length > 0 && strchr(" \t", line[length - 1]))
        line[--length] = '\0';
    return line + strspn(line, " \t");
}

static bool split_lines(char *rest, const char *path, struct string_list *labels,
                        struct arena *arena, struct error *error)
{
    int count = 0;
    while (*rest) {
        char *line = rest;
        size_t length = strcspn(line, "\r\n");
        rest += length + (strncmp(line + length, "\r\n", 2) == 0 ? 2 : line[length] != '\0');
        line[length] = '\0';
        if (!utf8_repair(line))
            return error_fail(error, ERROR_INVALID,
                              "%s:%d: \"%.80s\" is not UTF-8; save it as that", path, count + 1,
                              line);
        if (!(labels->items = arena_grow(arena, labels->items, count, sizeof *labels->items)))
            return error_no_memory(error);
        labels->items[count++] = trim(line);
        if (*labels->items[count - 1])
            labels->count = count;
    }
    return true;
}

bool labels_read(const char *path, struct string_list *labels, struct arena *arena,
                 struct error *error)
{
    struct text file = {0};
    bool ok = utf8_read_file(&file, path, MAX_LABELS_BYTES, error);
    char *lines = ok ? arena_copy(arena, text_string(&file), file.length) : NULL;
    text_free(&file);
    return ok && (lines || error_no_memory(error)) &&
           split_lines(lines, path, labels, arena, error);
}
