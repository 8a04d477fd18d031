#include "engine/base/arena.h"

#include "engine/base/blob.h"
#include "engine/base/buffer.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BLOCK_BYTES = 4096, LAST_BLOCK_BYTES = 256 * 1024 };

struct arena_block {
    struct arena_block *next;
    size_t size_bytes;
    void *held;
    void (*release)(void *held); /* NULL if it holds nothing */
    char bytes[];
};

void arena_abandon(const struct arena *arena)
{
    longjmp(*arena->on_failure, 1);
}

static void *give_up(const struct arena *arena)
{
    if (arena->on_failure)
        arena_abandon(arena);
    return NULL;
}

static size_t padding(const char *address, size_t alignment)
{
    return -(uintptr_t)address & (alignment - 1);
}

static char *add_block(struct arena *arena, size_t size_bytes)
{
    if (!budget_take(arena->account, size_bytes))
        return give_up(arena);
    struct arena_block *block = buffer_resize(NULL, 0, sizeof *block + size_bytes);
    if (!block) {
        budget_give(arena->account, size_bytes);
        return give_up(arena);
    }
    *block = (struct arena_block){arena->blocks, sizeof *block + size_bytes};
    arena->blocks = block;
    arena->size_bytes += size_bytes;
    return block->bytes;
}

void arena_seed(struct arena *arena, void *bytes, size_t size_bytes)
{
    arena->next = bytes;
    arena->end = arena->next + size_bytes;
}

void *arena_alloc(struct arena *arena, size_t count, size_t item_bytes)
{
    size_t size;
    if (__builtin_mul_overflow(count, item_bytes, &size) || size > PTRDIFF_MAX / 2)
        return give_up(arena);
    size_t alignment = size >= 1024 ? CACHE_LINE_BYTES : alignof(max_align_t);
    size_t needed = size + alignment;

    if (!arena->next || needed > (size_t)(arena->end - arena->next)) {
        size_t usual = arena->size_bytes + FIRST_BLOCK_BYTES;
        usual = usual < LAST_BLOCK_BYTES ? usual : LAST_BLOCK_BYTES;
        /* A large item gets a block to itself, and the rest of the current one stays in use. */
        bool alone = needed > usual / 2;
        char *bytes = add_block(arena, alone ? needed : usual);
        if (!bytes)
            return NULL;
        if (alone)
            return bytes + padding(bytes, alignment);
        arena->next = bytes;
        arena->end = bytes + usual;
    }
    char *start = arena->next + padding(arena->next, alignment);
    arena->next = start + size;
    return start;
}

void *arena_alloc_zeroed(struct arena *arena, size_t count, size_t item_bytes)
{
    void *items = arena_alloc(arena, count, item_bytes);
    return items ? memset(items, 0, count * item_bytes) : NULL;
}

void *arena_grow(struct arena *arena, void *items, size_t count, size_t item_bytes)
{
    /* The capacity is the next power of two, so it need not be stored. */
    if (count & (count - 1))
        return items;
    void *grown = arena_alloc_zeroed(arena, count ? 2 * count : 1, item_bytes);
    return grown && count ? memcpy(grown, items, count * item_bytes) : grown;
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size_bytes)
{
    char *copy = arena_alloc(arena, size_bytes + 1, 1);
    if (!copy)
        return NULL;
    copy[size_bytes] = '\0';
    return size_bytes ? memcpy(copy, bytes, size_bytes) : copy;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *string = length < 0 ? give_up(arena) : arena_alloc(arena, (size_t)length + 1, 1);
    if (!string)
        return NULL;
    va_start(args, format);
    vsnprintf(string, (size_t)length + 1, format, args);
    va_end(args);
    return string;
}

void **arena_hold(struct arena *arena, void (*release)(void *held), size_t size_bytes)
{
    if (!add_block(arena, 0) || !budget_take(arena->account, size_bytes))
        return give_up(arena);
    arena->blocks->release = release;
    arena->size_bytes += size_bytes;
    return &arena->blocks->held;
}

bool arena_hold_blob(struct arena *arena, void *blob, size_t size_bytes)
{
    void **held = arena_hold(arena, blob_release, size_bytes);
    if (held)
        *held = blob_retain(blob);
    return held != NULL;
}

bool arena_guard(struct arena *arena, bool (*build)(void *context), void *context,
                 struct error *error)
{
    jmp_buf on_failure, *outer = arena->on_failure;
    arena->on_failure = &on_failure;
    if (setjmp(on_failure)) {
        arena->on_failure = outer;
        return error_no_memory(error);
    }
    bool ok = build(context);
    arena->on_failure = outer;
    return ok;
}

void arena_adopt(struct arena *arena, struct arena *other)
{
    struct arena_block **end = &other->blocks;
    while (*end)
        end = &(*end)->next;
    *end = arena->blocks;
    arena->blocks = other->blocks;
    arena->size_bytes += other->size_bytes;
    budget_move(other->account, arena->account, other->size_bytes);
    *other = (struct arena){.account = other->account};
}

void arena_free(struct arena *arena)
{
    struct arena_block *block = arena->blocks;
    struct account *account = arena->account;
    size_t size_bytes = arena->size_bytes;
    *arena = (struct arena){.account = account};
    while (block) {
        struct arena_block *next = block->next;
        if (block->release)
            block->release(block->held);
        buffer_free(block, block->size_bytes);
        block = next;
    }
    budget_give(account, size_bytes);
}
