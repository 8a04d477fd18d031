#include "engine/cpu/vector/vector.h"

/* Lanes past the end count as minus infinity, whose exponential is 0. */
INLINE vec load_scores(const float *x, int64_t lanes)
{
    return vec_first_n(vec_load_n(x, lanes), lanes, vec_of(-INFINITY));
}

void ROUTINE(softmax_row)(const float *x, float *y, int64_t count, bool is_log)
{
    vec largest = vec_of(-INFINITY), sums = vec_of(0);
    for (int64_t i = 0; i < count; i += LANES)
        largest = vec_max(load_scores(x + i, count - i), largest);
    float shift = vec_largest(largest);
    for (int64_t i = 0; i < count; i += LANES) {
        vec score = load_scores(x + i, count - i) - shift, power = vec_exp2(score * LOG2_E);
        sums += power;
        vec_store_n(y + i, is_log ? score : power, count - i);
    }
    float sum = vec_sum(sums);
    vec scale = vec_of(is_log ? 1 : 1 / sum), offset = vec_of(is_log ? -logf(sum) : 0);
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_n(y + i, vec_fma(vec_load_n(y + i, count - i), scale, offset), count - i);
}

void ROUTINE(softmax_columns)(const float *x, float *y, int64_t rows, int64_t columns,
                              int64_t stride, bool is_log)
{
    for (int64_t column = 0; column < columns; column += LANES) {
        int64_t lanes = columns - column, end = column + rows * stride;
        vec shift = vec_of(-INFINITY), sums = vec_of(0);
        for (int64_t i = column; i < end; i += stride)
            shift = vec_max(vec_load_n(x + i, lanes), shift);
        for (int64_t i = column; i < end; i += stride) {
            vec score = vec_load_n(x + i, lanes) - shift, power = vec_exp2(score * LOG2_E);
            sums += power;
            vec_store_n(y + i, is_log ? score : power, lanes);
        }
        vec scale = is_log ? vec_of(1) : 1 / sums, offset = vec_of(0);
        for (int lane = 0; is_log && lane < LANES; lane++)
            offset[lane] = -logf(sums[lane]);
        for (int64_t i = column; i < end; i += stride)
            vec_store_n(y + i, vec_fma(vec_load_n(y + i, lanes), scale, offset), lanes);
    }
}
