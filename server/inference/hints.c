/* Finds the mistake by undoing each in turn. */
#include "server/inference/hints.h"

#include "server/processing/ports.h"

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

static enum hint_kind find_misplaced_channels(struct shape given, const struct shape *wanted)
{
    int last = given.rank - 1, first = given.rank - 3;
    if (first < 0 || first > 1)
        return HINT_NONE;
    if (given.dims[last] <= 4 && fits(move_axis(given, last, first), wanted))
        return HINT_CHANNELS_LAST;
    if (given.dims[first] <= 4 && fits(move_axis(given, first, last), wanted))
        return HINT_CHANNELS_FIRST;
    return HINT_NONE;
}

struct hint hint_find(const struct shape *given, const struct port *port, bool takes_any_rows)
{
    struct hint hint = {.wanted = port->shape};
    const struct shape *wanted = &hint.wanted;
    if (wanted->rank == RANK_UNKNOWN)
        return hint;
    if (takes_any_rows)
        hint.wanted.dims[0] = -1;

    struct shape batched = add_axis(*given, 0);
    if ((hint.kind = find_misplaced_channels(*given, wanted)))
        return hint;
    if (fits(batched, wanted))
        return (struct hint){HINT_NO_BATCH_AXIS};
    if ((hint.kind = find_misplaced_channels(batched, wanted)))
        return (struct hint){hint.kind, .lacks_batch_axis_too = true};
    if (fits(add_axis(*given, given->rank), wanted))
        return (struct hint){HINT_NO_LAST_AXIS};
    if (fits_without_axis(*given, 0, wanted) || fits_without_axis(*given, 1, wanted))
        return (struct hint){HINT_EXTRA_AXIS};
    if (given->rank == wanted->rank && (hint.axis = wrong_axis(given, wanted)) >= 0) {
        hint.kind = HINT_WRONG_LENGTH;
        hint.given_length = given->dims[hint.axis];
    } else if (given->rank != wanted->rank &&
               port_shape_for(port, ANY_ROWS, shape_count(given), &hint.wanted)) {
        hint.kind = HINT_WRONG_SHAPE;
    }
    return hint;
}
