/* RNN, GRU and LSTM. */
#include "engine/ops/network/recurrent.h"

#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/lowering.h"

#include <math.h>
#include <string.h>
#include <strings.h>

/* ---- Gate functions -------------------------------------------------------------------------- */

#define GATE_FUNCTION(name, expression)                     \
    static double name(double x, double alpha, double beta) \
    {                                                       \
        (void)alpha, (void)beta;                            \
        return expression;                                  \
    }

GATE_FUNCTION(sigmoid, 1 / (1 + exp(-x)))
GATE_FUNCTION(scaled_tanh, (alpha * tanh(beta * x)))
GATE_FUNCTION(leaky_relu, x < 0 ? alpha * x : x)
GATE_FUNCTION(thresholded_relu, x <= alpha ? 0 : x)
GATE_FUNCTION(affine, beta + alpha * x)
GATE_FUNCTION(hard_sigmoid, isnan(x) ? x : fmin(fmax(beta + alpha * x, 0), 1))
GATE_FUNCTION(elu, x < 0 ? alpha * expm1(x) : x)
GATE_FUNCTION(softsign, x / (1 + fabs(x)))
GATE_FUNCTION(softplus, fmax(x, 0) + log1p(exp(-fabs(x))))

enum { SIGMOID, TANH };

static const struct named_function {
    const char *name;
    int parameters; /* how many of alpha and beta it takes from the node's lists */
    struct gate_function function;
} named_functions[] = {
    [SIGMOID] = {"Sigmoid", 0, {sigmoid, .kind = ACTIVATION_SIGMOID}},
    [TANH] = {"Tanh", 0, {scaled_tanh, 1, 1, ACTIVATION_TANH}},
    {"Relu", 0, {thresholded_relu, 0, INFINITY, ACTIVATION_CLIP}},
    {"Affine", 2, {affine, 1, 0}},
    {"LeakyRelu", 1, {leaky_relu, 0.01, .kind = ACTIVATION_LEAKY_RELU}},
    {"ThresholdedRelu", 1, {thresholded_relu, 1}},
    {"ScaledTanh", 2, {scaled_tanh, 1, 1}},
    {"HardSigmoid", 2, {hard_sigmoid, 0.2, 0.5, ACTIVATION_HARD_SIGMOID}},
    {"Elu", 1, {elu, 1}},
    {"Softsign", 0, {softsign}},
    {"Softplus", 0, {softplus}},
};

static const struct named_function *find_function(const char *name)
{
    for (int i = 0; i < COUNT_OF(named_functions); i++)
        if (strcasecmp(named_functions[i].name, name) == 0)
            return &named_functions[i];
    return NULL;
}

static void take_next(const struct attr *list, int *taken, double *parameter)
{
    if (list && *taken < list->count)
        *parameter = list->floats[(*taken)++];
}

static bool read_functions(const struct call *call, struct recurrence *rnn)
{
    const struct attr *names = attr_find(call->node, "activations");
    int each = (int)rnn->cell + 1, given = names ? names->count : 0, alphas = 0, betas = 0;
    if (given != 0 && given < each * rnn->directions)
        return call_fail(call, "activations has %d names, but needs %d", given,
                         each * rnn->directions);
    rnn->default_functions = true;
    for (int i = 0; i < each * rnn->directions; i++) {
        const struct named_function *usual =
            &named_functions[i % each == 0 && rnn->cell != CELL_RNN ? SIGMOID : TANH];
        const struct named_function *named = given ? find_function(names->strings[i]) : usual;
        if (!named)
            return error_fail(call->error, ERROR_UNSUPPORTED,
                              "the activation %s is not one that ONNX defines", names->strings[i]);
        struct gate_function *function = &rnn->functions[i / each][i % each];
        *function = named->function;
        if (named->parameters > 0)
            take_next(attr_find(call->node, "activation_alpha"), &alphas, &function->alpha);
        if (named->parameters > 1)
            take_next(attr_find(call->node, "activation_beta"), &betas, &function->beta);
        rnn->default_functions &= named == usual;
    }
    return true;
}

/* ---- Shapes ---------------------------------------------------------------------------------- */

static bool import_recurrent(struct builder *builder, struct node *node, struct value **results)
{
    if (!attr_int(node, "layout"))
        return true;
    struct value *inputs[RECURRENT_PEEPHOLES + 1];
    for (int i = 0; i < node->input_count; i++) {
        bool has_batch = i == RECURRENT_X || i == RECURRENT_INITIAL_H || i == RECURRENT_INITIAL_C;
        inputs[i] = node->inputs[i];
        if (has_batch && inputs[i])
            inputs[i] = emit_transpose(builder, inputs[i], INTS(1, 0, 2));
    }
    attr_remove(node, "layout");
    struct value **outputs = emit_node(builder, node->op->name, attrs_of(builder, node), inputs,
                                       node->input_count, node->output_count);
    results[0] = emit_transpose(builder, outputs[0], INTS(2, 0, 1, 3));
    for (int i = 1; i < node->output_count; i++)
        results[i] = emit_transpose(builder, outputs[i], INTS(1, 0, 2));
    return true;
}

static bool expect_inputs(const struct call *call, const struct recurrence *rnn)
{
    int64_t ways = rnn->directions, hidden = rnn->hidden_size, width = dim_mul(hidden, rnn->gates);
    const struct shape *state = SHAPE(ways, rnn->batch, hidden);
    return expect_shape(call, RECURRENT_R, "R", SHAPE(ways, width, hidden)) &&
           expect_shape(call, RECURRENT_W, "W", SHAPE(ways, width, DIM_UNKNOWN)) &&
           expect_shape(call, RECURRENT_X, "X", SHAPE(rnn->steps, rnn->batch, rnn->input_size)) &&
           expect_shape(call, RECURRENT_B, "B", SHAPE(ways, dim_mul(width, 2))) &&
           expect_shape(call, RECURRENT_LENGTHS, rnn->is_masked ? "the mask" : "sequence_lens",
                        rnn->is_masked ? SHAPE(rnn->steps, rnn->batch) : SHAPE(rnn->batch)) &&
           expect_shape(call, RECURRENT_INITIAL_H, "initial_h", state) &&
           (rnn->cell != CELL_LSTM ||
            (expect_shape(call, RECURRENT_INITIAL_C, "initial_c", state) &&
             expect_shape(call, RECURRENT_PEEPHOLES, "P", SHAPE(ways, dim_mul(hidden, 3)))));
}

bool recurrence_of(const struct call *call, struct recurrence *recurrence)
{
    enum { FORWARD, REVERSE, BIDIRECTIONAL };
    const struct node *node = call->node;
    int direction = attr_choice(node, "direction");
    const struct attr *hidden = attr_find(node, "hidden_size"), *clip = attr_find(node, "clip");
    if (!expect_rank(call, RECURRENT_X, "X", 3, 3) || !expect_rank(call, RECURRENT_W, "W", 3, 3) ||
        !expect_rank(call, RECURRENT_R, "R", 3, 3) ||
        (hidden && !expect_range(call->error, "hidden_size", hidden->i, 0, INT32_MAX)))
        return false;
    if (clip && !(clip->f > 0))
        return call_fail(call, "clip is %g, but must be above 0", clip->f);
    *recurrence = (struct recurrence){
        .cell = node->op->variant,
        .steps = input_dim(call, RECURRENT_X, 0),
        .batch = input_dim(call, RECURRENT_X, 1),
        .input_size = input_dim(call, RECURRENT_W, 2),
        .hidden_size = hidden ? hidden->i : input_dim(call, RECURRENT_R, 2),
        .gates = (int[]){1, 3, 4}[node->op->variant],
        .directions = direction == BIDIRECTIONAL ? 2 : 1,
        .backwards = {direction == REVERSE, true},
        .clip = clip ? clip->f : INFINITY,
        .linear_before_reset = attr_int(node, "linear_before_reset"),
        .input_forget = attr_int(node, "input_forget"),
        .was_loop = attr_find(node, "masked"),
        .is_masked = attr_int(node, "masked"),
        .rounds_state = attr_int(node, "rounds_state"),
    };

    /* An initial state of fixed size fixes the batch. */
    for (int i = RECURRENT_INITIAL_H; i <= RECURRENT_INITIAL_C && i < node->input_count; i++)
        if (call->in[i] && call->in[i]->shape.rank == 3 && !dim_is_constant(recurrence->batch) &&
            dim_is_constant(input_dim(call, i, 1)))
            recurrence->batch = input_dim(call, i, 1);
    return read_functions(call, recurrence) && expect_inputs(call, recurrence);
}

static bool infer_recurrent(const struct call *call)
{
    struct recurrence rnn;
    if (!recurrence_of(call, &rnn))
        return false;
    call->out[0]->shape = *SHAPE(rnn.steps, rnn.directions, rnn.batch, rnn.hidden_size);
    for (int i = 1; i < call->node->output_count; i++)
        call->out[i]->shape = *SHAPE(rnn.directions, rnn.batch, rnn.hidden_size);
    return true;
}

int64_t *recurrence_lengths(const struct call *call, const struct recurrence *recurrence)
{
    const struct tensor *given = recurrence->is_masked ? NULL : call->in[RECURRENT_LENGTHS];
    int64_t *lengths = call_scratch(call, recurrence->batch, sizeof *lengths);
    for (int64_t row = 0; lengths && row < recurrence->batch; row++) {
        lengths[row] = given ? tensor_get_int(given, row) : recurrence->steps;
        if (!expect_range(call->error, "a sequence's length", lengths[row], 0, recurrence->steps))
            return NULL;
    }
    return lengths;
}

void recurrence_round_state(const struct tensor *state)
{
    int64_t count = tensor_count(state);
    float least = 0, greatest = 0;
    for (int64_t i = 0; i < count; i++) {
        float x = (float)tensor_get(state, i);
        least = x < least ? x : least;
        greatest = x > greatest ? x : greatest;
    }
    float scale = (greatest - least) / UINT8_MAX, top = UINT8_MAX - rintf(-least / scale);
    for (int64_t i = 0; scale > 0 && i < count; i++) {
        float level = rintf((float)tensor_get(state, i) / scale);
        tensor_set(state, i, (level > top ? top : level) * scale);
    }
}

/* ---- Cells ----------------------------------------------------------------------------------- */

/* One row in one direction. */
struct cell {
    const struct recurrence *rnn;
    const struct gate_function *functions;
    const double *w, *r, *w_bias, *r_bias, *peepholes;
    double *x, *sums, *reset;
    double *states[2]; /* h and c */
};

static double apply(const struct cell *cell, int function, double x)
{
    const struct gate_function *f = &cell->functions[function];
    return f->apply(x, f->alpha, f->beta);
}

static double gate(const struct cell *cell, int function, double sum)
{
    double clip = cell->rnn->clip;
    return apply(cell, function, sum > clip ? clip : sum < -clip ? -clip : sum);
}

static double from_state(const struct cell *cell, const double *state, int64_t unit)
{
    int64_t hidden = cell->rnn->hidden_size;
    return cell->r_bias[unit] + doubles_dot(cell->r + unit * hidden, state, hidden);
}

static void step_gru(const struct cell *cell)
{
    int64_t hidden = cell->rnn->hidden_size;
    double *h = cell->states[0], *z = cell->sums, *r = z + hidden, *candidate = r + hidden;
    for (int64_t j = 0; j < hidden; j++) {
        r[j] = gate(cell, 0, r[j]);
        cell->reset[j] = r[j] * h[j];
    }
    for (int64_t j = 0; j < hidden; j++)
        candidate[j] += cell->rnn->linear_before_reset
                            ? r[j] * from_state(cell, h, 2 * hidden + j)
                            : from_state(cell, cell->reset, 2 * hidden + j);
    for (int64_t j = 0; j < hidden; j++) {
        double keep = gate(cell, 0, z[j]);
        h[j] = (1 - keep) * gate(cell, 1, candidate[j]) + keep * h[j];
    }
}

static void step_lstm(const struct cell *cell)
{
    int64_t hidden = cell->rnn->hidden_size;
    double *h = cell->states[0], *c = cell->states[1];
    for (int64_t j = 0; j < hidden; j++) {
        const double *sums = cell->sums + j, *peepholes = cell->peepholes + j;
        double input = gate(cell, 0, sums[0] + peepholes[0] * c[j]);
        double forget = cell->rnn->input_forget
                            ? 1 - input
                            : gate(cell, 0, sums[2 * hidden] + peepholes[2 * hidden] * c[j]);
        c[j] = forget * c[j] + input * gate(cell, 1, sums[3 * hidden]);
        h[j] = gate(cell, 0, sums[hidden] + peepholes[hidden] * c[j]) * apply(cell, 2, c[j]);
    }
}

static void step(const struct cell *cell)
{
    const struct recurrence *rnn = cell->rnn;
    int64_t hidden = rnn->hidden_size, size = rnn->input_size;
    if (rnn->rounds_state)
        recurrence_round_state(&(struct tensor){DTYPE_F64, {1, {hidden}}, cell->states[0]});
    for (int64_t j = 0; j < rnn->gates * hidden; j++) {
        cell->sums[j] = cell->w_bias[j] + doubles_dot(cell->w + j * size, cell->x, size);
        if (rnn->cell != CELL_GRU || j < 2 * hidden)
            cell->sums[j] += from_state(cell, cell->states[0], j);
    }
    if (rnn->cell == CELL_LSTM)
        step_lstm(cell);
    else if (rnn->cell == CELL_GRU)
        step_gru(cell);
    else
        for (int64_t j = 0; j < hidden; j++)
            cell->states[0][j] = gate(cell, 0, cell->sums[j]);
}

static bool run_row(const struct call *call, const struct cell *cell, int direction, int64_t row,
                    int64_t length)
{
    const struct recurrence *rnn = cell->rnn;
    int state_count = rnn->cell == CELL_LSTM ? 2 : 1;
    int64_t hidden = rnn->hidden_size, place = (direction * rnn->batch + row) * hidden;
    for (int i = 0; i < state_count; i++)
        if (call->in[RECURRENT_INITIAL_H + i] && recurrence_starts(rnn, length))
            doubles_read(call->in[RECURRENT_INITIAL_H + i], place, 1, hidden, cell->states[i]);
        else
            memset(cell->states[i], 0, hidden * sizeof(double));

    for (int64_t i = 0; i < length; i++) {
        if (!call_goes_on(call))
            return false;
        int64_t t = rnn->backwards[direction] ? length - 1 - i : i;
        doubles_read(call->in[RECURRENT_X], (t * rnn->batch + row) * rnn->input_size, 1,
                     rnn->input_size, cell->x);
        if (!recurrence_skips(call, rnn, t, row))
            step(cell);
        if (call->out[0])
            doubles_write(call->out[0], t * rnn->directions * rnn->batch * hidden + place, 1,
                          hidden, cell->states[0]);
    }
    for (int i = 0; i < state_count; i++)
        if (call->out[1 + i])
            doubles_write(call->out[1 + i], place, 1, hidden, cell->states[i]);
    return true;
}

static bool run_recurrent(const struct call *call)
{
    struct recurrence rnn;
    if (!recurrence_of(call, &rnn))
        return false;
    int64_t hidden = rnn.hidden_size, width = rnn.gates * hidden, *lengths;
    struct cell cell = {&rnn};
    double *w, *r, *bias, *peepholes = NULL;
    if (!(lengths = recurrence_lengths(call, &rnn)) || !(w = doubles_of(call, RECURRENT_W)) ||
        !(r = doubles_of(call, RECURRENT_R)) ||
        !(bias = doubles_or(call, RECURRENT_B, rnn.directions * 2 * width, 0)) ||
        (rnn.cell == CELL_LSTM &&
         !(peepholes = doubles_or(call, RECURRENT_PEEPHOLES, rnn.directions * 3 * hidden, 0))) ||
        !(cell.x = doubles_scratch(call, rnn.input_size + width + 3 * hidden)))
        return false;
    cell.sums = cell.x + rnn.input_size;
    cell.reset = cell.sums + width;
    cell.states[0] = cell.reset + hidden;
    cell.states[1] = cell.states[0] + hidden;
    if (call->out[0] && rnn.steps > 0)
        memset(call->out[0]->data, 0, tensor_bytes(call->out[0]));

    for (int direction = 0; direction < rnn.directions; direction++) {
        cell.functions = rnn.functions[direction];
        cell.w = w + direction * width * rnn.input_size;
        cell.r = r + direction * width * hidden;
        cell.w_bias = bias + direction * 2 * width;
        cell.r_bias = cell.w_bias + width;
        cell.peepholes = peepholes ? peepholes + direction * 3 * hidden : NULL;
        for (int64_t row = 0; row < rnn.batch; row++)
            if (!run_row(call, &cell, direction, row, lengths[row]))
                return false;
    }
    return true;
}

static int batch_axis_recurrent(const struct node *node, int input, int axis, int output)
{
    bool is_state = input == RECURRENT_INITIAL_H || input == RECURRENT_INITIAL_C;
    if ((input == RECURRENT_LENGTHS && axis == attr_int(node, "masked")) ||
        (axis == 1 && (input == RECURRENT_X || is_state)))
        return output == 0 ? 2 : 1;
    return BATCH_MIXED;
}

static double flops_recurrent(const struct call *call)
{
    int64_t weights = tensor_count(call->in[RECURRENT_W]) + tensor_count(call->in[RECURRENT_R]);
    return 2.0 * (double)shape_span(&call->in[RECURRENT_X]->shape, 0, 2) * (double)weights;
}

#define RECURRENT(kind, more_attributes)                                                           \
    .types = {DTYPES_FLOAT},                                                                       \
    .attributes =                                                                                  \
        "direction:s=forward|reverse|bidirectional hidden_size:i layout:i=0 clip:f "               \
        "activations:S activation_alpha:F activation_beta:F ~paired:i ~masked:i" more_attributes,  \
    .flags = OP_ANY_RANK, .variant = (kind), .import = import_recurrent, .infer = infer_recurrent, \
    .run = run_recurrent, .batch_axis = batch_axis_recurrent, .flops = flops_recurrent

const struct op recurrent_ops[] = {
    {"RNN", "T T T T? w? T? -> T? T?", RECURRENT(CELL_RNN, "")},
    {"GRU", "T T T T? w? T? -> T? T?", RECURRENT(CELL_GRU, " linear_before_reset:i=0")},
    {"LSTM", "T T T T? w? T? T? T? -> T? T? T?",
     RECURRENT(CELL_LSTM, " input_forget:i=0 ~rounds_state:i")},
    {0},
};
