/* Finds the usual mistake that would explain a wrong shape, by undoing each in turn. */
#include "server/protocol/hints.h"

#include "server/protocol/inputs.h"

#include <inttypes.h>

/* The first axis on which two shapes of one rank disagree, or -1. */
static int wrong_axis(const struct shape *given, const struct shape *wanted)
{
    for (int axis = 0; axis < given->rank; axis++)
        if (wanted->dims[axis] >= 0 && wanted->dims[axis] != given->dims[axis])
            return axis;
    return -1;
}

static bool fits(struct shape given, const struct shape *wanted)
{
    return given.rank == wanted->rank && wrong_axis(&given, wanted) < 0;
}

static struct shape move_axis(struct shape shape, int from, int to)
{
    int64_t length = shape.dims[from];
    for (int step = from < to ? 1 : -1; from != to; from += step)
        shape.dims[from] = shape.dims[from + step];
    shape.dims[to] = length;
    return shape;
}

static struct shape add_axis(struct shape shape, int axis)
{
    if (shape.rank == MAX_RANK)
        return shape;
    shape.dims[shape.rank++] = 1;
    return move_axis(shape, shape.rank - 1, axis);
}

static bool fits_without_axis(struct shape given, int axis, const struct shape *wanted)
{
    if (axis >= given.rank || given.dims[axis] != 1)
        return false;
    given = move_axis(given, axis, given.rank - 1);
    given.rank--;
    return fits(given, wanted);
}

static const char *layout_hint(struct shape given, const struct shape *wanted)
{
    int last = given.rank - 1, first = given.rank - 3;
    if (first < 0 || first > 1)
        return NULL;
    if (given.dims[last] <= 4 && fits(move_axis(given, last, first), wanted))
        return "the data has its channels last (NHWC), but the model wants them first (NCHW); "
               "transpose it";
    if (given.dims[first] <= 4 && fits(move_axis(given, first, last), wanted))
        return "the data has its channels first (NCHW), but the model wants them last (NHWC); "
               "transpose it";
    return NULL;
}

static const char *find_hint(struct call *call, struct shape given, const struct port *port)
{
    bool is_v2 = call->target.route->read == v2_read;
    struct arena *arena = &call->arena;
    struct shape wanted = port->shape, reshaped;
    if (call->servable->runs_row_by_row)
        wanted.dims[0] = -1;

    struct shape batched = add_axis(given, 0), unwrapped = add_axis(given, given.rank);
    if (given.rank == wanted.rank && layout_hint(given, &wanted))
        return layout_hint(given, &wanted);
    if (fits(batched, &wanted))
        return is_v2 ? "the batch axis is missing; put a 1 in front of the shape"
                     : "the batch axis is missing; wrap the values in one more list";
    if (layout_hint(batched, &wanted))
        return arena_printf(arena, "%s, and add the batch axis", layout_hint(batched, &wanted));
    if (fits(unwrapped, &wanted))
        return "the last axis, of length 1, is missing; wrap each value in a list";
    if (fits_without_axis(given, 0, &wanted) || fits_without_axis(given, 1, &wanted))
        return is_v2 || call->is_columnar
                   ? "there is one axis too many"
                   : "there is one list too many: 'instances' is itself the batch axis";
    if (given.rank == wanted.rank) {
        int axis = wrong_axis(&given, &wanted);
        return axis < 0
                   ? NULL
                   : arena_printf(arena, "axis %d has length %" PRId64 ", and must have %" PRId64,
                                  axis, given.dims[axis], wanted.dims[axis]);
    }
    if (port_shape_for(port, ANY_ROWS, shape_count(&given), &reshaped))
        return arena_printf(arena, "the number of values is right; %s %s",
                            is_v2 ? "give the shape as" : "nest the lists as",
                            shape_string(&reshaped));
    return NULL;
}

void hint_at_shape(struct call *call, const struct input *input)
{
    if (call->error.code != ERROR_INVALID || input->images ||
        input->port->shape.rank == RANK_UNKNOWN)
        return;
    const char *hint = find_hint(call, input->tensor->shape, input->port);
    struct error cause = call->error;
    if (hint)
        call_fail(call, "%s: %s", cause.message, hint);
}
