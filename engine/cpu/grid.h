/* The places of a dense output, and where the same places lie in a few inputs. */
#ifndef INFERD_CPU_GRID_H
#define INFERD_CPU_GRID_H

#include "engine/ops/walk.h"

enum { GRID_MAX_VIEWS = 3 };

/* Axis 0 is the innermost. Axes past the rank have size 1, and there are always two to read. */
struct grid {
    int rank;
    int64_t dims[MAX_RANK];
    int64_t strides[MAX_RANK][GRID_MAX_VIEWS];
};

/* Drops the axes of size 1, and joins those that are contiguous in every view. */
struct grid grid_of(const struct shape *shape, const struct view *views, int view_count);

/* Where a place lies in each view. `index` counts through the axes from `first_axis` on. */
void grid_locate(const struct grid *grid, int first_axis, int64_t index,
                 int64_t offsets[GRID_MAX_VIEWS]);

/* Whole rows along axis 0 that follow each other along axis 1, or a piece of one row. */
struct grid_block {
    int64_t rows, columns;
    int64_t offsets[GRID_MAX_VIEWS];
};

/* The largest block that starts at element `begin` of the output and stops short of `end`. */
struct grid_block grid_block_at(const struct grid *grid, int64_t begin, int64_t end);

#endif
