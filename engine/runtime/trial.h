#ifndef INFERD_RUNTIME_TRIAL_H
#define INFERD_RUNTIME_TRIAL_H

#include "engine/runtime/program.h"

enum trial_result { TRIAL_PASSED, TRIAL_NOT_RUN, TRIAL_ROWS_DIFFER };

struct trial_options {
    bool compare_rows; /* check that a row gives the same answer beside another as it does alone */

    /* Is shown each output of the first run. */
    void (*on_output)(void *context, int index, const struct tensor *output);
    void *context;
};

/* Runs a program on made-up inputs, which warms it up. Unless it passes, the error says why. */
enum trial_result trial_run(const struct program *program, const struct trial_options *options,
                            struct error *error);

#endif
