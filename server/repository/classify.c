#include "server/repository/classify.h"

#include <limits.h>

enum { DEFAULT_TOP_K = 5 };

bool classify_config_read(struct config_value block, struct classify_config *classify,
                          struct error *error)
{
    struct config_value softmax = config_get(block, "softmax");
    bool applies_softmax = false;
    classify->top_k = DEFAULT_TOP_K;
    if (!config_object(block, CONFIG_NAMES("output", "top_k", "softmax"), error) ||
        !config_int(config_get(block, "top_k"), 1, INT_MAX, &classify->top_k, error) ||
        !config_bool(softmax, &applies_softmax, error))
        return false;
    classify->softmax = !softmax.json     ? SOFTMAX_AUTO
                        : applies_softmax ? SOFTMAX_ALWAYS
                                          : SOFTMAX_NEVER;
    return true;
}
