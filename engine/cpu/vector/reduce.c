#include "engine/cpu/vector/vector.h"

#include <float.h>

/* Sums are made of partial sums of this many terms, so that long ones keep their digits. */
enum { VECTORS = 4, RUN = 256 };

INLINE vec identity(enum reduction_kind kind)
{
    return vec_of(kind == REDUCTION_MAX ? -INFINITY : kind == REDUCTION_MIN ? INFINITY : 0);
}

INLINE vec joined(enum reduction_kind kind, vec total, vec x)
{
    if (kind == REDUCTION_MAX || kind == REDUCTION_MIN)
        return vec_keep_nan(x, kind == REDUCTION_MAX ? vec_max(x, total) : vec_min(x, total));
    return total + x;
}

/* Only REDUCTION_MEAN and REDUCTION_LOG_SUM_EXP have a shift. */
INLINE vec folded(enum reduction_kind kind, vec total, vec x, vec shift)
{
    switch (kind) {
    case REDUCTION_MEAN: return total + (x - shift);
    case REDUCTION_SUM_OF_MAGNITUDES: return total + vec_abs(x);
    case REDUCTION_SUM_OF_SQUARES: return vec_fma(x, x, total);
    case REDUCTION_LOG_SUM_EXP: return total + vec_exp2((x - shift) * LOG2_E);
    default: return joined(kind, total, x);
    }
}

INLINE void fold_columns(enum reduction_kind kind, int vectors, const float *input, int64_t rows,
                         int64_t stride, int64_t lanes, const vec shifts[VECTORS],
                         vec totals[VECTORS])
{
    UNROLL
    for (int v = 0; v < vectors; v++)
        totals[v] = identity(kind);
    for (int64_t first = 0; first < rows; first += RUN) {
        vec parts[VECTORS] = {identity(kind), identity(kind), identity(kind), identity(kind)};
        for (int64_t row = first; row < min_i64(first + RUN, rows); row++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                parts[v] = folded(kind, parts[v],
                                  vec_load_n(input + row * stride + v * LANES, lanes), shifts[v]);
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            totals[v] = joined(kind, totals[v], parts[v]);
    }
}

/* Less the largest term, no exponential overflows. An infinity less itself would be NaN. */
INLINE vec shift_for(vec largest)
{
    return vec_clip(largest, vec_of(-FLT_MAX), vec_of(FLT_MAX));
}

/*
 * A sum of terms that are nearly equal rounds away their differences, which a normalization is
 * about to magnify. So where the first, middle and last terms agree, a mean is taken around them.
 */
INLINE vec pivot_for(vec first, vec middle, vec last)
{
    vec spread = vec_abs(middle - first) + vec_abs(last - first);
    return vec_if_less(spread * 16, vec_abs(first), first, vec_of(0));
}

INLINE void reduce_vectors(enum reduction_kind kind, int vectors, struct reduction_block block,
                           int64_t at, int64_t lanes)
{
    vec shifts[VECTORS] = {0}, totals[VECTORS];
    if (kind == REDUCTION_LOG_SUM_EXP) {
        fold_columns(REDUCTION_MAX, vectors, block.input + at, block.rows, block.stride, lanes,
                     shifts, totals);
        for (int v = 0; v < vectors; v++)
            shifts[v] = shift_for(totals[v]);
    }
    for (int v = 0; kind == REDUCTION_MEAN && v < vectors; v++) {
        const float *top = block.input + at + v * LANES;
        shifts[v] = pivot_for(vec_load_n(top, lanes),
                              vec_load_n(top + block.rows / 2 * block.stride, lanes),
                              vec_load_n(top + (block.rows - 1) * block.stride, lanes));
    }
    fold_columns(kind, vectors, block.input + at, block.rows, block.stride, lanes, shifts, totals);
    UNROLL
    for (int v = 0; v < vectors; v++) {
        vec total = kind == REDUCTION_LOG_SUM_EXP ? vec_log(totals[v]) + shifts[v] : totals[v];
        total *= block.scale;
        vec_store_n(block.output + at + v * LANES,
                    kind == REDUCTION_MEAN ? total + shifts[v] : total, lanes);
    }
}

INLINE void reduce_columns(enum reduction_kind kind, struct reduction_block block)
{
    int64_t at = 0;
    for (; at + VECTORS * LANES <= block.columns; at += VECTORS * LANES)
        reduce_vectors(kind, VECTORS, block, at, LANES);
    for (; at < block.columns; at += LANES)
        reduce_vectors(kind, 1, block, at, block.columns - at);
}

INLINE float across_lanes(enum reduction_kind kind, vec x)
{
    if (kind != REDUCTION_MAX && kind != REDUCTION_MIN)
        return vec_sum(x);
    if (isnan(vec_sum(vec_keep_nan(x, vec_of(0)))))
        return NAN;
    return kind == REDUCTION_MAX ? vec_largest(x) : -vec_largest(-x);
}

INLINE float fold_row(enum reduction_kind kind, const float *input, int64_t count, vec shift)
{
    const int64_t width = VECTORS * LANES;
    vec totals[VECTORS], shifts[VECTORS] = {shift, shift, shift, shift};
    fold_columns(kind, VECTORS, input, count / width, width, LANES, shifts, totals);
    vec total =
        joined(kind, joined(kind, totals[0], totals[1]), joined(kind, totals[2], totals[3]));
    for (int64_t at = count / width * width; at < count; at += LANES)
        total = vec_first_n(folded(kind, total, vec_load_n(input + at, count - at), shift),
                            count - at, total);
    return across_lanes(kind, total);
}

INLINE void reduce_rows(enum reduction_kind kind, struct reduction_block block)
{
    for (int64_t row = 0; row < block.rows; row++) {
        const float *input = block.input + row * block.stride;
        vec shift = vec_of(0);
        if (kind == REDUCTION_LOG_SUM_EXP)
            shift = shift_for(vec_of(fold_row(REDUCTION_MAX, input, block.columns, shift)));
        if (kind == REDUCTION_MEAN)
            shift = pivot_for(vec_of(input[0]), vec_of(input[block.columns / 2]),
                              vec_of(input[block.columns - 1]));
        float total = fold_row(kind, input, block.columns, shift);
        total = (kind == REDUCTION_LOG_SUM_EXP ? logf(total) + shift[0] : total) * block.scale;
        block.output[row] = kind == REDUCTION_MEAN ? total + shift[0] : total;
    }
}

#define SWITCH_KIND(function, block)                                                          \
    switch ((block)->kind) {                                                                  \
    case REDUCTION_SUM: function(REDUCTION_SUM, *(block)); break;                             \
    case REDUCTION_MEAN: function(REDUCTION_MEAN, *(block)); break;                           \
    case REDUCTION_SUM_OF_MAGNITUDES: function(REDUCTION_SUM_OF_MAGNITUDES, *(block)); break; \
    case REDUCTION_SUM_OF_SQUARES: function(REDUCTION_SUM_OF_SQUARES, *(block)); break;       \
    case REDUCTION_MAX: function(REDUCTION_MAX, *(block)); break;                             \
    case REDUCTION_MIN: function(REDUCTION_MIN, *(block)); break;                             \
    case REDUCTION_LOG_SUM_EXP: function(REDUCTION_LOG_SUM_EXP, *(block)); break;             \
    }

void ROUTINE(reduce_columns)(const struct reduction_block *block)
{
    SWITCH_KIND(reduce_columns, block);
}

void ROUTINE(reduce_rows)(const struct reduction_block *block)
{
    SWITCH_KIND(reduce_rows, block);
}

/* Takes as many columns at a time as leave their totals in L1. */
void ROUTINE(running_sums)(const float *x, float *y, int64_t rows, int64_t columns, int64_t stride,
                           bool is_exclusive)
{
    enum { WIDTH = 1024 };
    doubles totals[WIDTH / LANES];
    for (int64_t first = 0; first < columns; first += WIDTH) {
        int64_t count = min_i64(columns - first, WIDTH);
        memset(totals, 0, div_up(count, LANES) * sizeof *totals);
        for (int64_t row = 0, at = first; row < rows; row++, at += stride) {
            for (int64_t i = 0; i < count; i += LANES) {
                vec before = __builtin_convertvector(totals[i / LANES], vec);
                totals[i / LANES] +=
                    __builtin_convertvector(vec_load_n(x + at + i, count - i), doubles);
                vec after = __builtin_convertvector(totals[i / LANES], vec);
                vec_store_n(y + at + i, is_exclusive ? before : after, count - i);
            }
        }
    }
}
