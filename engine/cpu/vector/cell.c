/* The gates of the recurrent cells. */
#include "engine/cpu/vector/vector.h"

static vec apply_any(const struct activation *activation, vec x)
{
    return activated(activation->kind, x, activation->alpha, activation->beta);
}

/* The usual ones are in line, so that the gates' long chains of arithmetic overlap. */
INLINE vec apply(const struct cell_form *form, int function, vec x)
{
    const struct activation *activation = &form->functions[function];
    if (__builtin_expect(activation->kind != (function ? ACTIVATION_TANH : ACTIVATION_SIGMOID), 0))
        return apply_any(activation, x);
    return function ? vec_tanh(x) : vec_sigmoid(x);
}

INLINE vec open_gate(const struct cell_form *form, int function, vec sum)
{
    return apply(form, function, vec_clip(sum, vec_of(-form->clip), vec_of(form->clip)));
}

INLINE vec gate_sum(const struct cell_step *step, int gate, int64_t unit)
{
    int64_t at = gate * CELL_UNITS + unit;
    return vec_load(step->input_sums + at) + vec_load(step->hidden_sums + at);
}

INLINE vec lstm_gate(const struct cell_step *step, int gate, int64_t unit, vec memory)
{
    vec sum = gate_sum(step, gate, unit);
    if (step->peepholes)
        sum += memory * vec_load_n(step->peepholes + gate * step->form->peephole_stride + unit,
                                   step->units - unit);
    return open_gate(step->form, 0, sum);
}

INLINE vec lstm(const struct cell_step *step, int64_t unit)
{
    vec memory = vec_load_n(step->memory + unit, step->units - unit);
    vec input = lstm_gate(step, 0, unit, memory);
    vec forget = step->form->input_forget ? 1 - input : lstm_gate(step, 2, unit, memory);
    memory = vec_fma(forget, memory, input * open_gate(step->form, 1, gate_sum(step, 3, unit)));
    vec_store_n(step->memory + unit, memory, step->units - unit);
    return lstm_gate(step, 1, unit, memory) * apply(step->form, 2, memory);
}

INLINE vec gru(const struct cell_step *step, int64_t unit)
{
    const struct cell_form *form = step->form;
    vec last = vec_load_n(step->last_hidden + unit, step->units - unit);
    vec reset = step->stage == CELL_STAGE_GRU_UPDATE ? vec_of(1)
                                                     : open_gate(form, 0, gate_sum(step, 1, unit));
    if (step->stage == CELL_STAGE_GRU_RESET)
        return reset * last;
    int64_t at = 2 * CELL_UNITS + unit;
    vec candidate = open_gate(
        form, 1, vec_fma(reset, vec_load(step->hidden_sums + at), vec_load(step->input_sums + at)));
    return vec_fma(open_gate(form, 0, gate_sum(step, 0, unit)), last - candidate, candidate);
}

void ROUTINE(cell)(const struct cell_step *step)
{
    for (int64_t unit = 0; unit < step->units; unit += LANES) {
        vec hidden = step->stage == CELL_STAGE_LSTM ? lstm(step, unit)
                     : step->stage == CELL_STAGE_RNN
                         ? open_gate(step->form, 0, gate_sum(step, 0, unit))
                         : gru(step, unit);
        vec_store_n(step->hidden + unit, hidden, step->units - unit);
    }
}
