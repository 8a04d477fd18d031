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

INLINE vec adjust(float *scores, const float *mask, int64_t at, int64_t lanes, vec scale,
                  vec offset)
{
    vec score = vec_fma(vec_load(scores + at), scale, mask ? vec_load_n(mask + at, lanes) : offset);
    score = vec_first_n(score, lanes, vec_of(-INFINITY));
    vec_store(scores + at, score);
    return score;
}

static float adjust_scores(const struct score_block *block, float *scores, const float *mask)
{
    vec largest = vec_of(-INFINITY), scale = vec_of(block->scale);
    vec offset = vec_of(mask && block->mask_repeats ? *mask : 0);
    mask = block->mask_repeats ? NULL : mask;
    int64_t i = 0, count = block->columns;
    for (; i + LANES <= count; i += LANES)
        largest = vec_max(adjust(scores, mask, i, LANES, scale, offset), largest);
    if (i < count)
        largest = vec_max(adjust(scores, mask, i, count - i, scale, offset), largest);
    return vec_largest(largest);
}

/* Each pass goes over all the rows, so that none waits for the maximum of its own row. */
void ROUTINE(weigh_scores)(const struct score_block *block)
{
    float *factors = block->factors;
    for (int64_t row = 0; row < block->rows; row++)
        factors[row] = adjust_scores(block, block->scores + row * block->stride,
                                     block->mask ? block->mask + row * block->mask_stride : NULL);
    /* Terms that add up to 1 at most keep their product with the values from overflowing. */
    float share = ldexpf(1, -1 - ilogbf((float)block->columns));
    for (int64_t row = 0, count = block->columns; row < block->rows; row++) {
        float *scores = block->scores + row * block->stride;
        vec sums = vec_of(0), shift = vec_of(factors[row]);
        for (int64_t i = 0; i < count; i += LANES) {
            vec power = vec_exp2((vec_load(scores + i) - shift) * LOG2_E) * share;
            sums += power;
            vec_store(scores + i, power);
        }
        factors[row] = 1 / vec_sum(sums);
    }
    for (int64_t row = 0; block->nan_to_zero && row < block->rows; row++) {
        if (isnan(factors[row])) {
            memset(block->scores + row * block->stride, 0, block->columns * sizeof(float));
            factors[row] = 1;
        }
    }
}
