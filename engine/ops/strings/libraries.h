/* RE2 and FarmHash, as C sees them. */
#ifndef INFERD_OPS_STRINGS_LIBRARIES_H
#define INFERD_OPS_STRINGS_LIBRARIES_H

#include "engine/base/span.h"

#include <stdint.h>

/* Any number of threads may use one at once. A search takes time in proportion to its text. */
struct regex;

/* NULL, with the reason in `problem`. Of matches that start alike, the first wins or the longest.
 */
struct regex *regex_compile(const char *pattern, bool prefers_longest, char *problem,
                            size_t problem_bytes);
void regex_free(void *regex); /* accepts NULL */

int regex_group_count(const struct regex *regex);
size_t regex_size_bytes(const struct regex *regex); /* roughly */

enum regex_result { REGEX_NO_MATCH, REGEX_MATCH, REGEX_NO_MEMORY };
enum { REGEX_MAX_GROUPS = 10 };

enum regex_result regex_match_whole(const struct regex *regex, struct span text);

/* Searches from `start` on. Group 0 is the match, and one that took no part is empty. */
enum regex_result regex_search(const struct regex *regex, struct span text, size_t start,
                               struct span *groups, int group_count);

uint64_t farm_fingerprint(struct span bytes);

#endif
