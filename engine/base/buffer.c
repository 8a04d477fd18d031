#include "engine/base/buffer.h"

#include "engine/base/budget.h"
#include "engine/base/cache.h"
#include "engine/base/numbers.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Above an arena's usual blocks, which may live as long as a model. */
    SMALLEST_BYTES = 260 << 10,
    LARGEST_BYTES = 32 << 20,
    MAX_PIECES = 256,
    BUDGET_SHARE = 16,

    MALLOC_MAPS_FROM_BYTES = 1 << 20,
    MALLOC_KEEPS_BYTES = 2 << 20,
};

struct piece {
    void *memory;
    size_t size_bytes;
    bool is_lent;
};

static void free_idle(struct cache *cache);

/* A piece is counted even while it is lent, as more of it may be resident than was asked for. */
static struct {
    struct cache cache;
    bool is_on;
    int count;
    size_t size_bytes, lent_bytes;
    struct piece pieces[MAX_PIECES];
} stock = {{free_idle}};

void buffers_take_over(void)
{
    mallopt(M_MMAP_THRESHOLD, MALLOC_MAPS_FROM_BYTES);
    mallopt(M_TRIM_THRESHOLD, MALLOC_KEEPS_BYTES);
    cache_list(&stock.cache);
    /* That sanitizer must see each buffer freed. */
#ifndef __SANITIZE_ADDRESS__
    stock.is_on = true;
#endif
}

static void free_idle(struct cache *cache)
{
    (void)cache;
    for (int i = stock.count - 1; i >= 0; i--) {
        struct piece piece = stock.pieces[i];
        if (piece.is_lent)
            continue;
        stock.pieces[i] = stock.pieces[--stock.count];
        stock.size_bytes -= piece.size_bytes;
        free(piece.memory);
        budget_count(-(int64_t)piece.size_bytes);
    }
}

static bool is_reused(size_t size_bytes)
{
    return stock.is_on && size_bytes >= SMALLEST_BYTES && size_bytes <= LARGEST_BYTES;
}

/* The smallest that is idle and large enough, and not wastefully so. */
static struct piece *find_idle(size_t size_bytes)
{
    struct piece *best = NULL;
    for (struct piece *piece = stock.pieces; piece < stock.pieces + stock.count; piece++)
        if (!piece->is_lent && piece->size_bytes >= size_bytes &&
            piece->size_bytes < (best ? best->size_bytes : 2 * size_bytes))
            best = piece;
    return best;
}

/* A little larger, so that it also suits the next request. Only while memory is plentiful. */
static struct piece *add_piece(size_t asked_bytes)
{
    int64_t size_bytes = (int64_t)(asked_bytes + asked_bytes / 8);
    int64_t limit = budget_limit().size_bytes - budget_usage().settled_bytes;
    if (stock.count == MAX_PIECES ||
        size_bytes > limit / BUDGET_SHARE - (int64_t)stock.size_bytes ||
        size_bytes > budget_room_bytes() / BUDGET_SHARE)
        return NULL;
    void *memory = malloc(size_bytes);
    if (!memory)
        return NULL;
    budget_count(size_bytes);
    stock.size_bytes += size_bytes;
    stock.pieces[stock.count] = (struct piece){memory, size_bytes};
    return &stock.pieces[stock.count++];
}

/* NULL if there is none to be had. */
static void *borrow(size_t size_bytes)
{
    if (!is_reused(size_bytes) || budget_is_loading())
        return NULL;
    cache_enter(&stock.cache);
    struct piece *piece = find_idle(size_bytes) ?: add_piece(size_bytes);
    void *memory = piece ? piece->memory : NULL;
    if (piece) {
        piece->is_lent = true;
        stock.lent_bytes += piece->size_bytes;
    }
    cache_leave(&stock.cache, stock.size_bytes - stock.lent_bytes, stock.lent_bytes);
    return memory;
}

/* The size of the piece that this buffer is, or 0. */
static size_t look_up(const void *buffer, size_t size_bytes, bool gives_back)
{
    if (!stock.is_on || size_bytes < SMALLEST_BYTES)
        return 0;
    cache_enter(&stock.cache);
    size_t piece_bytes = 0, needed_bytes = stock.lent_bytes;
    for (int i = 0; i < stock.count && piece_bytes == 0; i++) {
        if (stock.pieces[i].memory == buffer) {
            piece_bytes = stock.pieces[i].size_bytes;
            stock.pieces[i].is_lent = !gives_back;
            stock.lent_bytes -= gives_back ? piece_bytes : 0;
        }
    }
    cache_leave(&stock.cache, stock.size_bytes - stock.lent_bytes, needed_bytes);
    return piece_bytes;
}

void *buffer_resize(void *buffer, size_t old_bytes, size_t size_bytes)
{
    size_t piece_bytes = look_up(buffer, old_bytes, false);
    if (piece_bytes > 0 && size_bytes <= piece_bytes)
        return buffer;
    /* A large one of malloc's grows by moving its pages, with no second copy. */
    bool is_mapped = piece_bytes == 0 && old_bytes >= MALLOC_MAPS_FROM_BYTES;
    void *moved = is_mapped ? NULL : borrow(size_bytes);
    if (!moved && piece_bytes == 0)
        return buffer ? realloc(buffer, size_bytes) : malloc(size_bytes);
    moved = moved ?: malloc(size_bytes);
    if (moved && buffer) {
        memcpy(moved, buffer, old_bytes);
        buffer_free(buffer, old_bytes);
    }
    return moved;
}

void buffer_free(void *buffer, size_t size_bytes)
{
    if (look_up(buffer, size_bytes, true) == 0)
        free(buffer);
}
