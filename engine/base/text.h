/* A growing string of bytes. Append freely, then check `failed` once. */
#ifndef INFERD_BASE_TEXT_H
#define INFERD_BASE_TEXT_H

#include "engine/base/budget.h"

#include <stddef.h>
#include <string.h>

/* Ready to use when zeroed. `data` is from malloc, and a NUL byte follows its `length` bytes. */
struct text {
    char *data;
    size_t length, capacity;
    bool failed; /* memory ran out, and later appends were dropped */

    /* Pages that nothing has been written to cost nothing, so less than `capacity` is charged. */
    struct account *account; /* may be NULL; it stays after text_free */
    size_t charged_bytes;
};

/* Room for `size_bytes` more, or NULL. Write there, then call text_commit with what was used. */
char *text_reserve(struct text *text, size_t size_bytes);
void text_commit(struct text *text, size_t size_bytes);

/* Spares the moves of growing, for bytes that are likely to come. It charges nothing for them. */
void text_expect(struct text *text, size_t size_bytes);

/* Inline, so that the many short literals of a reply cost a store or two each. */
static inline void text_append(struct text *text, const void *bytes, size_t size_bytes)
{
    if (size_bytes == 0)
        return;
    size_t room_bytes = text->capacity < text->charged_bytes ? text->capacity : text->charged_bytes;
    if ((text->failed || room_bytes <= text->length || size_bytes >= room_bytes - text->length) &&
        !text_reserve(text, size_bytes))
        return;
    char *end = text->data + text->length;
    text->length += size_bytes;
    memcpy(end, bytes, size_bytes);
    end[size_bytes] = '\0';
}

static inline void text_puts(struct text *text, const char *string)
{
    text_append(text, string, strlen(string));
}

void text_printf(struct text *text, const char *format, ...) PRINTF_LIKE(2);

/* Appends a whole regular file. A longer one than `max_bytes` is an ERROR_LIMIT. */
bool text_read_file(struct text *text, const char *path, size_t max_bytes, struct error *error);

/* Never NULL. */
const char *text_string(const struct text *text);
void text_free(struct text *text);

#endif
