/* What becomes of the sums of a narrow product, while they are in L1. */
#include "engine/cpu/vector/levels.h"

void ROUTINE(subtract_zeros)(void *sums, int64_t rows, int64_t columns, const int32_t *row_sums,
                             const int32_t *zeros)
{
    for (int64_t row = 0; row < rows; row++) {
        int32_t *line = (int32_t *)sums + row * DOT_MAX_COLUMNS;
        for (int64_t i = 0; i < columns; i += LANES)
            ivec_store(line + i, (ivec)((uvec)ivec_load(line + i) -
                                        (uvec)ivec_load(zeros + i) * (uint32_t)row_sums[row]));
    }
}

/* Up to four vectors of columns, whose numbers stay in registers from row to row. */
struct columns {
    vec scales[4], bias[4], weight_sums[4];
};

enum sum_kind { SUMS_ARE_FLOATS, SCALED_BY_COLUMN, SCALED_BY_BOTH };

INLINE struct columns columns_of(enum sum_kind kind, int vectors, const struct sum_block *block,
                                 int64_t first)
{
    struct columns columns = {0};
    UNROLL
    for (int v = 0; v < vectors; v++) {
        if (kind == SUMS_ARE_FLOATS)
            break;
        columns.scales[v] = vec_load(block->scales + first + v * LANES);
        columns.bias[v] = vec_load(block->epilogue.bias + first + v * LANES);
        if (kind == SCALED_BY_BOTH)
            columns.weight_sums[v] = vec_load(block->weight_sums + first + v * LANES);
    }
    return columns;
}

/* Of the last vector, `n` lanes count. */
INLINE void store_float_columns(enum sum_kind kind, int vectors, const struct sum_block *sums,
                                int64_t first, int64_t n)
{
    struct sum_block block = *sums;
    struct columns c = columns_of(kind, vectors, &block, first);
    struct clip clip = clip_of(&block.epilogue.activation);
    vec low = vec_of(clip.low), high = vec_of(clip.high);
    const int32_t *from = (const int32_t *)block.sums + first;
    for (int64_t row = 0; row < block.rows; row++, from += DOT_MAX_COLUMNS) {
        struct scaling s = kind == SCALED_BY_BOTH ? block.scalings[row] : (struct scaling){0};
        UNROLL
        for (int v = 0; v < vectors; v++) {
            int64_t at = row * block.stride + first + v * LANES,
                    lanes = v + 1 < vectors ? LANES : n;
            ivec sum = ivec_load(from + v * LANES);
            vec y = kind == SUMS_ARE_FLOATS ? (vec)sum : vec_of_ints(sum);
            if (kind == SCALED_BY_BOTH)
                y = vec_fma(vec_of(-s.zero), c.weight_sums[v], y) * s.scale;
            if (kind != SUMS_ARE_FLOATS)
                y = vec_fma(y, c.scales[v], c.bias[v]);
            if (block.epilogue.addend)
                y += vec_load_n(block.epilogue.addend + at, lanes);
            vec_store_n((float *)block.output + at, vec_clip(y, low, high), lanes);
        }
    }
}

INLINE void store_floats_of(enum sum_kind kind, const struct sum_block *block)
{
    enum { WIDE = REGISTERS / 8 };
    int64_t i = 0;
    for (; i + WIDE * LANES <= block->columns; i += WIDE * LANES)
        store_float_columns(kind, WIDE, block, i, LANES);
    for (; i < block->columns; i += LANES)
        store_float_columns(kind, 1, block, i, block->columns - i);
}

void ROUTINE(store_floats)(const struct sum_block *block)
{
    if (block->scalings)
        store_floats_of(SCALED_BY_BOTH, block);
    else if (block->scales)
        store_floats_of(SCALED_BY_COLUMN, block);
    else
        store_floats_of(SUMS_ARE_FLOATS, block);
    if (is_more_than_clip(&block->epilogue.activation))
        SIMD_NAME(routines).activate(&block->epilogue.activation, block->output, block->output,
                                     block->rows, block->columns, block->stride);
}

void ROUTINE(store_bf16)(const struct sum_block *block)
{
    const struct activation *activation = &block->epilogue.activation;
    if (is_more_than_clip(activation))
        SIMD_NAME(routines).activate(activation, block->sums, block->sums, block->rows,
                                     block->columns, DOT_MAX_COLUMNS);
    vec low = vec_of(clip_of(activation).low), high = vec_of(clip_of(activation).high);
    for (int64_t row = 0, columns = block->columns; row < block->rows; row++) {
        const float *x = (const float *)block->sums + row * DOT_MAX_COLUMNS;
        uint16_t *y = (uint16_t *)block->output + row * block->stride;
        EACH_VECTOR(columns,
                    ivec_store_halves(y + i, bf16_of(vec_clip(vec_load(x + i), low, high)), n));
    }
}

INLINE void store_byte_columns(int vectors, const struct sum_block *sums, int64_t columns)
{
    struct sum_block block = *sums;
    struct columns c = columns_of(SCALED_BY_COLUMN, vectors, &block, 0);
    struct rounding rounding = rounding_of(block.levels, &block.epilogue.activation);
    const int32_t *from = block.sums;
    for (int64_t row = 0; row < block.rows; row++, from += DOT_MAX_COLUMNS) {
        vec y[4];
        UNROLL
        for (int v = 0; v < vectors; v++)
            y[v] = vec_fma(vec_of_ints(ivec_load(from + v * LANES)), c.scales[v], c.bias[v]);
        ivec_store_first((uint8_t *)block.output + row * block.stride,
                         rounded_bytes(vectors, y, rounding), columns);
    }
}

void ROUTINE(store_bytes)(const struct sum_block *block)
{
    if (block->columns == 4 * LANES)
        store_byte_columns(4, block, 4 * LANES);
    else if (block->columns > 2 * LANES)
        store_byte_columns(4, block, block->columns);
    else if (block->columns == 2 * LANES)
        store_byte_columns(2, block, 2 * LANES);
    else if (block->columns > LANES)
        store_byte_columns(2, block, block->columns);
    else
        store_byte_columns(1, block, block->columns);
}
