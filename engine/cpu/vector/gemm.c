/* The microkernel: a tile of C stays in registers while the whole depth of a block goes by. */
#include "engine/cpu/vector/vector.h"

#if defined(SIMD_GENERIC)

#include "engine/cpu/blas.h"

void ROUTINE(gemm)(const struct gemm_block *block)
{
    blas_gemm_block(block, round_up(block->columns, LANES));
    if (block->epilogue.activation.kind != ACTIVATION_NONE)
        ROUTINE(activate)
    (&block->epilogue.activation, block->c, block->c, block->rows, block->columns, block->c_stride);
}

#else

#define TILE_VECTORS PANEL_VECTORS
#include "engine/cpu/vector/tile.h"

/* Eight rows use up the general registers, and the ways of a cache set if their stride is 4 KB. */
#define MAX_TILE_ROWS 8
#define TILE_ROWS(vectors) ((vectors) == PANEL_VECTORS ? 6 : MAX_TILE_ROWS)

/* In four steps of the depth. */
#define PREFETCHES(vectors) ((vectors)*LANES > 32 ? 2 : 1)

typedef vec tile_sums[MAX_TILE_ROWS][PANEL_VECTORS];

/* Spreads the prefetching of the next block evenly over this one, so that no load waits for it. */
struct lookahead {
    uintptr_t address, step_bytes;
};

INLINE void multiply_step(int rows, int vectors, tile_sums sums, const float *const *a, int64_t k,
                          const float *b)
{
    vec weights[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        weights[v] = vec_load(b + v * LANES);
    UNROLL
    for (int r = 0; r < rows; r++) {
        vec x = vec_of(a[r][k]);
        UNROLL
        for (int v = 0; v < vectors; v++)
            vec_add_product(&sums[r][v], x, weights[v]);
    }
}

/* Rows in which the tap is not live are given zeros to read. False if that is all of them. */
INLINE bool find_rows(int rows, const struct gemm_block *block, int64_t row, int64_t tap,
                      const float **a)
{
    static const float zeros[GEMM_MAX_BLOCK_DEPTH];
    const int64_t *offsets = block->row_offsets + row;
    if (__builtin_expect(!block->live_taps, 1)) {
        UNROLL
        for (int r = 0; r < rows; r++)
            a[r] = block->a + block->tap_offsets[tap] + offsets[r];
        return true;
    }
    bool any = false;
    UNROLL
    for (int r = 0; r < rows; r++) {
        bool is_live = tap_is_live(block, row + r, tap);
        a[r] = is_live ? block->a + (block->tap_offsets[tap] + offsets[r]) : zeros;
        any |= is_live;
    }
    return any;
}

INLINE void multiply_tile(int rows, int vectors, tile_sums sums, const struct gemm_block *block,
                          int64_t row, struct lookahead *ahead)
{
    const float *b = block->b;
    const float *result = block->epilogue.addend ? block->epilogue.addend : block->c;
    int64_t result_at = row * block->c_stride, result_end = (row + rows) * block->c_stride;
    for (int64_t tap = 0; tap < block->taps; tap++) {
        const float *a[MAX_TILE_ROWS];
        if (!find_rows(rows, block, row, tap, a)) {
            b += block->tap_depth * vectors * LANES;
            continue;
        }
        int64_t k = 0;
        for (; k + 4 <= block->tap_depth; k += 4) {
            if (rows >= LEAST_PREFETCHING_ROWS && result_at < result_end) {
                UNROLL
                for (int at = 0; at < vectors * LANES; at += 16)
                    __builtin_prefetch(result + result_at + at);
                result_at += block->c_stride;
            }
            UNROLL
            for (int i = 0; i < 4; i++, b += vectors * LANES) {
                if (rows >= LEAST_PREFETCHING_ROWS && i % (4 / PREFETCHES(vectors)) == 0) {
                    prefetch_to_l2((const void *)ahead->address);
                    ahead->address += ahead->step_bytes;
                }
                multiply_step(rows, vectors, sums, a, k + i, b);
            }
        }
        for (; k < block->tap_depth; k++, b += vectors * LANES)
            multiply_step(rows, vectors, sums, a, k, b);
    }
}

INLINE void run_tiles(int rows, int vectors, const struct gemm_block *block, int64_t row,
                      int64_t end, struct lookahead ahead)
{
    const struct epilogue *epilogue = &block->epilogue;
    int64_t last_lanes = block->columns - (vectors - 1) * LANES;
    for (; row < end; row += rows) {
        tile_sums sums;
        UNROLL
        for (int v = 0; v < vectors; v++) {
            int64_t lanes = v + 1 < vectors ? LANES : last_lanes;
            vec bias = epilogue->bias ? vec_load_n(epilogue->bias + v * LANES, lanes) : vec_of(0);
            UNROLL
            for (int r = 0; r < rows; r++)
                sums[r][v] = bias;
        }
        multiply_tile(rows, vectors, sums, block, row, &ahead);
        store_tile(rows, vectors, sums,
                   (struct tile_place){block->c, block->c_stride, last_lanes, epilogue}, row);
        if (is_more_than_clip(&epilogue->activation)) {
            float *c = block->c + row * block->c_stride;
            ROUTINE(activate)(&epilogue->activation, c, c, rows, block->columns, block->c_stride);
        }
    }
}

/* clang-format off */
#define SIX_HEIGHTS(X, vectors) \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define EIGHT_HEIGHTS(X, vectors) SIX_HEIGHTS(X, vectors) X(7, vectors) X(8, vectors)
#if PANEL_VECTORS == 4
#define EACH_TILE(X) EIGHT_HEIGHTS(X, 1) EIGHT_HEIGHTS(X, 2) EIGHT_HEIGHTS(X, 3) SIX_HEIGHTS(X, 4)
#else
#define EACH_TILE(X) EIGHT_HEIGHTS(X, 1) SIX_HEIGHTS(X, 2)
#endif
/* clang-format on */

typedef void tile_loop(const struct gemm_block *block, int64_t row, int64_t end,
                       struct lookahead ahead);

#define DEFINE_LOOP(rows, vectors)                                                               \
    static void run_##rows##x##vectors(const struct gemm_block *block, int64_t row, int64_t end, \
                                       struct lookahead ahead)                                   \
    {                                                                                            \
        run_tiles(rows, vectors, block, row, end, ahead);                                        \
    }
#define LIST_LOOP(rows, vectors) [vectors][rows] = run_##rows##x##vectors,

EACH_TILE(DEFINE_LOOP)
static tile_loop *const tile_loops[PANEL_VECTORS + 1][MAX_TILE_ROWS + 1] = {EACH_TILE(LIST_LOOP)};

/*
 * Heights differ by one at most, since a tile of one or two rows takes as long as half a full one.
 */
void ROUTINE(gemm)(const struct gemm_block *block)
{
    int vectors = (int)div_up(block->columns, LANES);
    int rows = (int)block->rows;
    int tiles = (rows + TILE_ROWS(vectors) - 1) / TILE_ROWS(vectors);
    int height = rows / tiles, taller = rows % tiles;

    int prefetches = (int)(block->taps * (block->tap_depth / 4)) * PREFETCHES(vectors);
    struct lookahead ahead = {(uintptr_t)block->b, 0};
    if (block->next_bytes > 0 && prefetches > 0)
        ahead = (struct lookahead){(uintptr_t)block->next,
                                   ((int)block->next_bytes - 1) / (prefetches * tiles) + 1};

    int split = taller * (height + 1);
    if (taller > 0)
        tile_loops[vectors][height + 1](block, 0, split, ahead);
    ahead.address += ahead.step_bytes * prefetches * taller;
    tile_loops[vectors][height](block, split, rows, ahead);
}

#endif
