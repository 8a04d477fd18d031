#include "server/processing/text/embedding.h"

const char *embedding_pooling_name(const struct pipeline *pipeline)
{
    (void)pipeline;
    return NULL;
}
