#include "engine/cuda/libraries/conv_engines.h"

#include "engine/cuda/status.h"
#include "engine/cuda/stream.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_RESULTS = 128, MAX_KNOBS = 15, MAX_OPERATIONS = 4, MAX_PARTS = 24 + MAX_KNOBS };

typedef cudnnBackendDescriptor_t descriptor;

/* ---- Descriptors ----------------------------------------------------------------------------- */

/*
 * Each of these does nothing once `*status` is a failure, so that one check serves a whole build.
 */

static descriptor create(cudnnStatus_t *status, cudnnBackendDescriptorType_t type)
{
    descriptor made = NULL;
    if (*status == CUDNN_STATUS_SUCCESS)
        *status = cudnnBackendCreateDescriptor(type, &made);
    return made;
}

static void destroy(descriptor *descriptors, int64_t count)
{
    while (count-- > 0)
        if (descriptors[count])
            cudnnBackendDestroyDescriptor(descriptors[count]);
}

static void set(cudnnStatus_t *status, descriptor on, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (*status == CUDNN_STATUS_SUCCESS)
        *status = cudnnBackendSetAttribute(on, name, type, count, values);
}

static void set_link(cudnnStatus_t *status, descriptor on, cudnnBackendAttributeName_t name,
                     descriptor to)
{
    set(status, on, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &to);
}

static void finalize(cudnnStatus_t *status, descriptor made)
{
    if (*status == CUDNN_STATUS_SUCCESS)
        *status = cudnnBackendFinalize(made);
}

/* Returns how many values there are, up to `most` if that is not 0. */
static int64_t get(cudnnStatus_t *status, descriptor from, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values)
{
    int64_t count = 0;
    if (*status == CUDNN_STATUS_SUCCESS)
        *status = cudnnBackendGetAttribute(from, name, type, most, &count, values);
    return *status != CUDNN_STATUS_SUCCESS ? 0 : most ? min_i64(count, most) : count;
}

/* cuDNN fills descriptors that the caller has made. `links` starts as NULLs; destroy all `most`. */
static int64_t get_links(cudnnStatus_t *status, descriptor from, cudnnBackendAttributeName_t name,
                         cudnnBackendDescriptorType_t type, int64_t most, descriptor *links)
{
    for (int64_t i = 0; i < most; i++)
        links[i] = create(status, type);
    return most ? get(status, from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, links) : 0;
}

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
    return max_i64((int64_t)size_bytes, STREAM_WORKSPACE_BYTES);
}

/* ---- The graph ------------------------------------------------------------------------------- */

struct engines {
    struct offer offer;
    cudnnHandle_t handle;
    struct conv_problem problem;
    int64_t batch;
    cudnnStatus_t status;

    /* A descriptor may point to those that it was made from, so all live as long as the plans. */
    descriptor parts[MAX_PARTS];
    int part_count;
    descriptor configurations[MAX_OFFERED], plans[MAX_OFFERED];
};

static descriptor add_part(struct engines *engines, cudnnBackendDescriptorType_t type)
{
    return engines->parts[engines->part_count++] = create(&engines->status, type);
}

/* An id past the operands' is a result on the way to Y, which is FP32 and never stored. */
static descriptor add_tensor(struct engines *engines, int64_t id)
{
    cudnnStatus_t *status = &engines->status;
    bool is_virtual = id >= CONV_OPERANDS;
    cudnnDataType_t type =
        engines->problem.dtype == DTYPE_F16 && !is_virtual ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;

    /* The dimensions are always in the order N, C, H, W. Only the strides put channels last. */
    struct shape shape = shape_of(&engines->problem, engines->batch, is_virtual ? CONV_Y : id);
    int64_t strides[MAX_RANK] = {shape.dims[1], 1}, alignment_bytes = 16, uid = id + 1;
    for (int i = shape.rank - 1; i >= 2; i--) {
        strides[i] = strides[0];
        strides[0] *= shape.dims[i];
    }
    descriptor tensor = add_part(engines, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(status, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(status, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape.rank, shape.dims);
    set(status, tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, shape.rank, strides);
    set(status, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &uid);
    set(status, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment_bytes);
    set(status, tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    finalize(status, tensor);
    return tensor;
}

static descriptor add_window(struct engines *engines)
{
    cudnnStatus_t *status = &engines->status;
    int64_t rank = engines->problem.rank, strides[CONV_MAX_AXES], dilations[CONV_MAX_AXES];
    int64_t before[CONV_MAX_AXES], after[CONV_MAX_AXES];
    for (int i = 0; i < rank; i++) {
        const struct window_axis *axis = &engines->problem.axes[i];
        strides[i] = axis->stride;
        dilations[i] = axis->dilation;
        before[i] = axis->pad_before;
        after[i] = axis->pad_after;
    }
    descriptor window = add_part(engines, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(status, window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    set(status, window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
        &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    set(status, window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &rank);
    set(status, window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank, before);
    set(status, window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank, after);
    set(status, window, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, dilations);
    set(status, window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, strides);
    finalize(status, window);
    return window;
}

static void set_factor(cudnnStatus_t *status, descriptor on, cudnnBackendAttributeName_t name,
                       float factor)
{
    set(status, on, name, CUDNN_TYPE_FLOAT, 1, &factor);
}

static descriptor add_convolution(struct engines *engines, descriptor y)
{
    cudnnStatus_t *status = &engines->status;
    descriptor x = add_tensor(engines, CONV_X), w = add_tensor(engines, CONV_W);
    descriptor window = add_window(engines);
    descriptor operation =
        add_part(engines, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    set_link(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x);
    set_link(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w);
    set_link(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y);
    set_link(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window);
    set_factor(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1);
    set_factor(status, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0);
    finalize(status, operation);
    return operation;
}

/* y = x + addend or, with no addend, relu(x). */
static descriptor add_pointwise(struct engines *engines, descriptor x, descriptor addend,
                                descriptor y)
{
    cudnnStatus_t *status = &engines->status;
    descriptor function = add_part(engines, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(status, function, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1,
        &(cudnnPointwiseMode_t){addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD});
    set(status, function, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    if (!addend)
        set(status, function, CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, 1,
            &(cudnnNanPropagation_t){CUDNN_PROPAGATE_NAN});
    finalize(status, function);

    descriptor operation = add_part(engines, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    set_link(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function);
    set_link(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
    set_link(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    set_factor(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
    set_factor(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1);
    if (addend)
        set_link(status, operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, addend);
    finalize(status, operation);
    return operation;
}

/* The precompiled engines add the residual before the bias, and match no other order. */
static descriptor add_graph(struct engines *engines)
{
    const struct conv_problem *problem = &engines->problem;
    descriptor addends[MAX_OPERATIONS] = {0}, operations[MAX_OPERATIONS], result = NULL;
    int count = 1;
    if (problem->has_residual)
        addends[count++] = add_tensor(engines, CONV_RESIDUAL);
    if (problem->has_bias)
        addends[count++] = add_tensor(engines, CONV_BIAS);
    count += problem->has_relu != 0;
    for (int i = 0; i < count; i++) {
        descriptor next = add_tensor(engines, i == count - 1 ? CONV_Y : CONV_OPERANDS + i);
        operations[i] = i == 0 ? add_convolution(engines, next)
                               : add_pointwise(engines, result, addends[i], next);
        result = next;
    }
    cudnnStatus_t *status = &engines->status;
    descriptor graph = add_part(engines, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(status, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
        operations);
    set(status, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &engines->handle);
    finalize(status, graph);
    return graph;
}

/* ---- Engines --------------------------------------------------------------------------------- */

/*
 * An FFT's error follows the largest value in the image, and not the result. Winograd spreads an
 * infinity or a NaN over its tile. On FP32 data, a tensor core means TF32.
 */
static bool is_too_coarse(const struct conv_problem *problem, cudnnBackendNumericalNote_t note)
{
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return is_true_fp32(problem);
    default: return false;
    }
}

/* To compile one takes seconds, and a new batch size would do so inside a request. */
static bool is_permitted(cudnnStatus_t *status, const struct conv_problem *problem,
                         descriptor engine)
{
    cudnnBackendNumericalNote_t notes[4 * CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    cudnnBackendBehaviorNote_t habits[4 * CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    int64_t note_count = get(status, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                             CUDNN_TYPE_NUMERICAL_NOTE, COUNT_OF(notes), notes);
    int64_t habit_count = get(status, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                              CUDNN_TYPE_BEHAVIOR_NOTE, COUNT_OF(habits), habits);
    for (int64_t i = 0; i < note_count; i++)
        if (is_too_coarse(problem, notes[i]))
            return false;
    for (int64_t i = 0; i < habit_count; i++)
        if (habits[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)
            return false;
    return true;
}

/* The words of a `struct algorithm`. */
struct setting {
    int32_t engine, knob_count;
    struct {
        int32_t type, value;
    } knobs[MAX_KNOBS];
};

_Static_assert(sizeof(struct setting) == sizeof(struct algorithm), "one is copied to the other");

static struct algorithm name_of(cudnnStatus_t *status, descriptor configuration, descriptor engine)
{
    int64_t number = 0;
    get(status, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &number);
    descriptor knobs[CUDNN_KNOB_TYPE_COUNTS];
    int64_t count = get_links(status, configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                              CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, COUNT_OF(knobs), knobs);
    struct setting setting = {(int32_t)number, (int32_t)min_i64(count, MAX_KNOBS)};
    for (int i = 0; i < setting.knob_count; i++) {
        cudnnBackendKnobType_t type = 0;
        get(status, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &type);
        get(status, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &number);
        setting.knobs[i].type = type;
        setting.knobs[i].value = (int32_t)number;
    }
    destroy(knobs, COUNT_OF(knobs));
    struct algorithm algorithm;
    memcpy(&algorithm, &setting, sizeof algorithm);
    return algorithm;
}

/* Takes the configuration if it will do. */
static void consider(struct engines *engines, descriptor *configuration)
{
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    descriptor engine;
    get_links(&status, *configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR,
              1, &engine);
    if (is_permitted(&status, &engines->problem, engine)) {
        int index = engines->offer.count;
        engines->offer.algorithms[index] = name_of(&status, *configuration, engine);
        if (status == CUDNN_STATUS_SUCCESS) {
            engines->configurations[index] = *configuration;
            engines->offer.count++;
            *configuration = NULL;
        }
    }
    destroy(&engine, 1);
}

/* This takes a small part of the time of the heuristics, which matters inside a request. */
static void rebuild(struct engines *engines, descriptor graph, const struct algorithm *algorithm)
{
    struct setting setting;
    memcpy(&setting, algorithm, sizeof setting);
    cudnnStatus_t *status = &engines->status;
    descriptor engine = add_part(engines, CUDNN_BACKEND_ENGINE_DESCRIPTOR), knobs[MAX_KNOBS];
    set_link(status, engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph);
    set(status, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1,
        &(int64_t){setting.engine});
    finalize(status, engine);
    int count = (int)clamp_i64(setting.knob_count, 0, MAX_KNOBS);
    for (int i = 0; i < count; i++) {
        knobs[i] = add_part(engines, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
        set(status, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1,
            &(cudnnBackendKnobType_t){setting.knobs[i].type});
        set(status, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1,
            &(int64_t){setting.knobs[i].value});
        finalize(status, knobs[i]);
    }
    descriptor configuration = create(status, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    set_link(status, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, engine);
    if (count > 0)
        set(status, configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR,
            count, knobs);
    finalize(status, configuration);
    if (*status == CUDNN_STATUS_SUCCESS)
        consider(engines, &configuration);
    destroy(&configuration, 1);
}

static cudnnStatus_t consult(struct engines *engines, descriptor graph, cudnnBackendHeurMode_t mode,
                             int most_offered)
{
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    descriptor heuristic = create(&status, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    engines->parts[engines->part_count++] = heuristic;
    set_link(&status, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(&status, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    finalize(&status, heuristic);

    descriptor results[MAX_RESULTS];
    int64_t most = min_i64(MAX_RESULTS, get(&status, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                            CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL));
    int64_t count = get_links(&status, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                              CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, most, results);
    for (int64_t i = 0; i < count && engines->offer.count < most_offered; i++)
        consider(engines, &results[i]);
    destroy(results, most);
    return status;
}

static cudnnStatus_t make_plan(struct engines *engines, int index)
{
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    int64_t workspace_bytes = 0;
    descriptor plan = create(&status, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set_link(&status, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
             engines->configurations[index]);
    set(&status, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &engines->handle);
    finalize(&status, plan);
    get(&status, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
        &workspace_bytes);
    if ((size_t)workspace_bytes > conv_workspace_bytes(&engines->problem, engines->batch))
        status = CUDNN_STATUS_NOT_SUPPORTED;
    if (status == CUDNN_STATUS_SUCCESS)
        engines->plans[index] = plan;
    else
        destroy(&plan, 1);
    return status;
}

static bool plans_any(struct engines *engines)
{
    for (int i = 0; i < engines->offer.count; i++)
        if (make_plan(engines, i) == CUDNN_STATUS_SUCCESS)
            return true;
    return false;
}

static void free_engines(struct offer *offer)
{
    struct engines *engines = (struct engines *)offer;
    destroy(engines->plans, offer->count);
    destroy(engines->configurations, offer->count);
    destroy(engines->parts, engines->part_count);
    free(engines);
}

struct offer *conv_engines_ask(cudnnHandle_t handle, const struct conv_problem *problem,
                               int64_t batch, const struct algorithm *only, struct error *error)
{
    struct engines *engines = malloc(sizeof *engines);
    if (!engines) {
        error_no_memory(error);
        return NULL;
    }
    *engines = (struct engines){{.free = free_engines}, handle, *problem, batch};
    descriptor graph = add_graph(engines);
    if (only) {
        rebuild(engines, graph, only);
    } else if (engines->status == CUDNN_STATUS_SUCCESS) {
        /* The second list is of slow engines that take almost anything, so it is left room. */
        engines->status = consult(engines, graph, CUDNN_HEUR_MODE_A, MAX_OFFERED - 8);
        if (!plans_any(engines))
            consult(engines, graph, CUDNN_HEUR_MODE_FALLBACK, MAX_OFFERED);
    }
    if (engines->offer.count > 0 || cudnn_check(engines->status, "plan the convolution", error))
        return &engines->offer;
    free_engines(&engines->offer);
    return NULL;
}

/* ---- Running --------------------------------------------------------------------------------- */

cudnnStatus_t conv_engines_launch(struct offer *offer, int index,
                                  void *const operands[CONV_OPERANDS], void *workspace)
{
    struct engines *engines = (struct engines *)offer;
    int64_t uids[CONV_OPERANDS], count = 0;
    void *addresses[CONV_OPERANDS];
    for (int i = 0; i < CONV_OPERANDS; i++) {
        if ((i == CONV_BIAS && !engines->problem.has_bias) ||
            (i == CONV_RESIDUAL && !engines->problem.has_residual))
            continue;
        uids[count] = i + 1;
        addresses[count++] = operands[i];
    }
    cudnnStatus_t status = engines->plans[index] ? CUDNN_STATUS_SUCCESS : make_plan(engines, index);
    descriptor pack = create(&status, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&status, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count,
        addresses);
    set(&status, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, uids);
    set(&status, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finalize(&status, pack);
    if (status == CUDNN_STATUS_SUCCESS)
        status = cudnnBackendExecute(engines->handle, engines->plans[index], pack);
    destroy(&pack, 1);
    return status;
}
