/* The loops of the paired product, which products/paired.h explains. They need 32 registers. */
#define TILE_VECTORS PAIRED_VECTORS
#include "engine/cpu/vector/tile.h"

#include "engine/base/numbers.h"

#if defined(SIMD_AVX512)

/* The largest power of two that is no more than a size, which is not negative. */
INLINE vec power_below(vec size)
{
    return (vec)((ivec)size & 0x7f800000);
}

/* ---- Weights --------------------------------------------------------------------------------- */

/* What brings weights of this mean size near to 1, and is 0 only if they all are. */
INLINE vec scale_of(vec mean)
{
    vec scale = power_below(vec_min(vec_max(mean, vec_of(0x1p-100f)), vec_of(0x1p100f)));
    return vec_select((ivec)mean == 0, vec_of(0), scale);
}

INLINE vec inverse_of(vec scale)
{
    return vec_select(scale == 0, vec_of(0), 1 / scale);
}

/* The vectors of some columns, down all the rows. */
struct strip {
    float *first;
    int64_t stride;
};

static struct strip strip_at(const struct balance *balance, int64_t column)
{
    int64_t width = PAIRED_VECTORS * LANES, start = column / width * width;
    return (struct strip){balance->panels + start * balance->depth + column - start,
                          min_i64(width, round_up(balance->columns - start, LANES))};
}

/* Adds the sizes of a strip, once it is scaled, to those of the rows. True if it is all integers.
 */
static bool find_column_scales(const struct balance *balance, int64_t column, vec *row_sizes)
{
    struct strip strip = strip_at(balance, column);
    vec sizes = vec_of(0), fractions = vec_of(0);
    for (int64_t k = 0; k < balance->depth; k++) {
        vec size = vec_abs(vec_load(strip.first + k * strip.stride));
        sizes += size;
        fractions += vec_abs(size - ((size + 0x1p23f) - 0x1p23f));
    }
    vec scale = scale_of(sizes / (float)balance->depth), factor = inverse_of(scale);
    vec_store(balance->column_scales + column, scale);
    for (int64_t k = 0; k < balance->depth; k++)
        row_sizes[k] += vec_abs(vec_load(strip.first + k * strip.stride)) * factor;
    return vec_sum(fractions) == 0;
}

/* Of the scaled weights. */
struct moments {
    double sizes, squares;
};

static void scale_strip(const struct balance *balance, int64_t column, const float *row_factors,
                        struct moments *moments)
{
    struct strip strip = strip_at(balance, column);
    vec factor = inverse_of(vec_load(balance->column_scales + column));
    vec sizes = vec_of(0), squares = vec_of(0);
    for (int64_t k = 0; k < balance->depth; k++) {
        vec weight = vec_load(strip.first + k * strip.stride) * factor * row_factors[k];
        vec_store(strip.first + k * strip.stride, weight);
        sizes += vec_abs(weight);
        squares = vec_fma(weight, weight, squares);
    }
    moments->sizes += vec_sum(sizes);
    moments->squares += vec_sum(squares);

    float *products = balance->products + column;
    for (int64_t k = 0; k < balance->depth; k += balance->block_depth) {
        int64_t pairs = min_i64(balance->block_depth, balance->depth - k) / 3;
        const float *b = strip.first + k * strip.stride;
        vec sum = vec_of(0);
        for (int64_t i = 0; i < pairs; i++)
            sum = vec_fma(vec_load(b + i * strip.stride), vec_load(b + (pairs + i) * strip.stride),
                          sum);
        vec_store(products, sum);
        products += round_up(balance->columns, PAIRED_VECTORS * LANES);
    }
}

/* The mean square over the square of the mean size: 1.6 for a bell curve, and 10 if 9 in 10 are 0.
 */
#define MOST_UNEVENNESS 4

bool ROUTINE(balance)(const struct balance *balance, float *scratch)
{
    vec *row_sizes = (vec *)scratch;
    memset(row_sizes, 0, balance->depth * sizeof *row_sizes);
    memset(balance->column_scales, 0,
           (balance->row_scales - balance->column_scales) * sizeof(float));
    bool is_whole = true;
    for (int64_t column = 0; column < balance->columns; column += LANES)
        is_whole &= find_column_scales(balance, column, row_sizes);

    double columns = 0, rows = 0;
    for (int64_t column = 0; column < balance->columns; column++)
        columns += balance->column_scales[column] != 0;
    for (int64_t k = 0; k < balance->depth; k++) {
        /* Inputs are often all positive. With signs that take turns, their products add up to
         * little. */
        int64_t at = k % balance->block_depth;
        int64_t pairs = min_i64(balance->block_depth, balance->depth - (k - at)) / 3;
        vec scale = scale_of(vec_of(vec_sum(row_sizes[k]) / (float)balance->columns));
        scale = at < pairs && at % 2 ? -scale : scale;
        balance->row_scales[k] = scale[0];
        scratch[k] = inverse_of(scale)[0];
        rows += scale[0] != 0;
    }
    struct moments moments = {0};
    for (int64_t column = 0; column < balance->columns; column += LANES)
        scale_strip(balance, column, scratch, &moments);
    return !is_whole && isfinite(moments.squares) &&
           moments.squares * rows * columns < MOST_UNEVENNESS * moments.sizes * moments.sizes;
}

/* ---- Rows ------------------------------------------------------------------------------------ */

/* A row in which fewer numbers matter, as one that is one-hot, has sums that round better plainly.
 */
#define LEAST_SPREAD 6

void ROUTINE(scale_row)(const float *x, const float *next, const float *scales, int64_t depth,
                        bool can_pair, struct paired_row *row)
{
    vec sizes = vec_of(0), squares = vec_of(0);
    for (int64_t k = 0; k < depth; k += LANES) {
        __builtin_prefetch(next + k);
        vec value = vec_load_n(x + k, depth - k) * vec_load_n(scales + k, depth - k);
        vec_store(row->x + k, value);
        sizes += vec_abs(value);
        squares += value * value;
    }
    float size = vec_sum(sizes), square = vec_sum(squares);
    row->scale = 1;
    row->product = 0;
    row->is_paired =
        can_pair && square > 1e-30f && square < 1e30f && size * size > LEAST_SPREAD * square;
    if (!row->is_paired)
        return;

    vec products = vec_of(0);
    for (int64_t i = 0, pairs = depth / 3; i < pairs; i += LANES)
        products = vec_fma(vec_load_n(row->x + i, pairs - i),
                           vec_load_n(row->x + pairs + i, pairs - i), products);
    /* Half the exponent of the mean square, which leaves that at 1 to 4, as the weights' is. */
    ivec exponent = (((ivec)vec_of(square / (float)depth) >> 23) - 127) >> 1;
    vec scale = (vec)((127 + exponent) << 23), factor = (vec)((127 - exponent) << 23);
    for (int64_t k = 0; k < depth; k += LANES)
        vec_store(row->x + k, vec_load(row->x + k) * factor);
    row->scale = scale[0];
    row->product = vec_sum(products) * factor[0] * factor[0];
}

/* ---- Tiles ----------------------------------------------------------------------------------- */

typedef vec tile_sums[PAIRED_TILE_ROWS][PAIRED_VECTORS];

/* Spreads the prefetching of the next piece over this one. A step is three of the depth. */
struct lookahead {
    uintptr_t address, step_bytes;
};

INLINE void look_ahead(struct lookahead *ahead)
{
    prefetch_to_l2((const void *)ahead->address);
    if (__builtin_expect(ahead->step_bytes > 64, 0))
        for (uintptr_t at = 64; at < ahead->step_bytes; at += 64)
            prefetch_to_l2((const void *)(ahead->address + at));
    ahead->address += ahead->step_bytes;
}

INLINE void multiply_plainly(int height, int vectors, tile_sums sums, const struct paired_row *rows,
                             const float *b, int64_t k, int64_t end, struct lookahead ahead)
{
    ahead.step_bytes = (ahead.step_bytes + 2) / 3;
    for (b += k * vectors * LANES; k < end; k++, b += vectors * LANES) {
        look_ahead(&ahead);
        UNROLL
        for (int i = 0; i < height * vectors; i++)
            vec_add_product(&sums[i / vectors][i % vectors], vec_of(rows[i / vectors].x[k]),
                            vec_load(b + i % vectors * LANES));
    }
}

/* The first third of the depth is paired with the second. This takes every register. */
INLINE void multiply_in_pairs(int height, int vectors, tile_sums sums,
                              const struct paired_row *rows, const float *b, int64_t pairs,
                              struct lookahead ahead)
{
    for (int64_t k = 0, third = pairs * vectors * LANES; k < pairs; k++, b += vectors * LANES) {
        look_ahead(&ahead);
        vec weights[3][PAIRED_VECTORS];
        UNROLL
        for (int i = 0; i < 3 * vectors; i++)
            weights[i / vectors][i % vectors] =
                vec_load(b + i / vectors * third + i % vectors * LANES);
        UNROLL
        for (int r = 0; r < height; r++) {
            vec x2 = vec_of(rows[r].x[2 * pairs + k]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                vec_add_product(&sums[r][v], x2, weights[2][v]);
            vec x0 = vec_of(rows[r].x[k]), x1 = vec_of(rows[r].x[pairs + k]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                vec_add_product(&sums[r][v], x0 + weights[1][v], x1 + weights[0][v]);
        }
    }
}

INLINE void finish_tile(int height, int vectors, tile_sums sums, const struct paired_block *block,
                        int64_t row)
{
    const struct epilogue *epilogue = &block->epilogue;
    int64_t last_lanes = block->columns - (vectors - 1) * LANES;
    UNROLL
    for (int v = 0; v < vectors; v++) {
        int64_t lanes = v + 1 < vectors ? LANES : last_lanes;
        vec scales = vec_load(block->scales + v * LANES);
        vec bias = epilogue->bias ? vec_load_n(epilogue->bias + v * LANES, lanes) : vec_of(0);
        UNROLL
        for (int r = 0; r < height; r++)
            sums[r][v] = vec_fma(sums[r][v] * block->rows[row + r].scale, scales, bias);
    }
    store_tile(height, vectors, sums,
               (struct tile_place){block->c, block->c_stride, last_lanes, epilogue}, row);
}

INLINE void run_tile(int height, int vectors, const struct paired_block *block, int64_t row,
                     struct lookahead ahead)
{
    const struct paired_row *rows = block->rows + row;
    const float *result = (block->epilogue.addend ?: block->c) + row * block->c_stride;
    bool is_paired = true;
    UNROLL
    for (int r = 0; r < height; r++, result += block->c_stride) {
        is_paired &= rows[r].is_paired;
        UNROLL
        for (int v = 0; v < vectors; v++)
            __builtin_prefetch(result + v * LANES);
    }
    tile_sums sums;
    UNROLL
    for (int i = 0; i < height * vectors; i++)
        sums[i / vectors][i % vectors] =
            is_paired ? -rows[i / vectors].product - vec_load(block->products + i % vectors * LANES)
                      : vec_of(0);
    int64_t pairs = is_paired ? block->depth / 3 : 0;
    multiply_in_pairs(height, vectors, sums, rows, block->b, pairs, ahead);
    multiply_plainly(height, vectors, sums, rows, block->b, 3 * pairs, block->depth, ahead);
    finish_tile(height, vectors, sums, block, row);
}

/* clang-format off */
#define EACH_HEIGHT(X, vectors) \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3)
/* clang-format on */

#define DEFINE_TILE(height, vectors)                                                     \
    static void pair_##height##x##vectors(const struct paired_block *block, int64_t row, \
                                          struct lookahead ahead)                        \
    {                                                                                    \
        run_tile(height, vectors, block, row, ahead);                                    \
    }
#define LIST_TILE(height, vectors) [vectors][height] = pair_##height##x##vectors,

EACH_TILE(DEFINE_TILE)
static __typeof__(pair_1x1) *const tiles[PAIRED_VECTORS + 1][PAIRED_TILE_ROWS + 1] = {
    EACH_TILE(LIST_TILE)};

/* Heights differ by one at most, since a low tile waits for its own sums. */
void ROUTINE(paired)(const struct paired_block *block)
{
    int64_t vectors = div_up(block->columns, LANES),
            count = div_up(block->row_count, PAIRED_TILE_ROWS);
    struct lookahead ahead = {(uintptr_t)block->next, 0};
    if (block->row_count >= LEAST_PREFETCHING_ROWS)
        ahead.step_bytes = div_up(3 * vectors * sizeof(vec), count);
    const struct activation *activation = &block->epilogue.activation;
    int64_t low = block->row_count / count, taller = block->row_count % count;
    for (int64_t tile = 0, row = 0; tile < count; tile++) {
        int64_t height = low + (tile < taller);
        tiles[vectors][height](block, row, ahead);
        ahead.address += ahead.step_bytes * (block->depth / 3);
        float *c = block->c + row * block->c_stride;
        if (is_more_than_clip(activation))
            ROUTINE(activate)(activation, c, c, height, block->columns, block->c_stride);
        row += height;
    }
}

#endif
