/* How the FP32 microkernels end a tile of sums. They define TILE_VECTORS, its widest, first. */
#ifndef INFERD_CPU_VECTOR_TILE_H
#define INFERD_CPU_VECTOR_TILE_H

#include "engine/cpu/vector/vector.h"

/* Where the rows of a block's result go. */
struct tile_place {
    float *c;
    int64_t stride, last_lanes; /* of a row's last vector */
    const struct epilogue *epilogue;
};

/*
 * Adds the addend, applies a clip, and stores `rows` by `vectors` sums from `row` on.
 * The bias is in the sums by now, and any other activation is left to the caller.
 */
INLINE void store_tile(int rows, int vectors, vec sums[][TILE_VECTORS], struct tile_place to,
                       int64_t row)
{
    if (to.epilogue->addend) {
        const float *addend = to.epilogue->addend + row * to.stride;
        UNROLL
        for (int r = 0; r < rows; r++, addend += to.stride) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r][v] +=
                    vec_load_n(addend + v * LANES, v + 1 < vectors ? LANES : to.last_lanes);
        }
    }
    if (to.epilogue->activation.kind == ACTIVATION_CLIP) {
        vec low = vec_of(to.epilogue->activation.alpha),
            high = vec_of(to.epilogue->activation.beta);
        UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i / vectors][i % vectors] = vec_clip(sums[i / vectors][i % vectors], low, high);
    }
    float *c = to.c + row * to.stride;
    UNROLL
    for (int r = 0; r < rows; r++, c += to.stride) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            vec_store_n(c + v * LANES, sums[r][v], v + 1 < vectors ? LANES : to.last_lanes);
    }
}

#endif
