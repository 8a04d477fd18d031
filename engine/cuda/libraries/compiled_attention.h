/* FusedAttention as one kernel of cuDNN's, which it compiles for each shape. */
#ifndef INFERD_CUDA_LIBRARIES_COMPILED_ATTENTION_H
#define INFERD_CUDA_LIBRARIES_COMPILED_ATTENTION_H

#include "engine/cuda/job.h"
#include "engine/ops/fused/fused_attention.h"
#include "engine/runtime/backend.h"

#include <cudnn.h>

/* By the types, sizes and strides alone. */
bool compiled_attention_applies(const struct call *call, const struct fused_attention *attention);

/* As scratch_reserve, for the `counts` below. */
size_t compiled_attention_reserve(const struct fused_attention *attention,
                                  struct kernel_plan *plan);

/* Runs cuDNN's kernel if a search at this very shape has chosen it, and otherwise `plain`. */
bool compiled_attention_run(const struct call *call, const struct fused_attention *attention,
                            int32_t *counts, bool (*plain)(const struct call *call));

/* All but the number of rows. The fields have one size, so that the bytes can be compared. */
struct attention_problem {
    int64_t dtype, heads, queries, keys, depth, width, has_lengths;
    int64_t strides[ATTENTION_PARTS][3]; /* of rows, heads and tokens */
};

/* The one engine that cuDNN suggests, compiled. NULL, with the error set, if it has none. */
struct offer *attention_compile(cudnnHandle_t handle, const struct attention_problem *problem,
                                int64_t rows, struct error *error);

#endif
