/*
 * RNN, GRU and LSTM in the forms that cuDNN lacks: one product for all the inputs, then for each
 * step a product and a kernel of ours, with both directions at once.
 */
#include "engine/cuda/libraries/cells.h"
#include "engine/cuda/kernels/cell.h"
#include "engine/cuda/libraries/libraries.h"
#include "engine/cuda/libraries/multiply.h"

enum { STATE_H, STATE_C, STATE_RESET, STATES };

struct geometry {
    struct recurrence rnn;
    size_t from_input_offset, from_state_offset, state_offsets[STATES];
};

bool cells_can_run(const struct node *node, struct recurrence *rnn)
{
    if (!(node_is(node, "RNN") || node_is(node, "GRU") || node_is(node, "LSTM")) ||
        node->inputs[RECURRENT_X]->tensor.dtype != DTYPE_F32)
        return false;
    const struct shape *w = &node->inputs[RECURRENT_W]->tensor.shape;
    if (w->rank != 3 || !shape_is_constant(w) || shape_count(w) == 0)
        return false;
    const struct tensor *inputs[RECURRENT_PEEPHOLES + 1] = {0};
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? &node->inputs[i]->tensor : NULL;
    return recurrence_of(&(struct call){node, inputs, .error = &(struct error){0}}, rnn) &&
           dim_is_constant(rnn->hidden_size) && !rnn->is_masked && !rnn->rounds_state &&
           rnn->default_functions;
}

static bool accepts(const struct node *node)
{
    return cells_can_run(node, &(struct recurrence){0});
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct geometry *geometry = arena_new(plan->arena, struct geometry, 1);
    struct recurrence *rnn = &geometry->rnn;
    recurrence_of(call, rnn);
    struct shape states = {3, {rnn->directions, rnn->batch, rnn->hidden_size}}, sums = states;
    for (int i = 0; i < STATES; i++)
        geometry->state_offsets[i] = scratch_reserve(plan, DTYPE_F32, &states);
    sums.dims[sums.rank++] = rnn->gates;
    geometry->from_state_offset = scratch_reserve(plan, DTYPE_F32, &sums);
    sums.dims[sums.rank++] = rnn->steps;
    geometry->from_input_offset = scratch_reserve(plan, DTYPE_F32, &sums);
    plan->params = geometry;
}

bool cells_copy_state(const struct call *call, const struct recurrence *rnn, void *to,
                      const void *from)
{
    struct strided_copy copy = {
        {1, {rnn->directions * rnn->batch * rnn->hidden_size}}, sizeof(float), from, {1}, to, {1}};
    return cuda_launched(call, launch_copy(cuda_stream(call), &copy));
}

static bool multiply_inputs(const struct call *call, const struct recurrence *rnn, void *sums)
{
    int64_t depth = rnn->input_size, columns = rnn->directions * rnn->gates * rnn->hidden_size;
    struct multiplication work = {DTYPE_F32,
                                  DTYPE_F32,
                                  call_allows_tf32(call),
                                  1,
                                  rnn->steps * rnn->batch,
                                  depth,
                                  columns,
                                  {call->in[RECURRENT_X]->data, depth, 1},
                                  {call->in[RECURRENT_W]->data, 1, depth},
                                  {sums, columns, 1}};
    return multiply(call, &work);
}

/* Multiplies a state by some of the gates of R, and then launches the cells. */
static bool advance(const struct call *call, struct cell_step *step, enum cell_kind kind,
                    float *state, int64_t first_gate, int64_t gates)
{
    int64_t hidden = step->hidden, width = step->width, first = first_gate * hidden;
    struct multiplication work = {
        DTYPE_F32,
        DTYPE_F32,
        call_allows_tf32(call),
        step->directions,
        step->batch,
        hidden,
        gates * hidden,
        {state, hidden, 1, step->batch * hidden},
        {(float *)call->in[RECURRENT_R]->data + first * hidden, 1, hidden, width * hidden},
        {(float *)step->from_state + first, width, 1, step->batch * width},
    };
    step->kind = kind;
    return multiply(call, &work) && cuda_launched(call, launch_cell(cuda_stream(call), step));
}

static bool take_step(const struct call *call, const struct recurrence *rnn, struct cell_step *step)
{
    if (rnn->cell == CELL_GRU && !rnn->linear_before_reset)
        return advance(call, step, CELL_KIND_GRU_RESET, step->h, 0, 2) &&
               advance(call, step, CELL_KIND_GRU_UPDATE, step->reset, 2, 1);
    static const enum cell_kind kinds[] = {[CELL_RNN] = CELL_KIND_RNN,
                                           [CELL_GRU] = CELL_KIND_GRU_LINEAR,
                                           [CELL_LSTM] = CELL_KIND_LSTM};
    return advance(call, step, kinds[rnn->cell], step->h, 0, rnn->gates);
}

static bool run(const struct call *call)
{
    const struct geometry *geometry = call->params;
    const struct recurrence *rnn = &geometry->rnn;
    float *states[STATES], *from_input = scratch_at(call, geometry->from_input_offset);
    for (int i = 0; i < STATES; i++)
        states[i] = scratch_at(call, geometry->state_offsets[i]);
    struct cell_step step = {
        .steps = (int32_t)rnn->steps,
        .directions = rnn->directions,
        .batch = (int32_t)rnn->batch,
        .hidden = (int32_t)rnn->hidden_size,
        .width = (int32_t)(rnn->gates * rnn->hidden_size),
        .backwards = {rnn->backwards[0], rnn->backwards[1]},
        .input_forget = rnn->input_forget,
        .clip = (float)rnn->clip,
        .from_input = from_input,
        .from_state = scratch_at(call, geometry->from_state_offset),
        .bias = data_or_null(call->in[RECURRENT_B]),
        .peepholes = rnn->cell == CELL_LSTM ? data_or_null(call->in[RECURRENT_PEEPHOLES]) : NULL,
        .lengths = data_or_null(call->in[RECURRENT_LENGTHS]),
        .h = states[STATE_H],
        .c = states[STATE_C],
        .reset = states[STATE_RESET],
        .y = data_or_null(call->out[0]),
        .fault = cuda_fault(call),
        .node = call->node,
    };
    int state_count = rnn->cell == CELL_LSTM ? 2 : 1;
    bool ok = call_is_indexable(call) && multiply_inputs(call, rnn, from_input);
    for (int i = 0; ok && i < state_count; i++)
        ok =
            cells_copy_state(call, rnn, states[i], data_or_null(call->in[RECURRENT_INITIAL_H + i]));
    /* With no steps, one may still be needed to check the lengths and to clear the states. */
    int64_t steps = recurrence_starts(rnn, rnn->steps) ? rnn->steps : 1;
    for (; ok && step.step < steps; step.step++)
        ok = call_goes_on(call) && take_step(call, rnn, &step);
    for (int i = 0; ok && i < state_count; i++)
        ok = !call->out[1 + i] || cells_copy_state(call, rnn, call->out[1 + i]->data, states[i]);
    return ok;
}

const struct kernel cublas_recurrent = {"cublas-recurrent", accepts, prepare_precision, plan, run};
