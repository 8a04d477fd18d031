/*
 * Makes one vector of a text's part of an output, as soon as its run ends. A request then never
 * holds the states of all its tokens at once.
 */
#ifndef INFERD_COMMON_POOLER_H
#define INFERD_COMMON_POOLER_H

#include "engine/engine.h"

struct pooler {
    int output;    /* of the model: [rows, tokens, ...] */
    int64_t width; /* of a vector */

    /* `states` is [tokens, ...]. The first `prompt_count` of them are the prompt's. */
    void (*pool)(const struct pooler *pooler, const struct tensor *states, int64_t prompt_count,
                 float *vector);
};

#endif
