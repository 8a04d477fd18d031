/* What the files of this folder share. Each name gets the suffix of the instruction set. */
#ifndef INFERD_CPU_VECTOR_VECTOR_H
#define INFERD_CPU_VECTOR_VECTOR_H

#include "engine/cpu/routines.h"
#include "engine/cpu/simd/functions.h"

#include <math.h>

#if defined(SIMD_GENERIC)
#define PANEL_COLUMNS MAX_PANEL_COLUMNS
#else
#define PANEL_VECTORS (REGISTERS / 8)
#define PANEL_COLUMNS (PANEL_VECTORS * LANES)
#endif

/* Declares the function that fills a member of `struct routines`, and names it. */
#define ROUTINE(name) SIMD_NAME(vector_##name)
#define DECLARE_ROUTINE(name) __typeof__(*routines_generic.name) ROUTINE(name)

DECLARE_ROUTINE(gemm);
DECLARE_ROUTINE(balance);
DECLARE_ROUTINE(scale_row);
DECLARE_ROUTINE(paired);
DECLARE_ROUTINE(direct);
DECLARE_ROUTINE(winograd_weights);
DECLARE_ROUTINE(winograd_input);
DECLARE_ROUTINE(winograd_direct);
DECLARE_ROUTINE(winograd_output);
DECLARE_ROUTINE(max_pool);
DECLARE_ROUTINE(average_pool);
DECLARE_ROUTINE(cell);
DECLARE_ROUTINE(activate);
DECLARE_ROUTINE(unary);
DECLARE_ROUTINE(binary);
DECLARE_ROUTINE(to_floats);
DECLARE_ROUTINE(to_halves);
DECLARE_ROUTINE(compare);
DECLARE_ROUTINE(choose);
DECLARE_ROUTINE(sample);
DECLARE_ROUTINE(blend);
DECLARE_ROUTINE(stretch);
DECLARE_ROUTINE(reduce_rows);
DECLARE_ROUTINE(reduce_columns);
DECLARE_ROUTINE(running_sums);
DECLARE_ROUTINE(normalize);
DECLARE_ROUTINE(softmax_row);
DECLARE_ROUTINE(softmax_columns);
DECLARE_ROUTINE(attend);
DECLARE_ROUTINE(find_better);
DECLARE_ROUTINE(find_best_rows);
DECLARE_ROUTINE(order_keys);
DECLARE_ROUTINE(descend);
DECLARE_ROUTINE(copy);
DECLARE_ROUTINE(transpose);

/*
 * A kernel clips its sums while they are in registers. Any other activation it applies just after
 * the store, through ROUTINE(activate), which keeps the kernels small.
 */
struct clip {
    float low, high;
};

INLINE struct clip clip_of(const struct activation *activation)
{
    if (activation->kind == ACTIVATION_CLIP)
        return (struct clip){activation->alpha, activation->beta};
    return (struct clip){-INFINITY, INFINITY};
}

INLINE bool is_more_than_clip(const struct activation *activation)
{
    return activation->kind != ACTIVATION_NONE && activation->kind != ACTIVATION_CLIP;
}

INLINE vec activated(enum activation_kind kind, vec x, float alpha, float beta)
{
    vec zero = vec_of(0), one = vec_of(1);
    switch (kind) {
    case ACTIVATION_NONE: break;
    case ACTIVATION_CLIP: return vec_clip(x, vec_of(alpha), vec_of(beta));
    case ACTIVATION_LEAKY_RELU: return vec_if_less(x, zero, x * alpha, x);
    case ACTIVATION_SIGMOID: return vec_sigmoid(x);
    case ACTIVATION_TANH: return vec_tanh(x);
    case ACTIVATION_SWISH: return x / (1 + vec_exp2(x * (alpha * -LOG2_E)));
    case ACTIVATION_HARD_SIGMOID:
        return vec_clip(vec_fma(x, vec_of(alpha), vec_of(beta)), zero, one);
    case ACTIVATION_HARD_SWISH:
        return x * vec_clip(vec_fma(x, vec_of(alpha), vec_of(beta)), zero, one);
    case ACTIVATION_GELU: return vec_gelu(x);
    case ACTIVATION_GELU_TANH: return vec_gelu_tanh(x);
    }
    return x;
}

INLINE void prefetch_to_l2(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

#endif
