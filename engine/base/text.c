#include "engine/base/text.h"

#include "engine/base/buffer.h"
#include "engine/base/file.h"
#include "engine/base/numbers.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_STEP_BYTES = 256, CHARGED_AHEAD_SHARE = 8, MOST_AHEAD_BYTES = 256 << 10 };

static bool grow(struct text *text, size_t needed)
{
    if (needed <= text->capacity)
        return true;
    size_t doubled = 2 * text->capacity + LEAST_STEP_BYTES;
    size_t capacity = needed > doubled ? needed : doubled;
    char *data = buffer_resize(text->data, text->capacity, capacity);
    if (!data)
        return false;
    data[text->length] = '\0';
    text->data = data;
    text->capacity = capacity;
    return true;
}

/* A little more than is needed, so that most appends need not ask. */
static bool charge(struct text *text, size_t needed)
{
    int64_t ahead = (int64_t)text->charged_bytes / CHARGED_AHEAD_SHARE + LEAST_STEP_BYTES;
    if (ahead > 2 * LEAST_STEP_BYTES)
        ahead =
            min_i64(min_i64(ahead, MOST_AHEAD_BYTES), budget_room_bytes() / CHARGED_AHEAD_SHARE);
    size_t step = needed - text->charged_bytes + ahead;
    if (!budget_take(text->account, step))
        return false;
    text->charged_bytes += step;
    return true;
}

char *text_reserve(struct text *text, size_t size_bytes)
{
    text->failed |= size_bytes > PTRDIFF_MAX / 2 - text->length;
    size_t needed = text->length + size_bytes + 1;
    text->failed = text->failed || (needed > text->charged_bytes && !charge(text, needed)) ||
                   !grow(text, needed);
    return text->failed ? NULL : text->data + text->length;
}

void text_expect(struct text *text, size_t size_bytes)
{
    if (size_bytes < PTRDIFF_MAX / 2 - text->length)
        grow(text, text->length + size_bytes + 1);
}

void text_commit(struct text *text, size_t size_bytes)
{
    text->length += size_bytes;
    text->data[text->length] = '\0';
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
    buffer_free(text->data, text->capacity);
    budget_give(text->account, text->charged_bytes);
    *text = (struct text){.account = text->account};
}
