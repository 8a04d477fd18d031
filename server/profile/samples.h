/* Made-up inputs, for timing a model. */
#ifndef INFERD_PROFILE_SAMPLES_H
#define INFERD_PROFILE_SAMPLES_H

#include "server/common/config.h"

struct sample_sizes {
    int64_t batch;             /* for the first axis */
    int64_t length;            /* for any other free axis; 0 picks a usual one */
    struct string_list shapes; /* "NAME=1x3x224x224", which overrides both */
};

/* A tensor for each input, in the arena. NULL on failure. */
struct tensor *samples_make(const struct model_info *info, const struct sample_sizes *sizes,
                            struct arena *arena, struct error *error);

#endif
