/*
 * What a back end adds if its device has memory of its own and works behind the host's back. A
 * stream is an ordered queue of work, and whatever the libraries need to fill it. It belongs to one
 * executor, so to one thread at a time, which may have used another device since its last call.
 *
 * Any function may fail with an ERROR_BUSY for lack of memory, or with an ERROR_FATAL.
 */
#ifndef INFERD_RUNTIME_STREAM_H
#define INFERD_RUNTIME_STREAM_H

#include "engine/base/error.h"

#include <stddef.h>
#include <stdint.h>

struct backend;
struct stream;
struct recording;

/* As in struct image_levels. Element i is of channel i / run % channels. */
struct level_table {
    const uint64_t (*values)[256];
    size_t item_bytes;
    int64_t run, channels;
};

struct stream_functions {
    struct stream *(*open)(const struct backend *backend, struct error *error);
    void (*close)(struct stream *stream); /* it is idle, and its recordings are forgotten */

    /* Called before kernels are run on it: makes its device the thread's own. */
    bool (*enter)(struct stream *stream, struct error *error);

    /* Sizes are above 0. `from` may be reused on return, though the copy may come later. */
    bool (*upload)(struct stream *stream, void *to, const void *from, size_t size_bytes,
                   struct error *error);

    /* The same for levels, which the device turns into their values. */
    bool (*upload_levels)(struct stream *stream, void *to, const uint8_t *from, int64_t count,
                          const struct level_table *table, struct error *error);

    /* Also does what `wait` does. */
    bool (*download)(struct stream *stream, void *to, const void *from, size_t size_bytes,
                     struct error *error);

    /*
     * Returns when the stream is idle. An index that a kernel found out of range since the last
     * wait is an ERROR_INVALID that names the node, and is then forgotten.
     */
    bool (*wait)(struct stream *stream, struct error *error);

    /*
     * Keeps the work that `launch` queues, and does none of it. The same kernels have run on this
     * stream before, at the same addresses. NULL if `launch` fails or, with the error set, if it
     * cannot; the stream is then as it was. A recording may outlive its model, but is not replayed
     * after that.
     */
    struct recording *(*record)(struct stream *stream, bool (*launch)(void *context), void *context,
                                struct error *error);
    bool (*replay)(struct stream *stream, struct recording *recording, struct error *error);
    void (*forget)(struct stream *stream, struct recording *recording);

    /* Notes the device's clock once the work so far is done. Marks count up from 0, again each time
     * that steps are timed. After a wait, `since_first_ns` gives the time from mark 0. */
    bool (*mark)(struct stream *stream, int mark, struct error *error);
    int64_t (*since_first_ns)(struct stream *stream, int mark);
};

#endif
