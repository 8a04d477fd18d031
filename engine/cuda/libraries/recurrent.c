/* RNN, GRU and LSTM through cuDNN, where it means what ONNX does and all rows are of one length. */
#include "engine/cuda/libraries/cells.h"
#include "engine/cuda/libraries/libraries.h"
#include "engine/cuda/libraries/stack.h"
#include "engine/cuda/stream.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* cuDNN's number for each of ONNX's gates. Those of R follow those of W. */
static const struct {
    cudnnRNNMode_t mode;
    int gate_numbers[4];
} cells[] = {
    [CELL_RNN] = {CUDNN_RNN_TANH, {0}},
    [CELL_GRU] = {CUDNN_GRU, {1, 0, 2}},      /* z r h, from r z h */
    [CELL_LSTM] = {CUDNN_LSTM, {0, 3, 1, 2}}, /* i o f c, from i f c o */
};

struct layer {
    bool allows_tf32;
    char *weights; /* laid out as cuDNN likes */
    size_t weight_bytes;
};

static bool accepts(const struct node *node)
{
    struct recurrence rnn;
    if (!cells_can_run(node, &rnn))
        return false;
    struct value *const *inputs = node->inputs;
    return value_is_constant(inputs[RECURRENT_W]) && value_is_constant(inputs[RECURRENT_R]) &&
           (!inputs[RECURRENT_B] || value_is_constant(inputs[RECURRENT_B])) &&
           tensor_count(&inputs[RECURRENT_W]->tensor) <= LAUNCH_MAX_ELEMENTS &&
           !inputs[RECURRENT_LENGTHS] && !rnn.backwards[0] && isinf(rnn.clip) &&
           (rnn.cell != CELL_GRU || rnn.linear_before_reset) &&
           (rnn.cell != CELL_LSTM || (!inputs[RECURRENT_PEEPHOLES] && !rnn.input_forget));
}

/* Destroy `*described` if it is not NULL, whatever the status. */
static cudnnStatus_t describe_layer(const struct stream *stream, const struct recurrence *rnn,
                                    const struct layer *layer, cudnnRNNDescriptor_t *described)
{
    cudnnStatus_t status = cudnnCreateRNNDescriptor(described);
    int32_t hidden = (int32_t)rnn->hidden_size; /* as the projection's size, it means none */
    return status ? status
                  : cudnnSetRNNDescriptor_v8(
                        *described, CUDNN_RNN_ALGO_STANDARD, cells[rnn->cell].mode,
                        CUDNN_RNN_DOUBLE_BIAS,
                        rnn->directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
                        CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
                        layer->allows_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH,
                        (int32_t)rnn->input_size, hidden, hidden, 1, stream->no_dropout,
                        CUDNN_RNN_PADDED_IO_DISABLED);
}

/* ---- Weights --------------------------------------------------------------------------------- */

struct packing {
    const struct node *node;
    const struct recurrence *rnn;
    const struct layer *layer;
    struct stream *stream;
    cudnnRNNDescriptor_t described;
    cudnnTensorDescriptor_t matrix, bias; /* cuDNN fills them in, and nothing reads them */
};

/* `side` is 0 for W and 1 for R. `image` stands on the host for the weights on the device. */
static cudnnStatus_t place_gate(const struct packing *packing, int direction, int side, int gate,
                                char *image)
{
    const struct recurrence *rnn = packing->rnn;
    const struct layer *layer = packing->layer;
    void *matrix, *bias;
    cudnnStatus_t status = cudnnGetRNNWeightParams(
        packing->stream->cudnn, packing->described, direction, layer->weight_bytes, layer->weights,
        side * rnn->gates + cells[rnn->cell].gate_numbers[gate], packing->matrix, &matrix,
        packing->bias, &bias);
    if (status)
        return status;
    int64_t hidden = rnn->hidden_size, count = hidden * (side ? hidden : rnn->input_size);
    const float *matrices = packing->node->inputs[RECURRENT_W + side]->tensor.data;
    memcpy(image + ((char *)matrix - layer->weights),
           matrices + (direction * rnn->gates + gate) * count, count * sizeof(float));
    const struct value *biases = packing->node->inputs[RECURRENT_B];
    if (biases)
        memcpy(image + ((char *)bias - layer->weights),
               (float *)biases->tensor.data + ((direction * 2 + side) * rnn->gates + gate) * hidden,
               hidden * sizeof(float));
    return status;
}

static bool upload_weights(struct packing *packing, struct error *error)
{
    const struct layer *layer = packing->layer;
    int gates = packing->rnn->gates;
    char *image = calloc(1, layer->weight_bytes);
    if (!image)
        return error_no_memory(error);
    cudnnStatus_t status = cudnnCreateTensorDescriptor(&packing->matrix);
    if (!status)
        status = cudnnCreateTensorDescriptor(&packing->bias);
    for (int i = 0; !status && i < packing->rnn->directions * 2 * gates; i++)
        status = place_gate(packing, i / gates / 2, i / gates % 2, i % gates, image);
    bool ok =
        stream_check_cudnn(packing->stream, status, "place the weights (cudnnGetRNNWeightParams)",
                           error) &&
        cuda_streams.upload(packing->stream, layer->weights, image, layer->weight_bytes, error) &&
        cuda_streams.wait(packing->stream, error);
    if (packing->matrix)
        cudnnDestroyTensorDescriptor(packing->matrix);
    if (packing->bias)
        cudnnDestroyTensorDescriptor(packing->bias);
    free(image);
    return ok;
}

/*
 * Finds the size of the weights, and fills them if they have their memory. That takes two calls, as
 * the stream would leak if it were open when the model's arena ran out.
 */
static bool ask_cudnn(struct preparation *preparation, const struct recurrence *rnn,
                      struct layer *layer)
{
    struct error *error = preparation->error;
    struct packing packing = {preparation->node, rnn, layer,
                              cuda_streams.open(preparation->backend, error)};
    if (!packing.stream)
        return false;
    cudnnStatus_t status = describe_layer(packing.stream, rnn, layer, &packing.described);
    if (!status)
        status = cudnnGetRNNWeightSpaceSize(packing.stream->cudnn, packing.described,
                                            &layer->weight_bytes);
    bool ok = stream_check_cudnn(packing.stream, status, "describe the layer", error) &&
              (!layer->weights || upload_weights(&packing, error));
    if (packing.described)
        cudnnDestroyRNNDescriptor(packing.described);
    cuda_streams.close(packing.stream);
    return ok;
}

static bool prepare(struct preparation *preparation)
{
    const struct node *node = preparation->node;
    struct recurrence rnn;
    cells_can_run(node, &rnn);
    struct layer *layer = arena_new(preparation->arena, struct layer, 1);
    layer->allows_tf32 = preparation->precision == PRECISION_TF32;
    preparation->state = layer;
    preparation->packed_inputs |= INPUT(RECURRENT_W) | INPUT(RECURRENT_R) | INPUT(RECURRENT_B);
    const char *layout =
        arena_printf(preparation->arena, "cudnn %s %p %p", node->op->name,
                     (void *)node->inputs[RECURRENT_R], (void *)node->inputs[RECURRENT_B]);
    bool is_new;
    return ask_cudnn(preparation, &rnn, layer) &&
           (layer->weights =
                preparation_pack(preparation, RECURRENT_W, layout, layer->weight_bytes, &is_new)) &&
           (!is_new || ask_cudnn(preparation, &rnn, layer));
}

/* ---- Running --------------------------------------------------------------------------------- */

struct geometry {
    struct recurrence rnn;
    bool is_y_in_scratch; /* cuDNN always writes it, and puts the directions inside the batch */
};

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct geometry *geometry = arena_new(plan->arena, struct geometry, 1);
    struct recurrence *rnn = &geometry->rnn;
    recurrence_of(call, rnn);
    geometry->is_y_in_scratch = !call->node->outputs[0] || (rnn->directions > 1 && rnn->batch > 1);
    if (geometry->is_y_in_scratch)
        scratch_reserve(
            plan, DTYPE_F32,
            &(struct shape){4, {rnn->steps, rnn->batch, rnn->directions, rnn->hidden_size}});
    plan->params = geometry;
}

struct descriptors {
    cudnnRNNDescriptor_t layer;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t state;
};

/* With equal lengths, the packed layout is the plain one. */
static cudnnStatus_t describe_sequences(const struct recurrence *rnn, int64_t size,
                                        const int *lengths, cudnnRNNDataDescriptor_t *described)
{
    cudnnStatus_t status = cudnnCreateRNNDataDescriptor(described);
    return status
               ? status
               : cudnnSetRNNDataDescriptor(*described, CUDNN_DATA_FLOAT,
                                           CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, (int)rnn->steps,
                                           (int)rnn->batch, (int)size, lengths, NULL);
}

static cudnnStatus_t describe_all(const struct call *call, const struct recurrence *rnn,
                                  const int *lengths, struct descriptors *of)
{
    int batch = (int)rnn->batch, hidden = (int)rnn->hidden_size;
    cudnnStatus_t status = describe_layer(call->stream, rnn, call->state, &of->layer);
    if (!status)
        status = describe_sequences(rnn, rnn->input_size, lengths, &of->x);
    if (!status)
        status = describe_sequences(rnn, rnn->directions * hidden, lengths, &of->y);
    if (!status)
        status = cudnnCreateTensorDescriptor(&of->state);
    return status ? status
                  : cudnnSetTensorNdDescriptor(of->state, CUDNN_DATA_FLOAT, 3,
                                               (int[]){rnn->directions, batch, hidden},
                                               (int[]){batch * hidden, hidden, 1});
}

static void destroy_all(const struct descriptors *of)
{
    if (of->state)
        cudnnDestroyTensorDescriptor(of->state);
    if (of->y)
        cudnnDestroyRNNDataDescriptor(of->y);
    if (of->x)
        cudnnDestroyRNNDataDescriptor(of->x);
    if (of->layer)
        cudnnDestroyRNNDescriptor(of->layer);
}

static bool forward(const struct call *call, const struct recurrence *rnn,
                    const struct descriptors *of, void *y)
{
    const struct layer *layer = call->state;
    struct stream *stream = call->stream;
    size_t work_bytes, reserve_bytes;
    cudnnStatus_t status = cudnnGetRNNTempSpaceSizes(
        stream->cudnn, of->layer, CUDNN_FWD_MODE_INFERENCE, of->x, &work_bytes, &reserve_bytes);
    void *work;
    if (!stream_check_cudnn(stream, status, "plan the layer (cudnnGetRNNTempSpaceSizes)",
                            call->error) ||
        !(work = stream_spare(stream, work_bytes, call->error)))
        return false;
    bool has_c = rnn->cell == CELL_LSTM;
    status =
        cudnnRNNForward(stream->cudnn, of->layer, CUDNN_FWD_MODE_INFERENCE, NULL, of->x,
                        call->in[RECURRENT_X]->data, of->y, y, of->state,
                        data_or_null(call->in[RECURRENT_INITIAL_H]), data_or_null(call->out[1]),
                        of->state, has_c ? data_or_null(call->in[RECURRENT_INITIAL_C]) : NULL,
                        has_c ? data_or_null(call->out[2]) : NULL, layer->weight_bytes,
                        layer->weights, work_bytes, work, 0, NULL);
    return stream_check_cudnn(stream, status, "run the layer (cudnnRNNForward)", call->error);
}

static bool run_no_steps(const struct call *call, const struct recurrence *rnn)
{
    for (int i = 0; 1 + i < call->node->output_count; i++) {
        const struct tensor *last = call->out[1 + i];
        const struct tensor *first =
            recurrence_starts(rnn, 0) ? call->in[RECURRENT_INITIAL_H + i] : NULL;
        if (last && !cells_copy_state(call, rnn, last->data, data_or_null(first)))
            return false;
    }
    return true;
}

static bool separate_directions(const struct call *call, const struct recurrence *rnn)
{
    int64_t hidden = rnn->hidden_size, line = rnn->directions * hidden;
    struct stack from = {
        DTYPE_F32, call->out[0]->shape, call->device_scratch, {rnn->batch * line, hidden, line, 1}};
    struct stack to = stack_dense(&from, call->out[0]->data, false);
    return stack_copy(call, &to, &from);
}

static bool run(const struct call *call)
{
    const struct geometry *geometry = call->params;
    const struct recurrence *rnn = &geometry->rnn;
    if (rnn->steps == 0)
        return run_no_steps(call, rnn);
    int *lengths = call_scratch(call, rnn->batch, sizeof *lengths);
    if (!lengths || !call_is_indexable(call))
        return false;
    for (int64_t row = 0; row < rnn->batch; row++)
        lengths[row] = (int)rnn->steps;

    struct descriptors of = {0};
    bool ok = stream_check_cudnn(call->stream, describe_all(call, rnn, lengths, &of),
                                 "describe the layer", call->error) &&
              forward(call, rnn, &of,
                      geometry->is_y_in_scratch ? call->device_scratch : call->out[0]->data);
    destroy_all(&of);
    return ok && (!geometry->is_y_in_scratch || !call->out[0] || separate_directions(call, rnn));
}

/* cuDNN copies the lengths from the host at each call. */
const struct kernel cudnn_recurrent = {"cudnn-recurrent",      accepts, prepare, plan, run,
                                       .is_unrecordable = true};
