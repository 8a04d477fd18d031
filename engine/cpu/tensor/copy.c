/* Slice and Expand, for any type: each copies a view of its input. */
#include "engine/cpu/kernels.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tensor/broadcast.h"
#include "engine/ops/tensor/moves.h"

struct viewing {
    struct grid grid;
    int64_t start;
};

static bool accepts_view(const struct node *node)
{
    return node_is(node, "Slice") || node_is(node, "Expand");
}

static bool cuts_only_columns(const struct shape *whole, const struct shape *part,
                              const struct view *view)
{
    int64_t strides[MAX_RANK];
    shape_strides(whole, strides);
    for (int axis = 0; axis < whole->rank; axis++)
        if ((axis + 1 < whole->rank && part->dims[axis] != whole->dims[axis]) ||
            (part->dims[axis] > 1 && view->strides[axis] != strides[axis]))
            return false;
    return whole->rank > 0 && shape_count(part) > 0;
}

static void plan_view(const struct call *call, struct kernel_plan *plan)
{
    const struct shape *shape = &call->out[0]->shape;
    struct view view = node_is(call->node, "Slice") ? view_of_slice(call)
                                                    : view_broadcast(&call->in[0]->shape, shape);
    struct viewing *viewing = arena_new(plan->arena, struct viewing, 1);
    *viewing = (struct viewing){grid_of(shape, &view, 1), view.start};
    plan->params = viewing;
    if (node_is(call->node, "Slice") && cuts_only_columns(&call->in[0]->shape, shape, &view)) {
        plan->parts = PARTS_ARE_OUTPUTS;
        plan->first_column = view.start;
    }
}

static void copy_range(const void *context, int64_t begin, int64_t end, int lane)
{
    (void)lane;
    const struct call *call = context;
    const struct routines *routines = call->state;
    const struct viewing *viewing = call->params;
    int64_t step = viewing->grid.strides[0][0], stride = viewing->grid.strides[1][0];
    int64_t size = (int64_t)dtype_size(call->in[0]->dtype);
    for (struct grid_walk walk = grid_walk(&viewing->grid, begin, end, INT64_MAX);
         grid_next(&walk);) {
        const char *from = element_at(call->in[0], viewing->start + walk.offsets[0]);
        char *to = element_at(call->out[0], walk.position);
        if (size == sizeof(float) && step == 1)
            routines->copy((const float *)from, stride, (float *)to, walk.columns, walk.rows,
                           walk.columns);
        else
            for (int64_t row = 0; row < walk.rows; row++)
                copy_strided(to + row * walk.columns * size, from + row * stride * size, step,
                             walk.columns, size);
    }
}

static bool run_view(const struct call *call)
{
    const struct viewing *viewing = call->params;
    bool is_placed = call->out[0]->data == element_at(call->in[0], viewing->start);
    if (!is_placed)
        parallel_for(call->team, tensor_count(call->out[0]), 1, copy_range, call);
    return true;
}

const struct kernel cpu_copy = {"copy", accepts_view, prepare_routines, plan_view, run_view};
