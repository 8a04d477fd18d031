/* Channels-last Conv by constant weights, with its bias, residual and activation. */
#include "engine/cuda/libraries/conv_engines.h"
#include "engine/cuda/libraries/libraries.h"
#include "engine/cuda/libraries/multiply.h"
#include "engine/cuda/stream.h"
#include "engine/ops/common/walk.h"

#include <stdlib.h>

struct conv {
    const void *weights;
    bool allows_tf32;
};

enum form {
    FORM_FUSED,   /* cuDNN does it all */
    FORM_BARE,    /* cuDNN convolves, and a kernel of ours does the rest */
    FORM_PRODUCT, /* each pixel reads only itself, so the image is a matrix */
    FORMS
};

/* The key of its job. */
struct geometry {
    struct conv_problem problem; /* as for FORM_BARE */
    int64_t has_bias, has_residual, activation_kind;
    int64_t form_count, forms[FORMS];
};

static bool accepts(const struct node *node)
{
    if (!node_is_float(node, "Conv") || !attr_int(node, "channels_last"))
        return false;
    const struct value *w = node->inputs[INPUT_W];
    return value_is_constant(w) && value_rank(w) >= 3 && value_rank(w) <= 2 + CONV_MAX_AXES &&
           tensor_count(&w->tensor) > 0 && tensor_count(&w->tensor) <= LAUNCH_MAX_ELEMENTS;
}

/* From [filter][channel][tap] to [filter][tap][channel]. */
static void pack(const struct tensor *w, char *packed)
{
    int64_t channels = w->shape.dims[1], taps = shape_span(&w->shape, 2, w->shape.rank);
    size_t item_bytes = dtype_size(w->dtype);
    for (int64_t line = 0; line < w->shape.dims[0] * taps; line++)
        copy_strided(packed + line * channels * item_bytes,
                     element_at(w, line / taps * channels * taps + line % taps), taps, channels,
                     item_bytes);
}

static bool prepare(struct preparation *preparation)
{
    const struct tensor *w = &preparation->node->inputs[INPUT_W]->tensor;
    char *packed = malloc(tensor_bytes(w));
    if (!packed)
        return error_no_memory(preparation->error);
    pack(w, packed);
    const void *weights =
        preparation_upload(preparation, INPUT_W, "cudnn", packed, tensor_bytes(w));
    free(packed);
    struct conv *conv = arena_new(preparation->arena, struct conv, 1);
    *conv = (struct conv){weights, preparation->precision == PRECISION_TF32};
    preparation->state = conv;
    preparation->packed_inputs |= INPUT(INPUT_W);
    return weights;
}

/* ---- Planning -------------------------------------------------------------------------------- */

static bool is_product(const struct conv_problem *problem)
{
    for (int i = 0; i < problem->rank; i++) {
        const struct window_axis *axis = &problem->axes[i];
        if (axis->kernel != 1 || axis->input != axis->output || axis->pad_before != 0 ||
            (axis->stride != 1 && axis->input != 1))
            return false;
    }
    return problem->groups == 1;
}

static void list_forms(const struct call *call, struct geometry *geometry)
{
    const struct conv_problem *problem = &geometry->problem;
    const struct activation *activation = &call->node->activation;
    /* Without tensor cores, cuDNN's better engines move both images to channels-first and back. */
    bool is_product_best = problem->dtype == DTYPE_F32 && !problem->allows_tf32;
    if (is_product(problem) && is_product_best)
        geometry->forms[geometry->form_count++] = FORM_PRODUCT;
    if (geometry->has_bias &&
        (activation->kind == ACTIVATION_NONE || activation_is_relu(activation)))
        geometry->forms[geometry->form_count++] = FORM_FUSED;
    geometry->forms[geometry->form_count++] = FORM_BARE;
    if (is_product(problem) && !is_product_best)
        geometry->forms[geometry->form_count++] = FORM_PRODUCT;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    const struct conv *conv = call->state;
    struct window window;
    window_of_conv(call, &window);
    struct geometry *geometry = arena_new(plan->arena, struct geometry, 1);
    *geometry = (struct geometry){conv_problem_of(&window, call->in[0]->dtype, conv->allows_tf32),
                                  call->in[INPUT_BIAS] != NULL, call->in[INPUT_RESIDUAL] != NULL,
                                  call->node->activation.kind};
    list_forms(call, geometry);
    size_t workspace_bytes = conv_workspace_bytes(&geometry->problem, window.batch);
    plan->device_scratch_bytes = workspace_bytes > STREAM_WORKSPACE_BYTES ? workspace_bytes : 0;
    plan->params = geometry;
}

/* ---- Running --------------------------------------------------------------------------------- */

static struct offer *ask(const struct job *job, int form, const struct algorithm *only)
{
    const struct call *call = job->call;
    const struct geometry *geometry = call->params;
    struct conv_problem problem = geometry->problem;
    if (geometry->forms[form] == FORM_FUSED) {
        problem.has_bias = true;
        problem.has_residual = geometry->has_residual;
        problem.has_relu = geometry->activation_kind != ACTIVATION_NONE;
    }
    if (geometry->forms[form] != FORM_PRODUCT)
        return conv_engines_ask(call->stream->cudnn, &problem, job->size, only, call->error);
    /* The product is a job of its own, which chooses for itself. */
    struct offer *offer = offer_create(sizeof *offer, call->error);
    if (offer)
        offer->count = 1;
    return offer;
}

/* With an empty image there are no pixels to sum, and the result is only the epilogue's. */
static bool run_as_product(const struct call *call)
{
    const struct conv *conv = call->state;
    const struct tensor *x = call->in[0], *y = call->out[0];
    int64_t depth = tensor_count(x) ? x->shape.dims[x->shape.rank - 1] : 0;
    int64_t columns = y->shape.dims[y->shape.rank - 1];
    struct multiplication work = {y->dtype,
                                  y->dtype,
                                  conv->allows_tf32,
                                  1,
                                  tensor_count(y) / columns,
                                  depth,
                                  columns,
                                  {x->data, depth, 1},
                                  {(void *)conv->weights, 1, depth},
                                  {y->data, columns, 1},
                                  data_or_null(call->in[INPUT_BIAS]),
                                  data_or_null(call->in[INPUT_RESIDUAL]),
                                  call->node->activation};
    return multiply(call, &work);
}

static bool launch(const struct job *job, int form, struct offer *offer, int index)
{
    const struct call *call = job->call;
    const struct conv *conv = call->state;
    const struct geometry *geometry = call->params;
    if (geometry->forms[form] == FORM_PRODUCT)
        return run_as_product(call);

    const struct tensor *y = call->out[0];
    void *operands[CONV_OPERANDS] = {call->in[0]->data, (void *)conv->weights, (void *)job->bias,
                                     data_or_null(call->in[INPUT_RESIDUAL]), y->data};
    bool is_large = conv_workspace_bytes(&geometry->problem, job->size) > STREAM_WORKSPACE_BYTES;
    cudnnStatus_t status = conv_engines_launch(
        offer, index, operands, is_large ? call->device_scratch : call->stream->workspace);
    if (!stream_check_cudnn(call->stream, status, "convolve (cudnnBackendExecute)", call->error))
        return false;
    int64_t channels = geometry->problem.out_channels;
    struct epilogue epilogue = {y->dtype, tensor_count(y) / channels, channels,
                                y->data,  operands[CONV_BIAS],        operands[CONV_RESIDUAL],
                                y->data,  call->node->activation};
    return geometry->forms[form] == FORM_FUSED || finish_in_place(call, &epilogue);
}

static bool audit(const struct job *job, int form, int32_t *differs)
{
    (void)form;
    const struct call *call = job->call;
    const struct conv *conv = call->state;
    const struct conv_problem *problem = &((const struct geometry *)call->params)->problem;
    struct conv_audit audited = {{differs, problem->dtype, problem->dtype, problem->allows_tf32, 0,
                                  job->bias, data_or_null(call->in[INPUT_RESIDUAL]),
                                  call->out[0]->data, call->node->activation},
                                 job->size,
                                 problem->in_channels,
                                 problem->out_channels,
                                 problem->groups,
                                 .x = call->in[0]->data,
                                 conv->weights};
    for (int i = 0; i < CONV_MAX_AXES; i++) {
        struct window_axis axis =
            i < problem->rank ? problem->axes[i] : (struct window_axis){1, 1, 1, 1, 1};
        audited.axes[i] = (struct slide_axis){axis.input,  axis.output,   axis.kernel,
                                              axis.stride, axis.dilation, axis.pad_before};
    }
    return cuda_launched(call, launch_conv_audit(cuda_stream(call), &audited));
}

static bool run(const struct call *call)
{
    const struct geometry *geometry = call->params;
    if (!call_is_indexable(call))
        return false;
    if (tensor_count(call->in[0]) == 0)
        return run_as_product(call);
    struct job job = {call,
                      geometry,
                      sizeof *geometry,
                      call->in[0]->shape.dims[0],
                      (int)geometry->form_count,
                      .bias = data_or_null(call->in[INPUT_BIAS]),
                      .bias_bytes =
                          geometry->problem.out_channels * dtype_size(call->out[0]->dtype),
                      ask,
                      launch,
                      audit};
    for (int form = 0; form < job.form_count; form++)
        if (geometry->forms[form] == FORM_FUSED && geometry->activation_kind != ACTIVATION_NONE)
            job.activating_forms = 1U << form;
    return job_run(&job);
}

const struct kernel cudnn_conv = {"cudnn-conv", accepts, prepare, plan, run};
