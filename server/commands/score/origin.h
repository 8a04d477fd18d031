/*
 * What made the answers in a file: the program, the model's files, the options and the tables. A
 * hidden file beside it keeps that, so that --resume adds no answers of another kind.
 */
#ifndef INFERD_COMMANDS_SCORE_ORIGIN_H
#define INFERD_COMMANDS_SCORE_ORIGIN_H

#include "server/commands/score/score.h"
#include "server/repository/scan/manifest.h"

struct origin {
    const struct score_options *options;
    const struct string_list *overrides;
    const struct string_list *operands; /* the model, and then the sources */
    uint64_t model_fingerprint;         /* starts as 0 */
};

/* For each version that is loaded. It goes by contents, so a copy of a model is the same one. */
bool origin_add_version(struct origin *origin, const struct manifest *manifest,
                        struct error *error);

/* Both are about the file of --output, which exists. */
bool origin_write(const struct origin *origin, struct error *error);
bool origin_check(const struct origin *origin, struct error *error);

#endif
