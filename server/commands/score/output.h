/* Where the results go, as JSON Lines or CSV: a record for each item, in order. */
#ifndef INFERD_COMMANDS_SCORE_OUTPUT_H
#define INFERD_COMMANDS_SCORE_OUTPUT_H

#include "server/commands/ask.h"
#include "server/commands/score/origin.h"

#include <stdio.h>

/* Ready to close when zeroed. */
struct output {
    FILE *file;
    const char *path; /* NULL for the standard output */
    bool is_csv;
    const struct pipeline *pipeline;
    bool has_classes, has_outputs; /* as columns of their own */
    struct text record, earlier;

    bool is_resuming; /* the file has records that no item has met yet */
};

/* As the origin's options say. A file of another origin cannot be resumed. */
bool output_open(struct output *output, const struct origin *origin,
                 const struct pipeline *pipeline, struct error *error);

/*
 * While it is resuming: passes over the next record, which must be that of `source`. If there is no
 * whole one, resuming ends.
 */
bool output_pass(struct output *output, const char *source, bool *had_failed, struct error *error);

/* `result` is JSON. */
void output_result(struct output *output, const char *source, struct span result,
                   struct classes classes);
void output_failure(struct output *output, const char *source, const char *message);

/* False if anything so far could not be written. */
bool output_flush(struct output *output, struct error *error);
void output_close(struct output *output);

#endif
