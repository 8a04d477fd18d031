/* How a model's scores become classes. */
#ifndef INFERD_REPOSITORY_CLASSIFY_H
#define INFERD_REPOSITORY_CLASSIFY_H

#include "server/common/config.h"

/* Whether :classify applies a softmax. By default it does unless the output is_softmax. */
enum softmax_rule { SOFTMAX_AUTO, SOFTMAX_ALWAYS, SOFTMAX_NEVER };

struct classify_config {
    int output; /* the index of the output that holds the scores */
    int top_k;
    enum softmax_rule softmax;
};

bool classify_config_read(struct config_value block, struct classify_config *classify,
                          struct error *error);

#endif
