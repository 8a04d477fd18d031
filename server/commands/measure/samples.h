/* Made-up inputs, for timing a model. */
#ifndef INFERD_COMMANDS_MEASURE_SAMPLES_H
#define INFERD_COMMANDS_MEASURE_SAMPLES_H

#include "server/common/options.h"

struct sample_sizes {
    int64_t batch;             /* for the first axis */
    int64_t length;            /* for any other free axis; 0 picks a usual one */
    struct string_list shapes; /* "NAME=1x3x224x224", which overrides both */
};

/* The flags of a command whose options have those three, as `batch`, `length` and `shape`. */
#define SAMPLE_OPTIONS(type)                                                                  \
    {OPTION(type, batch), OPTION_INT, "1", "Rows in each request", 1, 1 << 20},               \
        {OPTION(type, length),                                                                \
         OPTION_INT,                                                                          \
         NULL,                                                                                \
         "Size of other free axes (224 for images, or else 128)",                             \
         1,                                                                                   \
         1 << 24},                                                                            \
    {                                                                                         \
        OPTION(type, shape), OPTION_STRINGS, NULL, "An input's whole shape; may be repeated", \
            .placeholder = "NAME=1x3x64x64"                                                   \
    }

/* A tensor for each input, in the arena. NULL on failure. */
struct tensor *samples_make(const struct model_info *info, const struct sample_sizes *sizes,
                            struct arena *arena, struct error *error);

#endif
