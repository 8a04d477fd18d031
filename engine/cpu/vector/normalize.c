/* Layer normalization. */
#include "engine/cpu/vector/vector.h"

/* Sums are made of partial sums of this many terms, so that long ones keep their digits. */
enum { RUN = 256 };

/* The variance is that of the deviations, since a large mean would swamp a sum of squares. */
INLINE float squared_deviations(const float *x, int64_t count, float mean)
{
    vec total = vec_of(0);
    int64_t i = 0;
    while (i + 2 * LANES <= count) {
        vec even = vec_of(0), odd = vec_of(0);
        for (int64_t last = min_i64(i + RUN * LANES, count - 2 * LANES); i <= last;
             i += 2 * LANES) {
            vec a = vec_load(x + i) - mean, b = vec_load(x + i + LANES) - mean;
            even = vec_fma(a, a, even);
            odd = vec_fma(b, b, odd);
        }
        total += even + odd;
    }
    for (; i < count; i += LANES) {
        vec a = vec_first_n(vec_load_n(x + i, count - i) - mean, count - i, vec_of(0));
        total = vec_fma(a, a, total);
    }
    return vec_sum(total);
}

INLINE void rescale(const float *x, float *y, int64_t at, int64_t lanes, float mean, float factor,
                    const float *scale, const float *shift)
{
    vec gain = scale ? vec_load_n(scale + at, lanes) * factor : vec_of(factor);
    vec_store_n(y + at,
                vec_fma(vec_load_n(x + at, lanes) - mean, gain,
                        shift ? vec_load_n(shift + at, lanes) : vec_of(0)),
                lanes);
}

/* Whether the rounding of a mean would show beside the deviations from it. */
INLINE bool swamps(float mean, float variance)
{
    return mean * mean > 256 * variance || variance == INFINITY;
}

/* Writes a row less its mean, and returns what is left of that mean, which a float could not hold.
 */
static float centre(const float *x, float *y, int64_t count, float share)
{
    float mean;
    ROUTINE(reduce_rows)(&(struct reduction_block){REDUCTION_MEAN, x, 1, count, 0, share, &mean});
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_n(y + i, vec_load_n(x + i, count - i) - mean, count - i);
    ROUTINE(reduce_rows)(&(struct reduction_block){REDUCTION_SUM, y, 1, count, 0, share, &mean});
    return mean;
}

/* Each pass goes over as many rows as stay in L1, so that none waits for its own row's sum. */
static void normalize_any(const float *x, float *y, int64_t rows, int64_t columns,
                          const float *scale, const float *shift, float epsilon)
{
    int64_t at_once = clamp_i64(2048 / columns, 1, LANES);
    float share = 1 / (float)columns, means[LANES], variances[LANES] = {0}, factors[LANES];
    for (; rows > 0; rows -= at_once) {
        at_once = min_i64(at_once, rows);
        ROUTINE(reduce_rows)
        (&(struct reduction_block){REDUCTION_SUM, x, at_once, columns, columns, share, means});
        for (int64_t row = 0; row < at_once; row++)
            variances[row] = squared_deviations(x + row * columns, columns, means[row]) * share;
        vec_store(factors, 1 / vec_sqrt(vec_load(variances) + epsilon));
        for (int64_t row = 0; row < at_once; row++, x += columns, y += columns) {
            const float *from = x;
            float mean = means[row], factor = factors[row];
            if (__builtin_expect(swamps(mean, variances[row]), false)) {
                mean = centre(x, y, columns, share);
                factor = 1 / sqrtf(squared_deviations(y, columns, mean) * share + epsilon);
                from = y;
            }
            int64_t i = 0;
            for (; i + LANES <= columns; i += LANES)
                rescale(from, y, i, LANES, mean, factor, scale, shift);
            if (i < columns)
                rescale(from, y, i, columns - i, mean, factor, scale, shift);
        }
    }
}

/* Adds up the lanes of each of LANES vectors. */
INLINE vec sum_each(vec rows[LANES])
{
    vec_transpose(rows);
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++)
            rows[i] += rows[i + half];
    }
    return rows[0];
}

INLINE vec deviation(int vectors, int v, const float *x, int64_t last_lanes, float mean)
{
    if (v + 1 < vectors)
        return vec_load(x + v * LANES) - mean;
    return vec_first_n(vec_load_n(x + v * LANES, last_lanes) - mean, last_lanes, vec_of(0));
}

/* Up to LANES rows of a few vectors each. */
INLINE void normalize_short(int vectors, const float *x, float *y, int64_t rows, int64_t columns,
                            const float *scale, const float *shift, float epsilon)
{
    int64_t last_lanes = columns - (vectors - 1) * LANES;
    float means[LANES], variances[LANES], factors[LANES];
    UNROLL
    for (int pass = 0; pass < 2; pass++) {
        vec totals[LANES];
        for (int row = 0; row < LANES; row++) {
            vec total = vec_of(0);
            UNROLL
            for (int v = 0; v < vectors; v++) {
                vec term = deviation(vectors, v, x + min_i64(row, rows - 1) * columns, last_lanes,
                                     pass ? means[row] : 0);
                total = pass ? vec_fma(term, term, total) : total + term;
            }
            totals[row] = total;
        }
        vec_store(pass ? variances : means, sum_each(totals) * (1 / (float)columns));
    }
    vec_store(factors, 1 / vec_sqrt(vec_load(variances) + epsilon));
    for (int row = 0; row < rows; row++, x += columns, y += columns) {
        if (__builtin_expect(swamps(means[row], variances[row]), false)) {
            normalize_any(x, y, 1, columns, scale, shift, epsilon);
            continue;
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            rescale(x, y, v * LANES, v + 1 < vectors ? LANES : last_lanes, means[row], factors[row],
                    scale, shift);
    }
}

void ROUTINE(normalize)(const float *x, float *y, int64_t rows, int64_t columns, const float *scale,
                        const float *shift, float epsilon)
{
#define CASE(vectors)                                                                             \
    case vectors:                                                                                 \
        for (; rows > 0; rows -= LANES, x += LANES * columns, y += LANES * columns)               \
            normalize_short(vectors, x, y, min_i64(rows, LANES), columns, scale, shift, epsilon); \
        break;
    switch (div_up(columns, LANES)) {
        CASE(1)
        CASE(2)
        CASE(3)
        CASE(4)
        CASE(5)
        CASE(6)
    default: normalize_any(x, y, rows, columns, scale, shift, epsilon);
    }
#undef CASE
}
