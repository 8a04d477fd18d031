/* The regular expressions of a node, which are compiled at load and live as long as its graph. */
#ifndef INFERD_OPS_STRINGS_PATTERNS_H
#define INFERD_OPS_STRINGS_PATTERNS_H

#include "engine/ops/strings/libraries.h"
#include "engine/ops/strings/strings.h"

/* For `import`, of an operator that declares "~compiled:t". */
bool patterns_compile(struct builder *builder, struct node *node, const char *const *patterns,
                      int count, bool prefer_longest);

const struct regex *const *patterns_of(const struct node *node);

/* As regex_search. False at the end of the matches; and on failure, which sets `*failed` too. */
bool pattern_next(const struct call *call, const struct regex *regex, struct span text,
                  size_t start, struct span *groups, int group_count, bool *failed);

#endif
