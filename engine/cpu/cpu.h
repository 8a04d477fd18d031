/* The CPU back end. */
#ifndef INFERD_CPU_CPU_H
#define INFERD_CPU_CPU_H

#include "engine/runtime/backend.h"

/*
 * The back end for an instruction set ("avx512", "avx2" or "generic"), or NULL if this CPU lacks
 * it. Given NULL, the one for engine_instruction_set().
 */
const struct backend *cpu_backend(const char *instruction_set);

/* Whether a back end has the registers for the paired product, and for wide direct convolution. */
bool cpu_has_wide_vectors(const struct backend *backend);

/* Whether the usual one adds floats in other pipes than it multiplies them in, and as fast. */
bool cpu_has_spare_adders(void);

/* Whether it multiplies bytes faster than floats. */
bool cpu_favours_int8(void);

/* Whether it lacks VNNI, and so is faster on weights that are small. */
bool cpu_adds_in_16_bits(void);

/* Whether it has an instruction for products of BF16, or INFERD_EMULATE asks to do without. */
bool cpu_has_bf16(void);

#endif
