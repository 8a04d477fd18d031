/*
 * The geometry of RNN, GRU and LSTM. Import has turned `layout` into Transposes, so X is always
 * [steps, batch, input_size], Y is [steps, directions, batch, hidden_size], and every state is
 * [directions, batch, hidden_size].
 *
 * A row shorter than `steps` has zeros in the rest of Y, and runs backwards from its own end. A row
 * of length 0 has final states of 0, whatever the initial ones, as in ONNX Runtime.
 *
 * One that was a Loop has the attribute `masked`. If that is 1, RECURRENT_LENGTHS is a mask of
 * [steps, batch] instead. Where it is 0, the states are kept, and h is put in Y again.
 */
#ifndef INFERD_OPS_NETWORK_RECURRENT_H
#define INFERD_OPS_NETWORK_RECURRENT_H

#include "engine/graph/call.h"

enum recurrent_input {
    RECURRENT_X,
    RECURRENT_W,
    RECURRENT_R,
    RECURRENT_B,
    RECURRENT_LENGTHS,
    RECURRENT_INITIAL_H,
    RECURRENT_INITIAL_C, /* only LSTM has these two */
    RECURRENT_PEEPHOLES,
};

enum recurrent_cell { CELL_RNN, CELL_GRU, CELL_LSTM };

struct gate_function {
    double (*apply)(double x, double alpha, double beta);
    double alpha, beta;
    enum activation_kind kind; /* the same function with those parameters, or ACTIVATION_NONE */
};

struct recurrence {
    enum recurrent_cell cell;
    int64_t steps, batch, input_size, hidden_size;
    int gates; /* 1; 3, in the order z r h; or 4, in the order i o f c */
    int directions;
    bool backwards[2];

    struct gate_function functions[2][3]; /* ONNX's f, g and h for each direction */
    bool default_functions;               /* sigmoid for gates and tanh for the rest */
    double clip;                          /* on the sum of each gate; infinite if there is none */
    bool linear_before_reset, input_forget;
    bool was_loop, is_masked;
    bool rounds_state; /* before each step, a row's h is rounded as by DynamicQuantizeLinear */
};

/* From the attributes and the shapes. It fails as `infer` does. */
bool recurrence_of(const struct call *call, struct recurrence *recurrence);

/* For `rounds_state`: rounds one row of floats or doubles. */
void recurrence_round_state(const struct tensor *state);

/* While running: whether a row skips a step, and whether it starts from the initial states. */
static inline bool recurrence_skips(const struct call *call, const struct recurrence *recurrence,
                                    int64_t time, int64_t row)
{
    return recurrence->is_masked &&
           !((const int32_t *)call->in[RECURRENT_LENGTHS]->data)[time * recurrence->batch + row];
}

static inline bool recurrence_starts(const struct recurrence *recurrence, int64_t length)
{
    return length > 0 || recurrence->was_loop;
}

/* While running: the steps of each row, in scratch. NULL, with the error set, if one is wrong. */
int64_t *recurrence_lengths(const struct call *call, const struct recurrence *recurrence);

#endif
