/* An arena hands out memory that is all freed at once. It is not thread-safe. */
#ifndef INFERD_BASE_ARENA_H
#define INFERD_BASE_ARENA_H

#include "engine/base/budget.h"

#include <setjmp.h>
#include <stddef.h>

/* Ready to use when zeroed. */
struct arena {
    struct arena_block *blocks;
    char *next, *end;
    size_t size_bytes;       /* taken from the system so far */
    jmp_buf *on_failure;     /* see arena_guard */
    struct account *account; /* that it is charged to, or NULL; it stays after arena_free */
};

/* Gives an empty arena the caller's memory to start with, which is not charged or freed. */
void arena_seed(struct arena *arena, void *bytes, size_t size_bytes);

/* Room for `count` items, aligned for any type, and to a cache line from 1 KB on. */
void *arena_alloc(struct arena *arena, size_t count, size_t item_bytes);
void *arena_alloc_zeroed(struct arena *arena, size_t count, size_t item_bytes);
#define arena_new(arena, type, count) ((type *)arena_alloc_zeroed(arena, count, sizeof(type)))

/* Makes room for one more item in an array of `count` that only this function has grown. */
void *arena_grow(struct arena *arena, void *items, size_t count, size_t item_bytes);

/* A copy, with a NUL byte after it. */
void *arena_copy(struct arena *arena, const void *bytes, size_t size_bytes);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);

/* Holds a reference to a blob until it is freed, and is charged for `size_bytes` of it. */
bool arena_hold_blob(struct arena *arena, void *blob, size_t size_bytes);

/*
 * Zeroed room for a pointer to what a library allocates, charged as `size_bytes`. When the arena is
 * freed, `release` is given that pointer, which may still be NULL.
 */
void **arena_hold(struct arena *arena, void (*release)(void *held), size_t size_bytes);

/*
 * Calls `build`, during which the arena cannot fail: when memory runs out, the call is abandoned
 * and this returns false with the error set. Graphs and plans are built this way. Their arena owns
 * all that they hold, so one check serves the whole build.
 */
bool arena_guard(struct arena *arena, bool (*build)(void *context), void *context,
                 struct error *error);

/* Abandons the guarded call, for lack of memory that is not the arena's own. */
__attribute__((noreturn)) void arena_abandon(const struct arena *arena);

/* Takes over all that `other` holds, and leaves that empty. Both have accounts. */
void arena_adopt(struct arena *arena, struct arena *other);

/* Frees everything. The arena can be used again. */
void arena_free(struct arena *arena);

#endif
