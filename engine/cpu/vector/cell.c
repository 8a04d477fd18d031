/* The gates of the recurrent cells, with ONNX's default functions. */
#include "engine/cpu/vector/vector.h"

INLINE vec gate_sum(const struct cell_step *step, int gate, int64_t unit)
{
    int64_t at = gate * CELL_UNITS + unit;
    return vec_load(step->input_sums + at) + vec_load(step->hidden_sums + at);
}

INLINE vec lstm(const struct cell_step *step, int64_t unit, int64_t lanes)
{
    vec input = vec_sigmoid(gate_sum(step, 0, unit)), output = vec_sigmoid(gate_sum(step, 1, unit));
    vec forget = vec_sigmoid(gate_sum(step, 2, unit)),
        candidate = vec_tanh(gate_sum(step, 3, unit));
    vec memory = vec_fma(forget, vec_load_n(step->memory + unit, lanes), input * candidate);
    vec_store_n(step->memory + unit, memory, lanes);
    return output * vec_tanh(memory);
}

/* The form with linear_before_reset. */
INLINE vec gru(const struct cell_step *step, int64_t unit, int64_t lanes)
{
    int64_t at = 2 * CELL_UNITS + unit;
    vec update = vec_sigmoid(gate_sum(step, 0, unit)), reset = vec_sigmoid(gate_sum(step, 1, unit));
    vec candidate =
        vec_tanh(vec_fma(reset, vec_load(step->hidden_sums + at), vec_load(step->input_sums + at)));
    return vec_fma(update, vec_load_n(step->last_hidden + unit, lanes) - candidate, candidate);
}

void ROUTINE(cell)(const struct cell_step *step)
{
    for (int64_t unit = 0; unit < step->units; unit += LANES) {
        int64_t lanes = step->units - unit;
        vec hidden = step->cell == CELL_LSTM  ? lstm(step, unit, lanes)
                     : step->cell == CELL_GRU ? gru(step, unit, lanes)
                                              : vec_tanh(gate_sum(step, 0, unit));
        vec_store_n(step->hidden + unit, hidden, lanes);
    }
}
