/* Compares a reply with a recorded one, as values and not as text. Both may hold NaN. */
#ifndef INFERD_COMMANDS_VET_DIFFERENCE_H
#define INFERD_COMMANDS_VET_DIFFERENCE_H

#include "server/common/json/scanner.h"

/*
 * Both are valid JSON, followed somewhere by a NUL byte. Numbers may differ by `tolerance`, and a
 * float above 1 by that part of itself. The ERROR_WRONG_ANSWER names the first difference.
 */
bool json_matches(struct span actual, struct span recorded, double tolerance, struct error *error);

/* The greatest finite size of a number that has a point or an exponent; 0 if there is none. */
double json_largest_float(struct span json);

#endif
