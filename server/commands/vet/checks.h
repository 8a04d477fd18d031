/* checks.jsonl: recorded requests to :predict, and the replies that a version must give them. */
#ifndef INFERD_COMMANDS_VET_CHECKS_H
#define INFERD_COMMANDS_VET_CHECKS_H

#include "server/protocol/exchange.h"

/* A reply that is not the recorded one is an ERROR_WRONG_ANSWER, which names the difference. */
bool checks_run(struct front *front, struct servable *servable, const char *path,
                struct error *error);

/* Appends a line of the file. Both bodies are JSON. */
void checks_write(struct text *line, struct span request, struct span reply);

#endif
