#include "engine/cpu/vector/vector.h"

/* As merit_of. */
INLINE ivec merits_of(vec x, bool wants_least)
{
    ivec magnitude = (ivec)vec_abs(x), sign = (ivec)x >> 31;
    ivec merits = (ivec)vec_select(magnitude > INFINITY_BITS, (vec)((ivec){0} + INT32_MAX),
                                   (vec)((magnitude ^ sign) - sign));
    return merits ^ -(int32_t)wants_least;
}

int64_t ROUTINE(find_better)(const float *x, int64_t count, int32_t merit, bool wants_least)
{
    vec lanes_left = LANES - __builtin_convertvector(vec_lane_numbers(), vec);
    for (int64_t i = 0; i < count; i += LANES) {
        ivec is_better = merits_of(vec_load_n(x + i, count - i), wants_least) > merit;
        float left = vec_largest((vec)((ivec)lanes_left & is_better));
        if (left > 0)
            return min_i64(i + LANES - (int64_t)left, count);
    }
    return count;
}

void ROUTINE(find_best_rows)(const float *x, int64_t rows, int64_t columns, int64_t stride,
                             bool wants_least, int64_t *places)
{
    for (int64_t column = 0; column < columns; column += LANES) {
        int64_t lanes = min_i64(columns - column, LANES);
        ivec best = merits_of(vec_load_n(x + column, lanes), wants_least), best_rows = {0};
        for (int32_t row = 1; row < rows; row++) {
            ivec merits = merits_of(vec_load_n(x + row * stride + column, lanes), wants_least);
            ivec is_better = merits > best;
            best = (merits & is_better) | (best & ~is_better);
            best_rows = (row & is_better) | (best_rows & ~is_better);
        }
        for (int64_t lane = 0; lane < lanes; lane++)
            places[column + lane] = best_rows[lane];
    }
}
