/* Chooses the inner loops for bytes and BF16: the CPU's own instructions, or their emulations. */
#ifndef INFERD_CPU_NARROW_EXTENSIONS_H
#define INFERD_CPU_NARROW_EXTENSIONS_H

#include "engine/cpu/kernels.h"
#include "engine/cpu/narrow.h"

const struct narrow_routines *narrow_routines_of(const struct backend *backend);

/* The `prepare` of a kernel whose state is just those. */
bool prepare_narrow_routines(struct preparation *preparation);

/* INFERD_EMULATE=1 in the environment asks for the emulations, on any CPU. */
const struct dots *byte_dots_of(const struct backend *backend);
const struct dots *bf16_dots_of(const struct backend *backend);

#endif
