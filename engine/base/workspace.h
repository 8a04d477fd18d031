/*
 * One thread's memory while it runs graphs: blobs for results, and a stack for scratch. Both are
 * kept for reuse, so that work which was done before allocates nothing.
 */
#ifndef INFERD_BASE_WORKSPACE_H
#define INFERD_BASE_WORKSPACE_H

#include "engine/base/error.h"

#include <stddef.h>

enum { WORKSPACE_SPARES = 64 };

/* Ready to use when zeroed and given a limit. */
struct workspace {
    size_t limit_bytes; /* on what is in use at once; past it, an ERROR_LIMIT */
    size_t used_bytes;
    size_t peak_bytes; /* the most that was in use since its owner zeroed this */

    void *spares[WORKSPACE_SPARES]; /* oldest first */
    int spare_count;
    size_t spare_bytes;

    char *stack;
    size_t stack_depth_bytes, stack_peak_bytes;
    struct overflow *overflows; /* scratch that did not fit in the stack */

    struct shelf *shelves; /* see workspace_keep; the newest first */
};

/* Whether this much more is within the limit. If not, sets the error. */
bool workspace_has_room(struct workspace *workspace, size_t size_bytes, struct error *error);

/* A new blob that is the caller's own, or NULL with the error set. Spares make room for it. */
void *workspace_allocate(struct workspace *workspace, size_t size_bytes, struct error *error);

/* A blob of at least this size, or NULL with the error set. */
void *workspace_take(struct workspace *workspace, size_t size_bytes, struct error *error);

/* Drops a reference to any blob; the last one must be to a blob of this workspace. Accepts NULL. */
void workspace_drop(struct workspace *workspace, void *blob);

/* Drops its own last reference, while another thread has one. It is reused once that is dropped. */
void workspace_lend(struct workspace *workspace, void *blob);

/* Scratch on a cache line, or NULL with the error set. */
void *workspace_push(struct workspace *workspace, size_t size_bytes, struct error *error);

/* Frees the scratch that was pushed since `stack_depth_bytes` had this value. */
void workspace_pop(struct workspace *workspace, size_t depth_bytes);

/* Room for the bytes of strings, until workspace_forget. NULL, with the error set, if refused. */
char *workspace_keep(struct workspace *workspace, size_t size_bytes, struct error *error);
void workspace_forget(struct workspace *workspace);

/* Frees what is kept and not in use. */
void workspace_shed(struct workspace *workspace);
size_t workspace_held_bytes(const struct workspace *workspace);

void workspace_free(struct workspace *workspace);

#endif
