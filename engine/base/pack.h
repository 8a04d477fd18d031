/* Texts of unequal length that lie end to end, with no padding, as one row of tokens. */
#ifndef INFERD_BASE_PACK_H
#define INFERD_BASE_PACK_H

#include <stdint.h>

struct pack {
    int count;             /* at least 1 */
    const int64_t *starts; /* rising from 0, and then the number of tokens */
};

static inline int64_t pack_length(const struct pack *pack, int text)
{
    return pack->starts[text + 1] - pack->starts[text];
}

#endif
