/* Chooses the model of a request that needs one of some kind, and may not have named it. */
#ifndef INFERD_INFERENCE_CHOICE_H
#define INFERD_INFERENCE_CHOICE_H

#include "server/inference/inference.h"

struct need {
    int (*fit)(const struct pipeline *pipeline); /* 0 for a model that cannot, and more is better */
    const char *job;                             /* that such a model can do: "embed texts" */
};

/* As inference_open(). With no name in the selector, it opens the one model that fits best. */
bool inference_open_for(struct inference *inference, const struct need *need,
                        const struct selector *selector);

#endif
