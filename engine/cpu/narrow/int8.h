/* What the kernels of IntegerConv and IntegerMatMul share. */
#ifndef INFERD_CPU_NARROW_INT8_H
#define INFERD_CPU_NARROW_INT8_H

#include "engine/cpu/narrow/dots.h"
#include "engine/ops/fused/fused_integer.h"

/* How X becomes unsigned, and is padded with its zero point. */
struct staging integer_staging(const struct call *call, const struct narrow_routines *narrow);

/* A layer's output with its lists, in scratch. `w_sums` has each column's sum (w - w0). */
bool integer_output(const struct call *call, const int32_t *w_sums, struct dot_output *y);

#endif
