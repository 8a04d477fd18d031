/* A processor reads one block of a model's config, and adds its steps to the model's pipeline. */
#ifndef INFERD_PROCESSING_PROCESSOR_H
#define INFERD_PROCESSING_PROCESSOR_H

#include "server/processing/pipeline.h"

struct binding {
    struct pipeline *pipeline;
    struct arena *arena; /* guarded, and as long-lived as the pipeline */

    const struct string_list *labels; /* valid UTF-8, in that arena; there may be none */
    const char *labels_path;          /* for messages; NULL if there is no file */

    bool has_rows;   /* the first axis of every input and output is the rows of a batch */
    bool runs_texts; /* the model's step may be told the lengths of its rows */

    struct text *warnings;
    struct error *error;

    const char *folder; /* of the model's own files, such as tokenizer.json; NULL for a lone file */
    const struct model *model; /* whose inputs are the pipeline's; may be NULL */

    /* What a config.pbtxt says. Labels name an output's classes by index, whatever their count. */
    const struct string_list *output_labels; /* for each output, or NULL */
    const struct string_list *main_labels;   /* the one of those that `labels` is, or NULL */
    bool ranks_whole; /* an output's best classes are sought in all of it, and not in each row */
};

struct processor {
    const char *key; /* of its block */

    /* Finds what is wrong with the block itself, before any model is loaded. */
    bool (*check)(struct config_value block, struct error *error);

    /* Called for every pipeline, even if the block is absent. */
    bool (*bind)(struct config_value block, const struct binding *binding);
};

#define PROCESSOR(name) extern const struct processor name;
#include "server/processing/processors.def"
#undef PROCESSOR

extern const struct processor *const PROCESSORS[];
extern const int PROCESSOR_COUNT;

#endif
