/* A model's packed weights, by constant and layout. Kernels add to them through preparation_pack.
 */
#ifndef INFERD_RUNTIME_WEIGHTS_H
#define INFERD_RUNTIME_WEIGHTS_H

#include "engine/base/map.h"
#include "engine/runtime/backend.h"

/* Ready to use when zeroed. */
struct weights {
    struct map by_key;
    struct packed *all;
    size_t size_bytes;
};

void weights_release(struct weights *weights, const struct backend *backend);

#endif
