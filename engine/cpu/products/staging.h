/* The copy of an input that a product reads, where the input itself lacks padding or the type. */
#ifndef INFERD_CPU_PRODUCTS_STAGING_H
#define INFERD_CPU_PRODUCTS_STAGING_H

#include "engine/graph/call.h"

#include <string.h>

struct staging {
    int64_t item_bytes;                                         /* of the copy */
    int fill;                                                   /* each byte of padding */
    void (*convert)(const void *from, void *to, int64_t count); /* NULL copies the bytes */
};

/* With room after it, as narrow elements are read four bytes at a time. */
static inline void *staging_scratch(const struct staging *staging, const struct call *call,
                                    int64_t count)
{
    return call_scratch(call, count + 3, staging->item_bytes);
}

static inline void staging_copy(const struct staging *staging, const struct tensor *input,
                                int64_t first, int64_t count, void *to)
{
    const char *from = (const char *)input->data + first * dtype_size(input->dtype);
    if (staging->convert)
        staging->convert(from, to, count);
    else
        memcpy(to, from, count * staging->item_bytes);
}

#endif
