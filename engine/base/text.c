#include "engine/base/text.h"

#include "engine/base/file.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *text_reserve(struct text *text, size_t size_bytes)
{
    text->failed |= size_bytes > PTRDIFF_MAX / 2 - text->length;
    if (text->failed)
        return NULL;
    size_t needed = text->length + size_bytes + 1;
    if (needed > text->capacity) {
        size_t doubled = 2 * text->capacity + 256;
        size_t capacity = needed > doubled ? needed : doubled;
        char *data = realloc(text->data, capacity);
        text->failed = !data;
        if (!data)
            return NULL;
        data[text->length] = '\0';
        text->data = data;
        text->capacity = capacity;
    }
    return text->data + text->length;
}

void text_commit(struct text *text, size_t size_bytes)
{
    text->length += size_bytes;
    text->data[text->length] = '\0';
}

void text_append(struct text *text, const void *bytes, size_t size_bytes)
{
    char *room = size_bytes ? text_reserve(text, size_bytes) : NULL;
    if (!room)
        return;
    memcpy(room, bytes, size_bytes);
    text_commit(text, size_bytes);
}

void text_puts(struct text *text, const char *string)
{
    text_append(text, string, strlen(string));
}

void text_printf(struct text *text, const char *format, ...)
{
    for (size_t size = 128;;) {
        char *room = text_reserve(text, size);
        if (!room)
            return;
        va_list args;
        va_start(args, format);
        int length = vsnprintf(room, size + 1, format, args);
        va_end(args);
        if (length >= 0 && (size_t)length <= size) {
            text_commit(text, (size_t)length);
            return;
        }
        *room = '\0';
        size = (size_t)length; /* a negative one fails the next reservation */
    }
}

static bool append_file(struct text *text, const struct file *file, struct error *error)
{
    char *room = text_reserve(text, file->size_bytes);
    if (!room)
        return error_no_memory(error);
    bool ok = file_read(file, 0, room, file->size_bytes, error);
    text_commit(text, ok ? file->size_bytes : 0);
    return ok;
}

bool text_read_file(struct text *text, const char *path, size_t max_bytes, struct error *error)
{
    struct file file;
    if (!file_open(&file, path, error))
        return false;
    bool ok = file.size_bytes <= max_bytes
                  ? append_file(text, &file, error)
                  : error_fail(error, ERROR_LIMIT, "%s has %zu bytes, and the limit is %zu", path,
                               file.size_bytes, max_bytes);
    file_close(&file);
    return ok;
}

const char *text_string(const struct text *text)
{
    return text->data ? text->data : "";
}

void text_free(struct text *text)
{
    free(text->data);
    *text = (struct text){0};
}
