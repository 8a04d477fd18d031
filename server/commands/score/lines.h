/* A file or a pipe, a line at a time, whichever way its lines end. */
#ifndef INFERD_COMMANDS_SCORE_LINES_H
#define INFERD_COMMANDS_SCORE_LINES_H

#include "engine/engine.h"

/* Set the first four, and zero the rest. Free the buffer. */
struct lines {
    int fd;
    const char *path;
    size_t max_bytes; /* of a line */
    struct error *error;

    /* If set, called before a read that would have to wait. */
    void (*on_pause)(void *context);
    void *context;

    int64_t number;      /* of the last line that was given */
    int64_t taken_bytes; /* so far */
    bool has_failed;

    struct text buffer;
    size_t start;
    bool has_ended, follows_return;
};

/* What is still to come, as far as it takes to have so many bytes and lines. It takes nothing. */
struct span lines_peek(struct lines *lines, size_t size_bytes, int line_count);

/* Without its end, but with a NUL byte there. It lasts until the next call. False at the end. */
bool lines_next(struct lines *lines, struct span *line);

#endif
