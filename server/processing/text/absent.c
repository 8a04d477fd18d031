/* With no processor of texts linked, no pipeline takes text or makes an embedding. */
#include "server/processing/text/embedding.h"
#include "server/processing/text/text.h"

__attribute__((weak)) const struct text_info *text_info_of(const struct pipeline *pipeline)
{
    (void)pipeline;
    return NULL;
}

__attribute__((weak)) const char *embedding_pooling_name(const struct pipeline *pipeline)
{
    (void)pipeline;
    return NULL;
}
