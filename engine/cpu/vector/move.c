#include "engine/cpu/vector/vector.h"

INLINE void transpose_tile(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                           int64_t rows, int64_t columns)
{
    vec tile[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        tile[i] = i < rows ? vec_load_n(from + i * from_stride, columns) : vec_of(0);
    vec_transpose(tile);
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < columns)
            vec_store_n(to + i * to_stride, tile[i], rows);
}

void ROUTINE(transpose)(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                        int64_t rows, int64_t columns)
{
    /* Such as the three colours of an image: nearly all of a tile would be empty. */
    if (rows <= LANES / 4 || columns <= LANES / 4) {
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = 0; column < columns; column++)
                memcpy(to + column * to_stride + row, from + row * from_stride + column,
                       sizeof(float));
        return;
    }
    for (int64_t column = 0; column < columns; column += LANES) {
        for (int64_t row = 0; row < rows; row += LANES) {
            const float *source = from + row * from_stride + column;
            float *target = to + column * to_stride + row;
            if (rows - row >= LANES && columns - column >= LANES)
                transpose_tile(source, from_stride, target, to_stride, LANES, LANES);
            else
                transpose_tile(source, from_stride, target, to_stride, rows - row,
                               columns - column);
        }
    }
}

void ROUTINE(copy)(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                   int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row++) {
        const float *source = from + row * from_stride;
        float *target = to + row * to_stride;
        for (int64_t i = 0; i < columns; i += LANES)
            vec_store_n(target + i, vec_load_n(source + i, columns - i), columns - i);
    }
}
