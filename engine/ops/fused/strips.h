/*
 * Strips, which a pass makes of layers that had better run a few rows at a time. Its body is a
 * chain: a small Conv or a pooling, at `middle`, with perhaps a Conv before it and a pointwise Conv
 * after. Input 0 goes to the first layer, and input 1, if there is one, is the residual of the
 * last.
 */
#ifndef INFERD_OPS_FUSED_STRIPS_H
#define INFERD_OPS_FUSED_STRIPS_H

#include "engine/graph/call.h"

enum { STRIPS_MAX_LAYERS = 3 };

/* It points into itself, so it cannot be copied. Only the outer tensors and constants have data. */
struct strips {
    int count;
    struct call calls[STRIPS_MAX_LAYERS];
    const struct tensor *in[STRIPS_MAX_LAYERS][4];
    struct tensor *out[STRIPS_MAX_LAYERS][2];
    struct tensor results[STRIPS_MAX_LAYERS][2];
};

/* Makes a call for each layer, like the node's own. It fails as `infer` does. */
bool strips_of(const struct call *call, struct strips *strips);

#endif
