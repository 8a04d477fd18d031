/*
 * Attention for a few queries, which lie along the lanes. Keys and values are then read a number at
 * a time, from wherever they are, and the Softmax never looks across a vector. It takes the keys in
 * chunks, and scales down what it has whenever it meets a larger score.
 */
#include "engine/cpu/vector/vector.h"

#include "engine/base/numbers.h"

#include <float.h>

enum { TILE_ROWS = REGISTERS / 4 };

/* A chunk whose mask is nowhere above the first adds nothing to a score that is above the second.
 */
#define HIDING_MASK (-1e38f)
#define SHOWN_SCORE (-1e30f)

/* Each array has `vectors` vectors to a row. */
struct progress {
    vec *queries, *scores,
        *results; /* a row for each of the depth, a chunk's keys, and the width */
    vec largest[ATTENTION_VECTORS], sums[ATTENTION_VECTORS], decay[ATTENTION_VECTORS];
};

/* Makes columns of dense rows. Lanes past the last row repeat it. */
static void take_rows(const float *from, int64_t rows, int64_t stride, int64_t columns, vec *to,
                      int vectors)
{
    for (int v = 0; v < vectors; v++) {
        for (int64_t column = 0; column < columns; column += LANES) {
            vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = vec_load_n(from + min_i64(v * LANES + i, rows - 1) * stride + column,
                                       columns - column);
            vec_transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                if (column + i < columns)
                    to[(column + i) * vectors + v] = square[i];
        }
    }
}

static void give_results(const struct attention_block *block, const struct progress *progress,
                         int vectors)
{
    for (int v = 0; v < vectors; v++) {
        vec sums = progress->sums[v], factors = 1 / sums;
        ivec is_kept = block->nan_to_zero ? sums > 0 : ~(ivec){0};
        for (int64_t column = 0; column < block->width; column += LANES) {
            vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++) {
                vec result = progress->results[min_i64(column + i, block->width - 1) * vectors + v];
                square[i] = (vec)((ivec)(result * factors) & is_kept);
            }
            vec_transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                if (v * LANES + i < block->queries)
                    vec_store_n(block->y + (v * LANES + i) * block->y_stride + column, square[i],
                                block->width - column);
        }
    }
}

/* Puts a chunk's mask where its scores will be. */
INLINE void take_mask(const struct attention_block *block, int64_t first, int64_t keys, vec *scores,
                      int vectors)
{
    const struct strided *mask = &block->mask;
    const float *from = mask->data + first * mask->column_stride;
    if (mask->row_stride == 0) {
        for (int64_t key = 0; key < keys; key++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                scores[key * vectors + v] = vec_of(from[key * mask->column_stride]);
        }
        return;
    }
    int64_t columns = mask->column_stride ? keys : 1;
    take_rows(from, block->queries, mask->row_stride, columns, scores, vectors);
    for (int64_t i = columns * vectors; i < keys * vectors; i++)
        scores[i] = scores[i - vectors];
}

/* Whether a chunk can be passed over, as one outside a window or in the padding can. */
static bool is_hidden(const struct attention_block *block, const struct progress *progress,
                      int64_t first, int64_t keys, int vectors)
{
    const struct strided *mask = &block->mask;
    if (mask->column_stride == 0 || !(mask->data[first] <= HIDING_MASK))
        return false;
    for (int v = 0; v < vectors; v++)
        if (vec_largest(-progress->largest[v]) > -SHOWN_SCORE)
            return false;
    vec hiding = vec_of(HIDING_MASK), shown = vec_of(0);
    for (int64_t row = 0; row < (mask->row_stride ? block->queries : 1); row++) {
        const float *from = mask->data + row * mask->row_stride + first;
        for (int64_t key = 0; key < keys; key += LANES) {
            vec x = vec_first_n(vec_load_n(from + key, keys - key), keys - key, vec_of(-INFINITY));
            shown = vec_if_less(x, hiding, shown, vec_of(1));
        }
    }
    return vec_sum(shown) == 0;
}

/* sums += a b, for the first rows of `a`. Rows past `count` repeat the last. */
INLINE void multiply(vec sums[TILE_ROWS][ATTENTION_VECTORS], struct strided a, int64_t count,
                     const vec *b, int64_t depth, int rows, int vectors)
{
    const float *starts[TILE_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++)
        starts[r] = a.data + min_i64(r, count - 1) * a.row_stride;
    for (int64_t at = 0; depth > 0; depth--, at += a.column_stride, b += vectors) {
        vec across[ATTENTION_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++)
            across[v] = b[v];
        UNROLL
        for (int r = 0; r < rows; r++) {
            vec down = vec_of(starts[r][at]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                vec_add_product(&sums[r][v], down, across[v]);
        }
    }
}

INLINE struct strided part_of(struct strided matrix, int64_t row, int64_t column)
{
    matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

INLINE void score_tile(const struct attention_block *block, const struct progress *progress,
                       int64_t key, int64_t count, vec *scores, vec *largest, int rows, int vectors)
{
    vec sums[TILE_ROWS][ATTENTION_VECTORS];
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i / vectors][i % vectors] = vec_of(0);
    multiply(sums, part_of(block->k, key, 0), count, progress->queries, block->depth, rows,
             vectors);
    vec scale = vec_of(block->scale);
    UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        if (i / vectors < count) {
            scores[i] = vec_fma(sums[i / vectors][i % vectors], scale, scores[i]);
            largest[i % vectors] = vec_max(scores[i], largest[i % vectors]);
        }
    }
}

/* Leaves the terms of the Softmax in place of a chunk's mask. */
INLINE void weigh_keys(const struct attention_block *block, struct progress *progress,
                       int64_t first, int64_t keys, float log_share, int vectors)
{
    vec largest[ATTENTION_VECTORS], sums[ATTENTION_VECTORS], *scores = progress->scores;
    memcpy(largest, progress->largest, sizeof largest);
    int64_t key = 0;
    for (; keys - key > TILE_ROWS / 2; key += TILE_ROWS)
        score_tile(block, progress, first + key, keys - key, scores + key * vectors, largest,
                   TILE_ROWS, vectors);
    if (key < keys)
        score_tile(block, progress, first + key, keys - key, scores + key * vectors, largest,
                   TILE_ROWS / 2, vectors);

    UNROLL
    for (int v = 0; v < vectors; v++) {
        progress->decay[v] = vec_exp2((progress->largest[v] - largest[v]) * LOG2_E);
        progress->largest[v] = largest[v];
        sums[v] = progress->sums[v] * progress->decay[v];
    }
    for (key = 0; key < keys; key++, scores += vectors) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] += scores[v] =
                vec_exp2(vec_fma(scores[v] - largest[v], vec_of(LOG2_E), vec_of(log_share)));
    }
    memcpy(progress->sums, sums, vectors * sizeof *sums);
}

INLINE void add_values(const struct attention_block *block, const struct progress *progress,
                       int64_t first, int64_t keys, bool is_first, int vectors)
{
    for (int64_t row = 0; row < block->width; row += TILE_ROWS) {
        vec sums[TILE_ROWS][ATTENTION_VECTORS], *results = progress->results + row * vectors;
        UNROLL
        for (int i = 0; i < TILE_ROWS * vectors; i++)
            sums[i / vectors][i % vectors] =
                is_first ? vec_of(0) : results[i] * progress->decay[i % vectors];
        multiply(sums, part_of(block->v, row, first), block->width - row, progress->scores, keys,
                 TILE_ROWS, vectors);
        UNROLL
        for (int i = 0; i < TILE_ROWS * vectors; i++)
            results[i] = sums[i / vectors][i % vectors];
    }
}

INLINE void attend(const struct attention_block *block, int vectors)
{
    struct progress progress = {.scores = (vec *)block->scratch};
    progress.queries = progress.scores + ATTENTION_KEYS * vectors;
    progress.results = progress.queries + block->depth * vectors;
    for (int v = 0; v < vectors; v++)
        progress.largest[v] = vec_of(-FLT_MAX);
    take_rows(block->q, block->queries, block->q_stride, block->depth, progress.queries, vectors);

    /* Terms that add up to 1 at most keep their product with the values from overflowing. */
    float log_share = (float)(__builtin_clzll(block->keys) - 64);
    int64_t size = round_up(div_up(block->keys, div_up(block->keys, ATTENTION_KEYS)), TILE_ROWS);
    int64_t start = block->near_key / size * size, first = start;
    do {
        int64_t keys = min_i64(size, block->keys - first);
        if (!is_hidden(block, &progress, first, keys, vectors)) {
            take_mask(block, first, keys, progress.scores, vectors);
            weigh_keys(block, &progress, first, keys, log_share, vectors);
            add_values(block, &progress, first, keys, first == start, vectors);
        }
        first = (first + keys) % block->keys;
    } while (first != start);
    give_results(block, &progress, vectors);
}

/* ---- One query, for those too few to be worth a vector --------------------------------------- */

static void score_keys(const struct attention_block *block, int64_t query, float *scores)
{
    const float *q = block->q + query * block->q_stride;
    struct strided mask = part_of(block->mask, query, 0);
    for (int64_t key = 0, keys = block->keys; key < keys; key += LANES) {
        vec dots[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            dots[i] = vec_of(0);
        for (int64_t at = 0, depth = block->depth; at < depth; at += LANES) {
            vec part = vec_load_n(q + at, depth - at);
            const float *k = part_of(block->k, key, 0).data + at;
            UNROLL
            for (int i = 0; i < LANES; i++) {
                dots[i] = vec_fma(vec_load_n(k, depth - at), part, dots[i]);
                k += key + i + 1 < keys ? block->k.row_stride : 0;
            }
        }
        vec_transpose(dots);
        UNROLL
        for (int i = LANES - 1; i > 0; i--)
            dots[(i - 1) / 2] += dots[i];
        vec offset =
            mask.column_stride ? vec_load_n(mask.data + key, keys - key) : vec_of(*mask.data);
        vec_store(scores + key, vec_fma(dots[0], vec_of(block->scale), offset));
    }
}

INLINE void mix_values(const struct attention_block *block, const float *weights, int64_t column,
                       float *y, int vectors)
{
    vec sums[4];
    int64_t last = block->width - column - (vectors - 1) * LANES;
    UNROLL
    for (int v = 0; v < vectors; v++)
        sums[v] = vec_of(0);
    const float *values = block->v.data + column;
    for (int64_t key = 0; key < block->keys; key++, values += block->v.column_stride) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] = vec_fma(vec_load_n(values + v * LANES, v + 1 < vectors ? LANES : last),
                              vec_of(weights[key]), sums[v]);
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        vec_store_n(y + column + v * LANES, sums[v], v + 1 < vectors ? LANES : last);
}

static void attend_one(const struct attention_block *block, int64_t query)
{
    float *weights = block->scratch, *y = block->y + query * block->y_stride;
    score_keys(block, query, weights);
    ROUTINE(softmax_row)(weights, weights, block->keys, false);
    if (block->nan_to_zero && isnan(weights[0]))
        memset(weights, 0, block->keys * sizeof *weights);
    int64_t column = 0;
    for (; block->width - column > 3 * LANES; column += 4 * LANES)
        mix_values(block, weights, column, y, 4);
    if (block->width - column > LANES) {
        mix_values(block, weights, column, y, 2);
        column += 2 * LANES;
    }
    if (column < block->width)
        mix_values(block, weights, column, y, 1);
}

void ROUTINE(attend)(const struct attention_block *block)
{
    struct attention_block rest = *block;
    bool is_dense = block->k.column_stride == 1 && block->v.row_stride == 1;
    if (is_dense && block->queries % LANES <= LANES / 4)
        rest.queries -= block->queries % LANES;
    if (rest.queries > 2 * LANES)
        attend(&rest, ATTENTION_VECTORS);
    else if (rest.queries > LANES)
        attend(&rest, 2);
    else if (rest.queries > 0)
        attend(&rest, 1);
    for (int64_t query = rest.queries; query < block->queries; query++)
        attend_one(block, query);
}
