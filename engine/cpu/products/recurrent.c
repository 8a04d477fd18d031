/*
 * RNN, GRU and LSTM. One product gives the inputs' share of every step. The hidden units are cut
 * into slices, each with all its gates, so a core can multiply and finish a slice by itself.
 */
#include "engine/ops/network/recurrent.h"
#include "engine/base/blob.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/products/paired.h"

#include <string.h>

/* Some gates of W or R with their bias, as a matrix for each direction and `slices` slices. */
struct gate_weights {
    int first_gate, gates;
    int64_t slices, floats;
    bool is_paired;
    struct panels panels;
    const float *matrices, *biases;
};

struct layer {
    struct recurrence rnn; /* without the steps and the batch */
    int64_t slices, slice_columns;
    struct cell_form forms[2]; /* by direction */
    struct gate_weights input;

    /* A step is one or two stages, each a product and then the cell. */
    int stage_count;
    enum cell_stage stages[2];
    struct gate_weights hidden[2];
};

static bool describe(const struct node *node, struct recurrence *rnn)
{
    const struct tensor *in[RECURRENT_PEEPHOLES + 1] = {0};
    for (int i = 0; i < node->input_count; i++)
        in[i] = node->inputs[i] && value_rank(node->inputs[i]) != RANK_UNKNOWN
                    ? &node->inputs[i]->tensor
                    : NULL;
    return in[RECURRENT_X] &&
           recurrence_of(&(struct call){node, in, .error = &(struct error){0}}, rnn);
}

/* False if a function has no vector code. */
static bool find_forms(const struct recurrence *rnn, struct cell_form forms[2])
{
    for (int way = 0; way < rnn->directions; way++) {
        forms[way] =
            (struct cell_form){.clip = (float)rnn->clip, rnn->input_forget, rnn->hidden_size};
        for (int i = 0; i <= (int)rnn->cell; i++) {
            const struct gate_function *function = &rnn->functions[way][i];
            if (function->kind == ACTIVATION_NONE)
                return false;
            forms[way].functions[i] =
                (struct activation){function->kind, (float)function->alpha, (float)function->beta};
        }
    }
    return true;
}

static bool accepts(const struct node *node)
{
    if (!node_is_f32(node, "LSTM") && !node_is_f32(node, "GRU") && !node_is_f32(node, "RNN"))
        return false;
    struct value *const *in = node->inputs;
    struct recurrence rnn;
    return value_is_constant(in[RECURRENT_W]) && value_is_constant(in[RECURRENT_R]) &&
           (!in[RECURRENT_B] || value_is_constant(in[RECURRENT_B])) && describe(node, &rnn) &&
           rnn.input_size > 0 && rnn.hidden_size > 0 && find_forms(&rnn, (struct cell_form[2]){0});
}

/* From one direction's [gate][hidden unit][depth] to one slice's [gate][CELL_UNITS][depth]. */
static void take_slice(const struct recurrence *rnn, int gates, const float *from, int64_t slice,
                       int64_t depth, float *to)
{
    int64_t first = slice * CELL_UNITS, units = min_i64(CELL_UNITS, rnn->hidden_size - first);
    memset(to, 0, gates * CELL_UNITS * depth * sizeof(float));
    for (int gate = 0; gate < gates; gate++)
        memcpy(to + gate * CELL_UNITS * depth, from + (gate * rnn->hidden_size + first) * depth,
               units * depth * sizeof(float));
}

static bool pack(struct preparation *preparation, const struct layer *layer, int input,
                 struct gate_weights *weights)
{
    const struct recurrence *rnn = &layer->rnn;
    const struct tensor *w = &preparation->node->inputs[input]->tensor;
    const struct value *b = preparation->node->inputs[RECURRENT_B];
    int64_t depth = w->shape.dims[2], columns = weights->gates * CELL_UNITS,
            count = rnn->directions * layer->slices, joined = weights->slices;
    struct panels *panels = &weights->panels;
    *panels = (weights->is_paired ? paired_panels_of : panels_of)(routines_of(preparation->backend),
                                                                  depth, joined * columns);
    weights->floats = weights->is_paired ? round_up(paired_floats(panels), 16) : panels->floats;
    float *biases = arena_new(preparation->arena, float, count *columns);
    bool is_new, ok = true;
    float *packed = pack_floats(preparation, input,
                                weights->is_paired ? "paired gates"
                                : joined > 1       ? "joined gates"
                                                   : "gates",
                                (rnn->gates * 4 + weights->first_gate) * 8 + weights->gates,
                                count / joined * weights->floats, &is_new);
    if (!packed)
        return false;
    float *matrix = blob_alloc(joined * columns * depth * sizeof(float));
    if (!matrix)
        return error_no_memory(preparation->error);
    for (int64_t i = 0; ok && i < count; i++) {
        int64_t first_row = i / layer->slices * w->shape.dims[1],
                skipped = weights->first_gate * rnn->hidden_size;
        if (b)
            take_slice(rnn, weights->gates,
                       (float *)b->tensor.data + 2 * first_row + skipped +
                           (input == RECURRENT_R ? w->shape.dims[1] : 0),
                       i % layer->slices, 1, biases + i * columns);
        if (is_new)
            take_slice(rnn, weights->gates, (float *)w->data + (first_row + skipped) * depth,
                       i % layer->slices, depth, matrix + i % joined * columns * depth);
        if (is_new && (i + 1) % joined == 0) {
            float *to = packed + i / joined * weights->floats;
            panels_pack(panels, matrix, depth, true, to);
            ok = !weights->is_paired || paired_balance(panels, to, preparation->error);
        }
    }
    blob_release(matrix);
    weights->matrices = packed;
    weights->biases = biases;
    return ok;
}

static void list_stages(struct layer *layer)
{
    static const enum cell_stage whole[] = {
        [CELL_RNN] = CELL_STAGE_RNN, [CELL_GRU] = CELL_STAGE_GRU, [CELL_LSTM] = CELL_STAGE_LSTM};
    const struct recurrence *rnn = &layer->rnn;
    bool is_split = rnn->cell == CELL_GRU && !rnn->linear_before_reset;
    layer->stage_count = 1 + is_split;
    layer->stages[0] = is_split ? CELL_STAGE_GRU_RESET : whole[rnn->cell];
    layer->stages[1] = CELL_STAGE_GRU_UPDATE;
    layer->hidden[0] = (struct gate_weights){0, rnn->gates - is_split, 1};
    layer->hidden[1] = (struct gate_weights){2, 1, 1};
}

static bool prepare(struct preparation *preparation)
{
    struct layer *layer = arena_new(preparation->arena, struct layer, 1);
    describe(preparation->node, &layer->rnn);
    find_forms(&layer->rnn, layer->forms);
    list_stages(layer);
    layer->slices = div_up(layer->rnn.hidden_size, CELL_UNITS);
    layer->slice_columns = layer->rnn.gates * CELL_UNITS;
    layer->input = (struct gate_weights){0, layer->rnn.gates, layer->slices,
                                         .is_paired = paired_applies(preparation)};
    preparation->state = layer;
    for (int i = 0; i < layer->stage_count; i++)
        if (!pack(preparation, layer, RECURRENT_R, &layer->hidden[i]))
            return false;
    return pack(preparation, layer, RECURRENT_W, &layer->input) && gemm_prepare(preparation);
}

/* ---- Running --------------------------------------------------------------------------------- */

enum { MOST_PREFETCHED_ROWS = 32 };

/* One direction. */
struct pass {
    const struct layer *layer;
    struct recurrence rnn;
    const struct call *call;
    const int64_t *lengths;
    const float *peepholes;
    int direction, stage;
    int64_t step, parts;
    float *input_sums;  /* [time][row][slice][gate][unit] */
    float *hidden_sums; /* [slice][row][gate][unit] */
    float *last_hidden, *hidden, *y;
    float *memory; /* an LSTM's cell state, or what the first stage of a GRU leaves */
};

static struct gemm product_with(const struct gate_weights *weights, int64_t matrix, const float *a,
                                int64_t rows, float *c, int64_t c_stride)
{
    const struct panels *panels = &weights->panels;
    return (struct gemm){gemm_matrix(a, rows, panels->depth),
                         *panels,
                         weights->matrices + matrix * weights->floats,
                         c,
                         c_stride,
                         {weights->biases + matrix * panels->columns}};
}

static int64_t time_of(const struct pass *pass, int64_t row)
{
    return pass->rnn.backwards[pass->direction] ? pass->lengths[row] - 1 - pass->step : pass->step;
}

static const float *input_sums_of(const struct pass *pass, int64_t row, int64_t slice)
{
    int64_t place = (time_of(pass, row) * pass->rnn.batch + row) * pass->layer->slices + slice;
    return pass->input_sums + place * pass->layer->slice_columns;
}

static void finish_row(const struct pass *pass, int64_t slice, int64_t row, const float *sums)
{
    const struct layer *layer = pass->layer;
    const struct recurrence *rnn = &pass->rnn;
    int64_t first = slice * CELL_UNITS, units = min_i64(CELL_UNITS, rnn->hidden_size - first);
    int64_t at = row * rnn->hidden_size + first;
    if (pass->step >= pass->lengths[row]) {
        memcpy(pass->hidden + at, pass->last_hidden + at, units * sizeof(float));
        return;
    }
    bool is_last = pass->stage + 1 == layer->stage_count;
    if (recurrence_skips(pass->call, rnn, time_of(pass, row), row))
        memcpy(pass->hidden + at, pass->last_hidden + at, units * sizeof(float));
    else
        layer->input.panels.routines->cell(&(struct cell_step){
            layer->stages[pass->stage], &layer->forms[pass->direction], units,
            input_sums_of(pass, row, slice), sums, pass->last_hidden + at,
            (is_last ? pass->hidden : pass->memory) + at, pass->memory + at,
            pass->peepholes ? pass->peepholes + 3 * pass->direction * rnn->hidden_size + first
                            : NULL});
    int64_t state = time_of(pass, row) * rnn->directions + pass->direction;
    if (pass->y && is_last)
        memcpy(pass->y + state * rnn->batch * rnn->hidden_size + at, pass->hidden + at,
               units * sizeof(float));
}

static void step_slice(const struct pass *pass, int64_t slice)
{
    const struct layer *layer = pass->layer;
    const struct gate_weights *weights = &layer->hidden[pass->stage];
    int64_t columns = layer->slice_columns;
    float *sums = pass->hidden_sums + slice * pass->rnn.batch * columns;
    /* The weights have pushed these out of the cache since they were made. */
    for (int64_t row = 0; row < min_i64(pass->rnn.batch, MOST_PREFETCHED_ROWS); row++)
        for (int64_t at = 0; pass->step < pass->lengths[row] && at < columns; at += 16)
            __builtin_prefetch(input_sums_of(pass, row, slice) + at, 0, 2);
    struct gemm gemm = product_with(weights, pass->direction * layer->slices + slice,
                                    pass->stage ? pass->memory : pass->last_hidden, pass->rnn.batch,
                                    sums + weights->first_gate * CELL_UNITS, columns);
    gemm.is_reversed = pass->step % 2 && pass->rnn.batch < LEAST_PREFETCHING_ROWS;
    gemm_run_here(&gemm);
    for (int64_t row = 0; row < pass->rnn.batch; row++)
        finish_row(pass, slice, row, sums + row * columns);
}

/* Every other step goes backwards through the slices, to start on the weights still in cache. */
static void step_parts(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct pass *pass = context;
    int64_t first = part_start(pass->layer->slices, pass->parts, begin),
            last = part_start(pass->layer->slices, pass->parts, end) - 1;
    for (int64_t i = 0; i <= last - first; i++)
        step_slice(pass, pass->step % 2 ? last - i : first + i);
}

static void load_state(const struct call *call, const struct pass *pass, int input, float *state)
{
    int64_t size = pass->rnn.hidden_size, count = pass->rnn.batch * size;
    const float *initial = input < call->node->input_count ? input_floats(call, input) : NULL;
    memset(state, 0, count * sizeof(float));
    for (int64_t row = 0; initial && row < pass->rnn.batch; row++)
        if (recurrence_starts(&pass->rnn, pass->lengths[row]))
            memcpy(state + row * size, initial + pass->direction * count + row * size,
                   size * sizeof(float));
}

static void save_state(const struct call *call, const struct pass *pass, int output,
                       const float *state)
{
    int64_t count = pass->rnn.batch * pass->rnn.hidden_size;
    if (output < call->node->output_count && call->out[output])
        memcpy((float *)call->out[output]->data + pass->direction * count, state,
               count * sizeof(float));
}

static void round_states(const struct pass *pass)
{
    int64_t size = pass->rnn.hidden_size;
    for (int64_t row = 0; row < pass->rnn.batch; row++)
        if (pass->step < pass->lengths[row])
            recurrence_round_state(
                &(struct tensor){DTYPE_F32, {1, {size}}, pass->last_hidden + row * size});
}

static bool run_direction(const struct call *call, struct pass *pass)
{
    const struct layer *layer = pass->layer;
    int64_t rows = pass->rnn.steps * pass->rnn.batch;
    struct gemm gemm = product_with(&layer->input, pass->direction, call->in[RECURRENT_X]->data,
                                    rows, pass->input_sums, layer->slices * layer->slice_columns);
    if (rows > 0 && !layer->input.is_paired)
        gemm_run(&gemm, 1, 0, call->team);
    else if (rows > 0 && !paired_run(&gemm, call))
        return false;
    load_state(call, pass, RECURRENT_INITIAL_H, pass->last_hidden);
    load_state(call, pass, RECURRENT_INITIAL_C, pass->memory);

    /* One part for each core, which thus meets the same weights at every step. */
    double cost = (double)(layer->slices * layer->hidden[0].panels.floats) *
                  (1 + (double)pass->rnn.batch * MULTIPLY_ADD_COST);
    pass->parts = min_i64(layer->slices, team_lanes(call->team));
    for (pass->step = 0; pass->step < pass->rnn.steps; pass->step++) {
        if (!call_goes_on(call))
            return false;
        if (pass->rnn.rounds_state)
            round_states(pass);
        for (pass->stage = 0; pass->stage < layer->stage_count; pass->stage++)
            parallel_arithmetic(call->team, pass->parts, cost / (double)pass->parts, step_parts,
                                pass);
        float *spare = pass->last_hidden;
        pass->last_hidden = pass->hidden;
        pass->hidden = spare;
    }
    save_state(call, pass, 1, pass->last_hidden);
    save_state(call, pass, 2, pass->memory);
    return true;
}

static bool run(const struct call *call)
{
    const struct layer *layer = call->state;
    struct pass pass = {layer, layer->rnn, call, .y = call->out[0] ? call->out[0]->data : NULL};
    if (layer->rnn.cell == CELL_LSTM)
        pass.peepholes = input_floats(call, RECURRENT_PEEPHOLES);
    pass.rnn.steps = call->in[RECURRENT_X]->shape.dims[0];
    pass.rnn.batch = call->in[RECURRENT_X]->shape.dims[1];
    size_t sums_bytes = layer->slices * layer->slice_columns * sizeof(float),
           state_bytes = layer->rnn.hidden_size * sizeof(float);
    if (!(pass.lengths = recurrence_lengths(call, &pass.rnn)) ||
        !(pass.input_sums = call_scratch(call, pass.rnn.steps * pass.rnn.batch, sums_bytes)) ||
        !(pass.hidden_sums = call_scratch(call, pass.rnn.batch, sums_bytes)) ||
        !(pass.last_hidden = call_scratch(call, pass.rnn.batch, state_bytes)) ||
        !(pass.hidden = call_scratch(call, pass.rnn.batch, state_bytes)) ||
        !(pass.memory = call_scratch(call, pass.rnn.batch, state_bytes)))
        return false;
    if (pass.y && call->in[RECURRENT_LENGTHS] && !pass.rnn.is_masked)
        memset(pass.y, 0, tensor_bytes(call->out[0]));
    for (; pass.direction < pass.rnn.directions; pass.direction++)
        if (!run_direction(call, &pass))
            return false;
    return true;
}

const struct kernel cpu_recurrent = {"recurrent", accepts, prepare, NULL, run};
