/* A channels-last convolution in cuDNN's backend API, and the engines that it offers for one. */
#ifndef INFERD_CUDA_LIBRARIES_CONV_ENGINES_H
#define INFERD_CUDA_LIBRARIES_CONV_ENGINES_H

#include "engine/cuda/job.h"
#include "engine/ops/common/window.h"

#include <cudnn.h>

enum { CONV_MAX_AXES = 3 };

/* y = relu(x * w + residual + bias). Weights are [filter][tap][channel of the group]. */
enum conv_operand { CONV_X, CONV_W, CONV_BIAS, CONV_RESIDUAL, CONV_Y, CONV_OPERANDS };

/* All but the batch size. The fields have one size, so that the bytes can be compared. */
struct conv_problem {
    int64_t dtype, allows_tf32;
    int64_t rank, in_channels, out_channels, groups; /* the rank is 2 or 3 */
    struct window_axis axes[CONV_MAX_AXES];
    int64_t has_bias, has_residual,
        has_relu; /* no precompiled engine has the rest without a bias */
};

/* With nothing fused. The window has at most CONV_MAX_AXES. */
struct conv_problem conv_problem_of(const struct window *window, enum dtype dtype,
                                    bool allows_tf32);

/* The most that an engine may ask for. */
size_t conv_workspace_bytes(const struct conv_problem *problem, int64_t batch);

/* As a job's `ask`. It offers only precompiled engines that keep to the precision. */
struct offer *conv_engines_ask(cudnnHandle_t handle, const struct conv_problem *problem,
                               int64_t batch, const struct algorithm *only, struct error *error);

/* Plans the engine the first time. Operands that the problem lacks are ignored. */
cudnnStatus_t conv_engines_launch(struct offer *offer, int index,
                                  void *const operands[CONV_OPERANDS], void *workspace);

#endif
