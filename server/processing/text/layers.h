/* What sentence-transformers does to a vector once it is pooled: Dense and Normalize. */
#ifndef INFERD_PROCESSING_TEXT_LAYERS_H
#define INFERD_PROCESSING_TEXT_LAYERS_H

#include "engine/engine.h"

/* The classes of torch.nn that a Dense may name. It ends with NULL. */
extern const char *const DENSE_ACTIVATIONS[];

struct dense_layer {
    const char *folder; /* NULL for a Normalize, which has none of the rest */
    int inputs, outputs, activation;
    bool has_bias, has_residual;

    /* Matrices are [outputs, inputs]. Without its own, the residual is the input as it is. */
    const float *weights, *bias, *residual;
};

/* The arena must be guarded. */
bool layer_load(struct dense_layer *layer, struct arena *arena, struct error *error);

void layer_apply(const struct dense_layer *layer, const float *x, float *y);

/* Scales it to length 1, unless it is 0. */
void vector_normalize(float *vector, int64_t width);

#endif
