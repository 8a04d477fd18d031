/* A processor reads one block of a model's config, and adds its steps to the model's pipeline. */
#ifndef INFERD_PROCESSING_PROCESSOR_H
#define INFERD_PROCESSING_PROCESSOR_H

#include "server/processing/pipeline.h"

struct binding {
    struct pipeline *pipeline;
    struct arena *arena; /* guarded, and as long-lived as the pipeline */

    const struct string_list *labels; /* valid UTF-8, in that arena; there may be none */
    const char *labels_path;          /* for messages; NULL if there is no file */

    bool has_rows; /* the first axis of every input and output is the rows of a batch */

    struct text *warnings;
    struct error *error;
};

struct processor {
    const char *key; /* of its block */

    /* Finds what is wrong with the block itself, before any model is loaded. */
    bool (*check)(struct config_value block, struct error *error);

    /* Called for every pipeline, even if the block is absent. */
    bool (*bind)(struct config_value block, const struct binding *binding);
};

extern const struct processor IMAGE_PROCESSOR, CLASSIFY_PROCESSOR;

/* In the order in which they are bound. */
enum { PROCESSOR_COUNT = 2 };
extern const struct processor *const PROCESSORS[PROCESSOR_COUNT];

#endif
