/* The values of HTTP and MIME headers. */
#ifndef INFERD_COMMON_HEADER_H
#define INFERD_COMMON_HEADER_H

#include "engine/engine.h"

#include <stdint.h>

/* Takes the next item of a list off the front, trimmed. A separator in quotes does not count. */
bool header_next(struct span *rest, char separator, struct span *item);

/* The value of `name`, without its quotes, in `a/b; name="value"`. Empty if there is none. */
struct span header_parameter(struct span header, const char *name);

/* Decimal digits and nothing else, or -1. A number too large to hold is INT64_MAX. */
int64_t header_count(struct span digits);

#endif
