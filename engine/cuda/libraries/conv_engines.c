#include "engine/cuda/libraries/conv_engines.h"

#include "engine/cuda/libraries/engines.h"
#include "engine/cuda/stream.h"

enum { MAX_OPERATIONS = 4 };

/* An arena holds the most that any engine may ask for, so those that need more are left out. */
enum { MOST_WORKSPACE_BYTES = 256 << 20 };

/* ---- The problem ----------------------------------------------------------------------------- */

struct conv_problem conv_problem_of(const struct window *window, enum dtype dtype, bool allows_tf32)
{
    /* A line is an image of one row: few engines take anything else. */
    int missing = window->rank == 1;
    struct conv_problem problem = {
        dtype,
        allows_tf32 && dtype == DTYPE_F32,
        window->rank + missing,
        window->in_channels,
        window->out_channels,
        window->groups,
        {{1, 1, 1, 1, 1}},
    };
    for (int i = 0; i < window->rank; i++) {
        struct window_axis *axis = &problem.axes[missing + i];
        *axis = window->axes[i];
        /* More engines take even padding, and with a stride it often gives the same output. */
        int64_t room = axis->input + 2 * axis->pad_before - (axis->kernel - 1) * axis->dilation - 1;
        if (room >= 0 && room / axis->stride + 1 == axis->output)
            axis->pad_after = axis->pad_before;
    }
    return problem;
}

static struct shape shape_of(const struct conv_problem *problem, int64_t batch,
                             enum conv_operand operand)
{
    struct shape shape = {2 + (int)problem->rank, {batch, problem->out_channels}};
    for (int i = 0; i < problem->rank; i++) {
        const struct window_axis *axis = &problem->axes[i];
        shape.dims[2 + i] = operand == CONV_X      ? axis->input
                            : operand == CONV_W    ? axis->kernel
                            : operand == CONV_BIAS ? 1
                                                   : axis->output;
    }
    if (operand == CONV_X) {
        shape.dims[1] = problem->in_channels;
    } else if (operand == CONV_W) {
        shape.dims[0] = problem->out_channels;
        shape.dims[1] = problem->in_channels / problem->groups;
    } else if (operand == CONV_BIAS) {
        shape.dims[0] = 1;
    }
    return shape;
}

static bool is_true_fp32(const struct conv_problem *problem)
{
    return problem->dtype == DTYPE_F32 && !problem->allows_tf32;
}

/* Many engines copy the operands to another layout, or pad the channels to a multiple of 8. */
size_t conv_workspace_bytes(const struct conv_problem *problem, int64_t batch)
{
    static const enum conv_operand copied[] = {CONV_X, CONV_W, CONV_RESIDUAL, CONV_Y};
    size_t size_bytes = 4 << 20;
    for (int i = 0; i < COUNT_OF(copied); i++) {
        struct shape shape = shape_of(problem, batch, copied[i]);
        shape.dims[1] = round_up(shape.dims[1], 8);
        size_bytes += shape_count(&shape) * dtype_size(problem->dtype);
    }
    return clamp_i64((int64_t)size_bytes, STREAM_WORKSPACE_BYTES, MOST_WORKSPACE_BYTES);
}

/* ---- The graph ------------------------------------------------------------------------------- */

/* An id past the operands' is a result on the way to Y, which is FP32 and never stored. */
static descriptor add_tensor(struct engines *engines, const struct conv_problem *problem,
                             int64_t batch, int64_t id)
{
    bool is_virtual = id >= CONV_OPERANDS;
    struct described_tensor tensor = {id, is_virtual ? DTYPE_F32 : problem->dtype,
                                      shape_of(problem, batch, is_virtual ? CONV_Y : id),
                                      .is_virtual = is_virtual};
    /* The dimensions are always in the order N, C, H, W. Only the strides put channels last. */
    tensor.strides[0] = tensor.shape.dims[1];
    tensor.strides[1] = 1;
    for (int i = tensor.shape.rank - 1; i >= 2; i--) {
        tensor.strides[i] = tensor.strides[0];
        tensor.strides[0] *= tensor.shape.dims[i];
    }
    return engines_add_tensor(engines, &tensor);
}

static descriptor add_window(struct engines *engines, const struct conv_problem *problem)
{
    cudnnStatus_t *status = &engines->status;
    int64_t rank = problem->rank, strides[CONV_MAX_AXES], dilations[CONV_MAX_AXES];
    int64_t before[CONV_MAX_AXES], after[CONV_MAX_AXES];
    for (int i = 0; i < rank; i++) {
        const struct window_axis *axis = &problem->axes[i];
        strides[i] = axis->stride;
        dilations[i] = axis->dilation;
        before[i] = axis->pad_before;
        after[i] = axis->pad_after;
    }
    descriptor window = engines_add(engines, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    descriptor_set(status, window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                   &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    descriptor_set(status, window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
                   &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    descriptor_set(status, window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &rank);
    descriptor_set(status, window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank,
                   before);
    descriptor_set(status, window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank,
                   after);
    descriptor_set(status, window, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank,
                   dilations);
    descriptor_set(status, window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank,
                   strides);
    descriptor_finalize(status, window);
    return window;
}

static void set_factor(cudnnStatus_t *status, descriptor on, cudnnBackendAttributeName_t name,
                       float factor)
{
    descriptor_set(status, on, name, CUDNN_TYPE_FLOAT, 1, &factor);
}

static descriptor add_convolution(struct engines *engines, const struct conv_problem *problem,
                                  int64_t batch, descriptor y)
{
    cudnnStatus_t *status = &engines->status;
    descriptor x = add_tensor(engines, problem, batch, CONV_X),
               w = add_tensor(engines, problem, batch, CONV_W);
    descriptor window = add_window(engines, problem);
    descriptor operation =
        engines_add(engines, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    descriptor_set_link(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x);
    descriptor_set_link(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w);
    descriptor_set_link(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y);
    descriptor_set_link(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                        window);
    set_factor(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1);
    set_factor(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0);
    descriptor_finalize(status, operation);
    return operation;
}

/* y = x + addend or, with no addend, relu(x). */
static descriptor add_pointwise(struct engines *engines, descriptor x, descriptor addend,
                                descriptor y)
{
    cudnnStatus_t *status = &engines->status;
    descriptor function = engines_add(engines, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    descriptor_set(
        status, function, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1,
        &(cudnnPointwiseMode_t){addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD});
    descriptor_set(status, function, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1,
                   &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    if (!addend) /* which is no promise: see activating_forms in job.h */
        descriptor_set(status, function, CUDNN_ATTR_POINTWISE_NAN_PROPAGATION,
                       CUDNN_TYPE_NAN_PROPOGATION, 1,
                       &(cudnnNanPropagation_t){CUDNN_PROPAGATE_NAN});
    descriptor_finalize(status, function);

    descriptor operation = engines_add(engines, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    descriptor_set_link(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function);
    descriptor_set_link(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
    descriptor_set_link(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    set_factor(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
    set_factor(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1);
    if (addend)
        descriptor_set_link(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, addend);
    descriptor_finalize(status, operation);
    return operation;
}

/* The precompiled engines add the residual before the bias, and match no other order. */
static void add_graph(struct engines *engines, const struct conv_problem *problem, int64_t batch)
{
    descriptor addends[MAX_OPERATIONS] = {0}, operations[MAX_OPERATIONS], result = NULL;
    int count = 1;
    if (problem->has_residual)
        addends[count++] = add_tensor(engines, problem, batch, CONV_RESIDUAL);
    if (problem->has_bias)
        addends[count++] = add_tensor(engines, problem, batch, CONV_BIAS);
    count += problem->has_relu != 0;
    for (int i = 0; i < count; i++) {
        descriptor next =
            add_tensor(engines, problem, batch, i == count - 1 ? CONV_Y : CONV_OPERANDS + i);
        operations[i] = i == 0 ? add_convolution(engines, problem, batch, next)
                               : add_pointwise(engines, result, addends[i], next);
        result = next;
    }
    engines_add_graph(engines, operations, count);
}

struct offer *conv_engines_ask(cudnnHandle_t handle, const struct conv_problem *problem,
                               int64_t batch, const struct algorithm *only, struct error *error)
{
    struct engine_rules rules = {conv_workspace_bytes(problem, batch), !is_true_fp32(problem)};
    struct engines *engines = engines_create(handle, rules, error);
    if (!engines)
        return NULL;
    add_graph(engines, problem, batch);
    return engines_offer(engines, only, "plan the convolution (cudnnBackendFinalize)", error);
}

cudnnStatus_t conv_engines_launch(struct offer *offer, int index,
                                  void *const operands[CONV_OPERANDS], void *workspace)
{
    struct engines *engines = (struct engines *)offer;
    return engines_launch(engines, index, engines->handle, operands, workspace);
}
