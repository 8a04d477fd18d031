/* What inference.c, which admits and reads a request, needs of the files beside it. */
#ifndef INFERD_INFERENCE_CORE_H
#define INFERD_INFERENCE_CORE_H

#include "server/inference/inference.h"

/* ---- values.c -------------------------------------------------------------------------------- */

/* Starts afresh, with nothing given and nothing wanted. */
bool inference_forget_values(struct inference *inference);

/* ---- steps.c --------------------------------------------------------------------------------- */

/* Begins each turn on a worker. If it is false, the request has been finished. */
bool inference_resume(struct inference *inference);

/* Goes as far as this thread may. `team` is NULL on the thread that started the request. */
void inference_advance(struct inference *inference, const struct team *team);

void inference_finish(struct inference *inference, bool ok);

#endif
