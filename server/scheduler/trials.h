/* Runs at load, on made-up inputs, that show what may share a batch. */
#ifndef INFERD_SCHEDULER_TRIALS_H
#define INFERD_SCHEDULER_TRIALS_H

#include "server/scheduler/batching.h"

/*
 * Runs short requests alone, and padded beside a longer one. Answers that differ are an
 * ERROR_INVALID. It fails too if the model refuses the made-up inputs.
 */
bool batching_confirm_padding(const struct batching *batching, const struct model *model,
                              enum precision precision, struct error *error);

/*
 * For a model that takes texts: sets `texts` to the best layout that gives made-up ones the answers
 * that they get alone. It fails only if memory is short.
 */
bool batching_find_text_rule(struct batching *batching, const struct model *model,
                             enum precision precision, struct arena *arena, struct error *error);

#endif
