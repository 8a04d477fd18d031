/* Runs whose input of floats is given as UINT8 levels. See struct image_levels. */
#ifndef INFERD_RUNTIME_LEVELS_H
#define INFERD_RUNTIME_LEVELS_H

#include "engine/runtime/program.h"

/* A bit for each of the first 64 inputs whose elements only GPUs read. */
uint64_t levels_find_gpu_inputs(const struct program *program);

static inline bool levels_reach_gpu(const struct program *program,
                                    const struct image_levels *levels)
{
    return levels->input < 64 && program->gpu_inputs >> levels->input & 1;
}

/* For a tensor that has the input's own type. */
struct level_table levels_table(const struct image_levels *levels, const struct tensor *input);

/* On the host. */
void levels_widen(void *to, const uint8_t *from, int64_t count, const struct level_table *table);

/* As model_confirm_levels. */
bool levels_confirm(const struct program *program, const struct image_levels *levels,
                    const struct shape *shape);

#endif
