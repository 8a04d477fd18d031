/* The ways in which sentence-transformers makes one vector of the states of a text's tokens. */
#ifndef INFERD_PROCESSING_TEXT_POOLING_H
#define INFERD_PROCESSING_TEXT_POOLING_H

#include "server/common/config.h"

enum pooling_mode {
    POOLING_CLS,
    POOLING_MAX,
    POOLING_MEAN,
    POOLING_MEAN_SQRT_LEN,
    POOLING_WEIGHTED_MEAN,
    POOLING_LAST_TOKEN,
    POOLING_MODES
};

extern const char *const POOLING_NAMES[]; /* ends with NULL */

/* The results of its modes lie end to end. */
struct pooling {
    int count;
    enum pooling_mode modes[POOLING_MODES];
    bool skips_prompt;
};

/* Reads the modes from a name, or a list of them. */
bool pooling_read(struct config_value value, struct pooling *pooling, struct error *error);

/* `states` holds floats, `width` for each token. With no token to pool, the vector is 0. */
void pooling_apply(const struct pooling *pooling, const struct tensor *states, int64_t width,
                   int64_t prompt_count, float *vector);

#endif
