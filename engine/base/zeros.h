/*
 * Tells the zeros of an unfinished copy from a model's own. A copy into a preallocated file leaves
 * zeros from where it stalled to the end, or between its parts, with no regard for where tensors
 * begin. A model's own zeros fill whole tensors: biases, or a layer that was never trained.
 */
#ifndef INFERD_BASE_ZEROS_H
#define INFERD_BASE_ZEROS_H

#include "engine/base/file.h"

/* Where a tensor's bytes lie: in a file, or else in memory. */
struct stored_tensor {
    const char *name;
    bool is_layer; /* a matrix of weights, and not a bias, a scale or a list of indices */
    size_t size_bytes;
    const char *path;
    size_t offset;
    bool is_apart; /* the file holds tensors and nothing else */
    const void *bytes;
};

struct zeros {
    double gap_share;    /* of all the weights, the part that seems never to have been written */
    char first_gap[400]; /* as in "tensor 'w' in 2/model.onnx.data" */
};

bool zeros_measure(const struct stored_tensor *tensors, size_t count, struct zeros *zeros,
                   struct error *error);

#endif
