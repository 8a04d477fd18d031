/* The part of `inferd predict` that `inferd bench` times. */
#ifndef INFERD_COMMANDS_PREDICT_H
#define INFERD_COMMANDS_PREDICT_H

#include "server/protocol/exchange.h"

/* Answers for the contents of an image or JSON file. Free the call. NULL on failure. */
struct call *predict_answer(struct api *api, const struct servable *servable, const char *file,
                            const struct text *contents, struct error *error);

#endif
