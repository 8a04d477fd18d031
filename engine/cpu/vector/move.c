#include "engine/cpu/vector/vector.h"

/* Such as the colours of an image, or the halves of a channel shuffle. */
enum { MOST_WAYS = 4 };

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

/*
 * Weaves a few rows into one, or with `parts` does the reverse. Each vector that is stored takes
 * its lanes from all that were loaded. Returns how many places along the rows it has done.
 */
INLINE int64_t weave(int ways, bool parts, const float *from, float *to, int64_t stride,
                     int64_t length)
{
    ivec sources[MOST_WAYS];
    UNROLL
    for (int i = 0; i < ways; i++) {
        ivec woven = vec_lane_numbers() + i * LANES;
        sources[i] = parts ? vec_lane_numbers() * ways + i : woven % ways * LANES + woven / ways;
    }
    int64_t at = 0;
    for (; at + LANES <= length; at += LANES) {
        vec loaded[MOST_WAYS];
        UNROLL
        for (int i = 0; i < ways; i++)
            loaded[i] = vec_load(from + (parts ? at * ways + i * LANES : i * stride + at));
        UNROLL
        for (int i = 0; i < ways; i++) {
            vec x = vec_permute(loaded[0], sources[i]);
            UNROLL
            for (int j = 1; j < ways; j++)
                x = vec_select(sources[i] >= j * LANES, vec_permute(loaded[j], sources[i]), x);
            vec_store(to + (parts ? i * stride + at : at * ways + i * LANES), x);
        }
    }
    return at;
}

INLINE int64_t weave_if_few(int64_t ways, bool parts, const float *from, float *to, int64_t stride,
                            int64_t length)
{
    return ways == 2   ? weave(2, parts, from, to, stride, length)
           : ways == 3 ? weave(3, parts, from, to, stride, length)
           : ways == 4 ? weave(4, parts, from, to, stride, length)
                       : 0;
}

void ROUTINE(transpose)(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                        int64_t rows, int64_t columns)
{
    if (rows == to_stride && rows < columns) {
        int64_t done = weave_if_few(rows, false, from, to, from_stride, columns);
        from += done, to += done * to_stride, columns -= done;
    } else if (columns == from_stride) {
        int64_t done = weave_if_few(columns, true, from, to, to_stride, rows);
        from += done * from_stride, to += done, rows -= done;
    }
    /* Nearly all of a tile would be empty. */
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

INLINE void copy_narrow(int columns, const float *from, int64_t from_stride, float *to,
                        int64_t to_stride, int64_t rows)
{
    for (int64_t row = 0; row < rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, columns * sizeof(float));
}

void ROUTINE(copy)(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                   int64_t rows, int64_t columns)
{
    /* Such as the coordinates of boxes, for which a masked store is several times too slow. */
    switch (columns) {
    case 1: copy_narrow(1, from, from_stride, to, to_stride, rows); return;
    case 2: copy_narrow(2, from, from_stride, to, to_stride, rows); return;
    case 3: copy_narrow(3, from, from_stride, to, to_stride, rows); return;
    case 4: copy_narrow(4, from, from_stride, to, to_stride, rows); return;
    default: break;
    }
    for (int64_t row = 0; row < rows; row++) {
        const float *source = from + row * from_stride;
        float *target = to + row * to_stride;
        for (int64_t i = 0; i < columns; i += LANES)
            vec_store_n(target + i, vec_load_n(source + i, columns - i), columns - i);
    }
}
