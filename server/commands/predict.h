/* The part of `inferd predict` that `inferd bench` times. */
#ifndef INFERD_COMMANDS_PREDICT_H
#define INFERD_COMMANDS_PREDICT_H

#include "server/protocol/exchange.h"

/* Answers for the contents of an image, a text or a JSON file. Free the exchange. NULL on failure.
 */
struct exchange *predict_answer(struct front *front, const struct servable *servable,
                                const char *file, const struct text *contents, struct error *error);

#endif
