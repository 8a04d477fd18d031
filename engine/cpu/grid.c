#include "engine/cpu/grid.h"

#include "engine/base/numbers.h"

struct grid grid_of(const struct shape *shape, const struct view *views, int view_count)
{
    struct grid grid = {.dims = {1, 1}};
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->dims[axis] == 1)
            continue;
        int last = grid.rank - 1;
        bool joins = last >= 0;
        for (int i = 0; joins && i < view_count; i++)
            joins = views[i].strides[axis] == grid.strides[last][i] * grid.dims[last];
        if (joins) {
            grid.dims[last] *= shape->dims[axis];
            continue;
        }
        for (int i = 0; i < view_count; i++)
            grid.strides[grid.rank][i] = views[i].strides[axis];
        grid.dims[grid.rank++] = shape->dims[axis];
    }
    return grid;
}

void grid_locate(const struct grid *grid, int first_axis, int64_t index,
                 int64_t offsets[GRID_MAX_VIEWS])
{
    for (int i = 0; i < GRID_MAX_VIEWS; i++)
        offsets[i] = 0;
    for (int axis = first_axis; axis < grid->rank && index > 0; axis++) {
        for (int i = 0; i < GRID_MAX_VIEWS; i++)
            offsets[i] += index % grid->dims[axis] * grid->strides[axis][i];
        index /= grid->dims[axis];
    }
}

struct grid_block grid_block_at(const struct grid *grid, int64_t begin, int64_t end)
{
    int64_t length = grid->dims[0], column = begin % length;
    struct grid_block block = {1, min_i64(length - column, end - begin)};
    if (block.columns == length)
        block.rows =
            min_i64((end - begin) / length, grid->dims[1] - begin / length % grid->dims[1]);
    grid_locate(grid, 0, begin, block.offsets);
    return block;
}
