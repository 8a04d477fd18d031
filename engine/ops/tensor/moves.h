/* The geometry of operators that only move elements, for calls that `infer` has accepted. */
#ifndef INFERD_OPS_TENSOR_MOVES_H
#define INFERD_OPS_TENSOR_MOVES_H

#include "engine/graph/call.h"
#include "engine/ops/common/walk.h"

/* Where the output of a Slice lies in its input. */
struct view view_of_slice(const struct call *call);

/* The same for Transpose, DepthToSpace and SpaceToDepth, whose output is then seen as `shape`. */
struct view view_of_permutation(const struct call *call, struct shape *shape);

/* The size of an output of a Split along its axis, even if that output is left out. */
int64_t split_part_size(const struct call *call, int output);

/* What a Pad adds in front of each axis. It is negative where it crops. */
void pad_widths_before(const struct call *call, int64_t before[MAX_RANK]);

#endif
