/* The microkernel for bytes and for BF16. It is also compiled with VNNI and with AVX512_BF16. */
#include "engine/cpu/vector/sums.h"

#define VECTORS (REGISTERS / 8)
#define ROWS (REGISTERS / 16 + 4)

/* Without this, GCC keeps each sum as both types of vector, and copies them at every word. */
#if defined(SIMD_BF16)
#define HOLD_IN_REGISTER(sum) __asm__("" : "+v"(sum))
#else
#define HOLD_IN_REGISTER(sum) (void)(sum)
#endif

enum { BYTE = 1, BF16 = 2 }; /* the sizes of an element */

/* A tile of sums, and its rows of A. All but those two are constants. */
#define TILE_PARAMETERS \
    int item_bytes, int rows, int vectors, ivec sums[ROWS][DOT_MAX_VECTORS], const char *a[ROWS]
#define TILE item_bytes, rows, vectors, sums, a

INLINE void add_word(TILE_PARAMETERS, int64_t at, const char *b)
{
    ivec weights[VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        weights[v] = ivec_load(b + v * sizeof(vec));
    UNROLL
    for (int r = 0; r < rows; r++) {
        ivec x = ivec_of_word(a[r] + at);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            if (item_bytes == BYTE)
                ivec_add_dots(&sums[r][v], x, weights[v]);
            else
                ivec_add_bf16_dots(&sums[r][v], x, weights[v]);
        }
    }
}

INLINE void add_two_words(TILE_PARAMETERS, int64_t at, const char *b)
{
    (void)item_bytes;
    UNROLL
    for (int r = 0; r < rows; r++) {
        ivec x = ivec_of_word(a[r] + at);
        ivec next = ivec_of_word(a[r] + at + WORD_BYTES);
        UNROLL
        for (int v = 0; v < vectors; v++)
            ivec_add_double_dots(&sums[r][v], x, b + v * sizeof(vec), next,
                                 b + (vectors + v) * sizeof(vec));
    }
}

INLINE void add_spills(TILE_PARAMETERS, const struct dot_block *block)
{
    UNROLL
    for (int v = 0; v < vectors; v++) {
        const struct spills *spills = &block->panel->spills[v];
        for (int64_t i = 0; i < spills->count; i++) {
            ivec weights = ivec_load(spills->weights + i * sizeof(vec));
            struct spill_place place = spills->places[i];
            int64_t at =
                block->tap_offsets[place.tap] * item_bytes + (int64_t)place.word * WORD_BYTES;
            UNROLL
            for (int r = 0; r < rows; r++)
                ivec_add_dots(&sums[r][v], ivec_of_word(a[r] + at), weights);
        }
    }
}

/* Each word prefetches a little of the weights that come next. */
INLINE void multiply_tile(int item_bytes, int rows, int vectors, const struct dot_block *block,
                          const struct finishing *f, int64_t row, uintptr_t *next)
{
    ivec sums[ROWS][DOT_MAX_VECTORS];
    EACH_SUM(sums[r][v] = ivec_load((const vec *)f->y.start + v));
    const char *a[ROWS], *b = block->panel->weights;
    UNROLL
    for (int r = 0; r < rows; r++)
        a[r] = block->a + block->row_offsets[row + r] * item_bytes;

    bool is_short = item_bytes == BYTE && DOTS_ARE_SHORT;
    uintptr_t step = rows == ROWS ? block->next_step : 0;
    const int64_t *tap = block->tap_offsets;
    do {
        int64_t at = *tap * item_bytes, end = at + block->tap_words * WORD_BYTES;
        if (is_short && block->panel->adds_doubles) {
            for (; at + WORD_BYTES < end; at += 2 * WORD_BYTES, b += 2 * sizeof(vec) * vectors) {
                prefetch_to_l2((const void *)(*next += step));
                prefetch_to_l2((const void *)(*next += step));
                add_two_words(TILE, at, b);
            }
            if (at == end)
                continue;
        }
        do {
            prefetch_to_l2((const void *)(*next += step));
            add_word(TILE, at, b);
            b += sizeof(vec) * vectors;
        } while ((at += WORD_BYTES) != end);
    } while (++tap != block->tap_offsets + block->taps);
    if (is_short)
        add_spills(TILE, block);
    if (item_bytes == BYTE) {
        finish_sums(SUMS);
    } else {
        EACH_SUM(HOLD_IN_REGISTER(sums[r][v]));
        store_words(SUMS);
    }
}

/* What is left below the tallest tiles goes in twos and ones, which keeps the code small. */
INLINE void multiply_rows(int item_bytes, int vectors, const struct dot_block *block)
{
    struct finishing f = finishing_of(&block->output, block->columns);
    uintptr_t next = block->next;
    int64_t row = 0;
    for (; row + ROWS <= block->rows; row += ROWS)
        multiply_tile(item_bytes, ROWS, vectors, block, &f, row, &next);
    for (; row + 2 <= block->rows; row += 2)
        multiply_tile(item_bytes, 2, vectors, block, &f, row, &next);
    if (row < block->rows)
        multiply_tile(item_bytes, 1, vectors, block, &f, row, &next);
}

INLINE void multiply(int item_bytes, const struct dot_block *block)
{
    switch (block->panel->vectors) {
    case 1: multiply_rows(item_bytes, 1, block); break;
    case 2: multiply_rows(item_bytes, 2, block); break;
#if VECTORS == 4
    case 3: multiply_rows(item_bytes, 3, block); break;
    case 4: multiply_rows(item_bytes, 4, block); break;
#endif
    default: break;
    }
}

#if !defined(SIMD_BF16)

static void multiply_bytes(const struct dot_block *block)
{
    multiply(BYTE, block);
}

const struct dots DOTS_NAME(byte_dots) = {
    BYTE, LANES, VECTORS *LANES, ROWS, DOTS_ARE_SHORT, multiply_bytes, DOTS_NAME(slide_bytes)};

#endif

#if !defined(SIMD_VNNI)

static void multiply_bf16(const struct dot_block *block)
{
    multiply(BF16, block);
}

static void round_to_bf16(const void *from, void *to, int64_t count)
{
    const float *x = from;
    uint16_t *y = to;
    EACH_VECTOR(count, vec_store_bf16(y + i, vec_load_n(x + i, n), n));
}

const struct dots DOTS_NAME(bf16_dots) = {BF16,  LANES,         VECTORS *LANES,        ROWS,
                                          false, multiply_bf16, .round = round_to_bf16};

#endif
