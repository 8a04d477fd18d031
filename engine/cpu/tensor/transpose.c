/* Transpose, DepthToSpace and SpaceToDepth, for any type of four bytes. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tensor/broadcast.h"
#include "engine/ops/tensor/moves.h"

/* The side of the blocks that cores share out: two of them stay in L1. */
enum { SIDE = 64 };

/* In the grid, view 0 is the input and view 1 the output. Axis 0 is contiguous in the output. */
enum { FROM, TO };

/* A small block of short rows is not worth a call of its own. */
enum { SMALL_BLOCK = 256, SHORT_ROW = 16, LONGEST_TABLE = 2048 };

struct moves {
    struct grid grid;

    /* For short axes, as in a channel shuffle: where each element of the first few comes from. */
    int listed_axes;
    int64_t place_count;
    int64_t *places;
};

static bool accepts(const struct node *node)
{
    return (node_is(node, "Transpose") || node_is(node, "DepthToSpace") ||
            node_is(node, "SpaceToDepth")) &&
           dtype_in(node->inputs[0]->tensor.dtype, DTYPES_OF_FOUR_BYTES);
}

static bool keeps_rows(const struct grid *grid)
{
    return grid->rank < 2 || grid->strides[0][FROM] == 1;
}

static void list_places(struct moves *moves, struct arena *arena)
{
    const struct grid *grid = &moves->grid;
    moves->place_count = 1;
    while (moves->listed_axes < grid->rank && moves->place_count < SMALL_BLOCK &&
           moves->place_count * grid->dims[moves->listed_axes] <= LONGEST_TABLE)
        moves->place_count *= grid->dims[moves->listed_axes++];
    moves->places = arena_new(arena, int64_t, moves->place_count);
    for (int64_t axis = 0, known = 1; axis < moves->listed_axes; known *= grid->dims[axis++])
        for (int64_t i = known; i < known * grid->dims[axis]; i++)
            moves->places[i] = moves->places[i - known] + grid->strides[axis][FROM];
}

/* Unless that is axis 0, the axis that is contiguous in the input becomes axis 1. */
static struct grid with_dense_axes_first(const struct grid *before)
{
    struct grid grid = *before;
    for (int axis = 2; axis < grid.rank; axis++) {
        if (before->strides[axis][FROM] != 1)
            continue;
        grid.dims[1] = before->dims[axis];
        grid.dims[axis] = before->dims[1];
        for (int view = FROM; view <= TO; view++) {
            grid.strides[1][view] = before->strides[axis][view];
            grid.strides[axis][view] = before->strides[1][view];
        }
    }
    return grid;
}

static void plan(const struct call *call, struct kernel_plan *plan)
{
    struct shape shape;
    struct view views[2] = {[FROM] = view_of_permutation(call, &shape)};
    views[TO] = view_dense(&shape);
    struct moves *moves = arena_new(plan->arena, struct moves, 1);
    plan->params = moves;
    moves->grid = grid_of(&shape, views, 2);
    struct grid turned = with_dense_axes_first(&moves->grid);
    bool has_long_rows = keeps_rows(&turned) && turned.dims[0] >= SHORT_ROW;
    if (shape_count(&shape) > SMALL_BLOCK && turned.dims[0] * turned.dims[1] < SMALL_BLOCK &&
        !has_long_rows)
        list_places(moves, plan->arena);
    else
        moves->grid = turned;
}

static void gather_places(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct call *call = context;
    const struct moves *moves = call->params;
    for (int64_t item = begin; item < end; item++) {
        int64_t offsets[GRID_MAX_VIEWS];
        grid_locate(&moves->grid, moves->listed_axes, item, offsets);
        copy_indexed((float *)call->out[0]->data + offsets[TO],
                     input_floats(call, 0) + offsets[FROM], moves->places, moves->place_count,
                     sizeof(float));
    }
}

static void copy_rows(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct call *call = context;
    const struct routines *routines = call->state;
    const struct grid *grid = &((const struct moves *)call->params)->grid;
    for (struct grid_walk walk = grid_walk(grid, begin, end, INT64_MAX); grid_next(&walk);)
        routines->copy(input_floats(call, 0) + walk.offsets[FROM], grid->strides[1][FROM],
                       (float *)call->out[0]->data + walk.position, walk.columns, walk.rows,
                       walk.columns);
}

/* A block is square, unless the other axis is too short for that. */
static int64_t side_along(const struct grid *grid, int axis)
{
    return SIDE * div_up(SIDE, grid->dims[1 - axis]);
}

static void turn_blocks(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct call *call = context;
    const struct routines *routines = call->state;
    const struct grid *grid = &((const struct moves *)call->params)->grid;
    int64_t from_stride = grid->strides[0][FROM], to_stride = grid->strides[1][TO];
    int64_t height = side_along(grid, 0), width = side_along(grid, 1);
    int64_t down = div_up(grid->dims[0], height), across = div_up(grid->dims[1], width);
    for (int64_t item = begin; item < end; item++) {
        int64_t row = item % down * height, column = item / down % across * width,
                offsets[GRID_MAX_VIEWS];
        grid_locate(grid, 2, item / down / across, offsets);
        routines->transpose(
            input_floats(call, 0) + offsets[FROM] + row * from_stride + column, from_stride,
            (float *)call->out[0]->data + offsets[TO] + column * to_stride + row, to_stride,
            min_i64(height, grid->dims[0] - row), min_i64(width, grid->dims[1] - column));
    }
}

static bool run(const struct call *call)
{
    const struct moves *moves = call->params;
    const struct grid *grid = &moves->grid;
    int64_t count = tensor_count(call->out[0]);
    if (moves->places) {
        parallel_for(call->team, count / moves->place_count, 2 * (double)moves->place_count,
                     gather_places, call);
        return true;
    }
    if (keeps_rows(grid)) {
        parallel_for(call->team, count, 1, copy_rows, call);
        return true;
    }
    int64_t blocks = count / (grid->dims[0] * grid->dims[1]) *
                     div_up(grid->dims[0], side_along(grid, 0)) *
                     div_up(grid->dims[1], side_along(grid, 1));
    parallel_for(call->team, blocks, 2 * (double)count / (double)blocks, turn_blocks, call);
    return true;
}

const struct kernel cpu_transpose = {"transpose", accepts, prepare_routines, plan, run};
