/* The places of a dense output, and where the same places lie in a few inputs. */
#ifndef INFERD_CPU_TENSOR_BROADCAST_H
#define INFERD_CPU_TENSOR_BROADCAST_H

#include "engine/graph/call.h"
#include "engine/ops/common/walk.h"

enum { GRID_MAX_VIEWS = 6 };

/* Axis 0 is the innermost. Axes past the rank have size 1, and there are always two to read. */
struct grid {
    int rank, view_count;
    int64_t dims[MAX_RANK];
    int64_t strides[MAX_RANK][GRID_MAX_VIEWS];
};

/* Drops the axes of size 1, and joins those that are contiguous in every view. */
struct grid grid_of(const struct shape *shape, const struct view *views, int view_count);

/* For an elementwise call: the grid of its output, with a view for each of its first inputs. */
struct grid *grid_of_broadcast(const struct call *call, int input_count, struct arena *arena);

/* Where a place lies in each view. `index` counts through the axes from `first_axis` on. */
void grid_locate(const struct grid *grid, int first_axis, int64_t index,
                 int64_t offsets[GRID_MAX_VIEWS]);

/*
 * Visits a range of the output in blocks, without dividing for each:
 *
 *     for (struct grid_walk walk = grid_walk(grid, begin, end, INT64_MAX); grid_next(&walk);)
 */
struct grid_walk {
    /* The block: whole rows along axis 0 that follow each other along axis 1, or a piece of one. */
    int64_t position, rows, columns;
    int64_t offsets[GRID_MAX_VIEWS];

    /* Private. */
    const struct grid *grid;
    int64_t end, most_rows, most_columns;
    int64_t index[MAX_RANK];
};

/* The range is not empty. No block has more than `largest` elements. */
struct grid_walk grid_walk(const struct grid *grid, int64_t begin, int64_t end, int64_t largest);
bool grid_next(struct grid_walk *walk);

#endif
