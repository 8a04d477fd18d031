#include "engine/cpu/tensor/broadcast.h"

#include "engine/base/numbers.h"

struct grid grid_of(const struct shape *shape, const struct view *views, int view_count)
{
    struct grid grid = {.view_count = view_count, .dims = {1, 1}};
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

struct grid *grid_of_broadcast(const struct call *call, int input_count, struct arena *arena)
{
    const struct shape *shape = &call->out[0]->shape;
    struct view views[GRID_MAX_VIEWS];
    for (int i = 0; i < input_count; i++)
        views[i] = call->in[i] ? view_broadcast(&call->in[i]->shape, shape) : (struct view){0};
    struct grid *grid = arena_new(arena, struct grid, 1);
    *grid = grid_of(shape, views, input_count);
    return grid;
}

void grid_locate(const struct grid *grid, int first_axis, int64_t index,
                 int64_t offsets[GRID_MAX_VIEWS])
{
    for (int i = 0; i < GRID_MAX_VIEWS; i++)
        offsets[i] = 0;
    for (int axis = first_axis; axis < grid->rank && index > 0; axis++) {
        int64_t place = index % grid->dims[axis];
        for (int i = 0; i < grid->view_count; i++)
            offsets[i] += place * grid->strides[axis][i];
        index /= grid->dims[axis];
    }
}

static void move(struct grid_walk *walk, int axis, int64_t distance)
{
    walk->index[axis] += distance;
    for (int i = 0; i < walk->grid->view_count; i++)
        walk->offsets[i] += distance * walk->grid->strides[axis][i];
}

struct grid_walk grid_walk(const struct grid *grid, int64_t begin, int64_t end, int64_t largest)
{
    struct grid_walk walk = {begin, .grid = grid, .end = end, .most_columns = largest,
                             .most_rows = largest / grid->dims[0]};
    for (int axis = 0; begin > 0; begin /= grid->dims[axis++])
        move(&walk, axis, begin % grid->dims[axis]);
    return walk;
}

bool grid_next(struct grid_walk *walk)
{
    const int64_t *dims = walk->grid->dims;
    walk->position += walk->rows * walk->columns;
    int64_t left = walk->end - walk->position;
    if (left <= 0)
        return false;
    int axis = walk->columns == dims[0];
    move(walk, axis, axis ? walk->rows : walk->columns);
    for (; walk->index[axis] == dims[axis]; axis++) {
        move(walk, axis, -dims[axis]);
        move(walk, axis + 1, 1);
    }
    walk->columns = min_i64(dims[0] - walk->index[0], min_i64(left, walk->most_columns));
    walk->rows = walk->columns == dims[0] ? min_i64(dims[1] - walk->index[1], walk->most_rows) : 1;
    if (walk->rows * walk->columns > left)
        walk->rows = left / walk->columns;
    return true;
}
