#include "server/commands/score/lines.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

enum { CHUNK_BYTES = 64 << 10 };

static struct span rest_of(const struct lines *lines)
{
    return (struct span){text_string(&lines->buffer) + lines->start,
                         lines->buffer.length - lines->start};
}

/* False at the end, and after a failure. */
static bool read_more(struct lines *lines)
{
    struct text *buffer = &lines->buffer;
    if (lines->has_ended)
        return false;
    if (lines->start > 0)
        memmove(buffer->data, buffer->data + lines->start, (buffer->length -= lines->start) + 1);
    lines->start = 0;
    if (lines->on_pause && poll(&(struct pollfd){lines->fd, POLLIN}, 1, 0) == 0)
        lines->on_pause(lines->context);
    char *room = text_reserve(buffer, CHUNK_BYTES);
    ssize_t count = room ? read(lines->fd, room, CHUNK_BYTES) : -1;
    if (count < 0)
        error_set(lines->error, ERROR_SYSTEM, "cannot read %s: %s", lines->path,
                  strerror(room ? errno : ENOMEM));
    else
        text_commit(buffer, (size_t)count);
    lines->has_failed = count < 0;
    lines->has_ended = count <= 0;
    return count > 0;
}

static bool is_line_end(char byte)
{
    return byte == '\n' || byte == '\r';
}

struct span lines_peek(struct lines *lines, size_t size_bytes, int line_count)
{
    size_t seen_bytes = 0;
    do {
        struct span rest = rest_of(lines);
        for (; line_count > 0 && seen_bytes < rest.size; seen_bytes++)
            line_count -= seen_bytes > 0 && is_line_end(rest.data[seen_bytes]) &&
                          !is_line_end(rest.data[seen_bytes - 1]);
        if ((rest.size >= size_bytes && line_count == 0) || rest.size > lines->max_bytes)
            break;
    } while (read_more(lines));
    return rest_of(lines);
}

static void take(struct lines *lines, size_t size_bytes)
{
    lines->start += size_bytes;
    lines->taken_bytes += (int64_t)size_bytes;
}

bool lines_next(struct lines *lines, struct span *line)
{
    if (lines->follows_return)
        take(lines, span_starts(lines_peek(lines, 1, 0), "\n"));
    size_t length = 0;
    do {
        *line = rest_of(lines);
        while (length < line->size && !is_line_end(line->data[length]))
            length++;
    } while (length == line->size && length <= lines->max_bytes && read_more(lines));
    if (length > lines->max_bytes)
        lines->has_failed = !error_fail(lines->error, ERROR_LIMIT,
                                        "%s:%" PRId64 ": the line is over --max-body-bytes",
                                        lines->path, lines->number + 1);
    *line = rest_of(lines);
    if (lines->has_failed || line->size == 0)
        return false;
    lines->follows_return = line->data[length] == '\r';
    lines->buffer.data[lines->start + length] = '\0';
    take(lines, length + (length < line->size));
    line->size = length;
    if (lines->number++ == 0)
        *line = span_without_bom(*line);
    return true;
}
