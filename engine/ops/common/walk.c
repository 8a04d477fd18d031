#include "engine/ops/common/walk.h"

#include "engine/base/numbers.h"
#include "engine/graph/call.h"

#include <string.h>

struct view view_dense(const struct shape *shape)
{
    struct view view = {0};
    shape_strides(shape, view.strides);
    return view;
}

struct view view_broadcast(const struct shape *shape, const struct shape *to)
{
    struct view dense = view_dense(shape), view = {0};
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            view.strides[to->rank - shape->rank + i] = dense.strides[i];
    return view;
}

/* Whether `axis` carries on where the outermost axis of the walk so far ends. */
static bool continues(const struct walk *walk, const struct view *views, int view_count, int axis)
{
    int last = walk->rank - 1;
    for (int v = 0; last >= 0 && v < view_count; v++)
        if (views[v].strides[axis] != walk->strides[last][v] * walk->dims[last])
            return false;
    return last >= 0;
}

void walk_start(struct walk *walk, const struct shape *shape, const struct view *views,
                int view_count, int64_t longest)
{
    *walk = (struct walk){.count = shape_count(shape), .longest = longest, .dims = {1}};
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->dims[axis] == 1)
            continue;
        if (continues(walk, views, view_count, axis)) {
            walk->dims[walk->rank - 1] *= shape->dims[axis];
            continue;
        }
        for (int v = 0; v < view_count; v++)
            walk->strides[walk->rank][v] = views[v].strides[axis];
        walk->dims[walk->rank++] = shape->dims[axis];
    }
    for (int v = 0; v < view_count; v++) {
        walk->at[v] = views[v].start;
        walk->step[v] = walk->strides[0][v];
    }
}

static void move(struct walk *walk, int axis, int64_t distance)
{
    walk->index[axis] += distance;
    for (int v = 0; v < WALK_MAX_VIEWS; v++)
        walk->at[v] += distance * walk->strides[axis][v];
}

void walk_start_inputs(struct walk *walk, const struct call *call, int64_t longest)
{
    const struct shape *shape = &call->out[0]->shape;
    struct view views[WALK_MAX_VIEWS] = {0};
    for (int i = 0; i < call->node->input_count; i++)
        if (call->in[i])
            views[i] = view_broadcast(&call->in[i]->shape, shape);
    walk_start(walk, shape, views, call->node->input_count, longest);
}

bool walk_next(struct walk *walk)
{
    walk->position += walk->length;
    if (walk->position >= walk->count)
        return false;
    move(walk, 0, walk->length);
    for (int axis = 0; walk->index[axis] == walk->dims[axis]; axis++) {
        move(walk, axis, -walk->dims[axis]);
        move(walk, axis + 1, 1);
    }
    walk->length = min_i64(walk->dims[0] - walk->index[0], walk->longest);
    return true;
}

/* Copies item i from one address to another, which may use `size`. */
#define COPY_SIZED(to_address, from_address, bytes)     \
    for (int64_t i = 0, size = (bytes); i < count; i++) \
    memcpy(to_address, from_address, size)

/* With a size that the compiler knows, each memcpy is one load and one store. */
#define COPY_EACH(to_address, from_address)                             \
    switch (item_bytes) {                                               \
    case 1: COPY_SIZED(to_address, from_address, 1); break;             \
    case 2: COPY_SIZED(to_address, from_address, 2); break;             \
    case 4: COPY_SIZED(to_address, from_address, 4); break;             \
    case 8: COPY_SIZED(to_address, from_address, 8); break;             \
    default: COPY_SIZED(to_address, from_address, (int64_t)item_bytes); \
    }
#define ITEM(base, place) ((char *)(base) + (place)*size)

void copy_strided(void *to, const void *from, int64_t step, int64_t count, size_t item_bytes)
{
    if (step == 1 && count > 0) {
        memcpy(to, from, count * item_bytes);
        return;
    }
    if (step == 0 && item_bytes <= sizeof(uint64_t) && count > 0) {
        uint64_t item; /* which, unlike `from`, no store can change */
        memcpy(&item, from, item_bytes);
        COPY_EACH(ITEM(to, i), &item)
        return;
    }
    COPY_EACH(ITEM(to, i), ITEM(from, i * step))
}

void copy_indexed(void *to, const void *from, const int64_t *places, int64_t count,
                  size_t item_bytes)
{
    COPY_EACH(ITEM(to, i), ITEM(from, places[i]))
}

void copy_scattered(void *to, const void *from, const int64_t *places, int64_t count,
                    size_t item_bytes)
{
    COPY_EACH(ITEM(to, places[i]), ITEM(from, i))
}

void copy_chosen(const struct tensor *to, const struct tensor *const from[3],
                 const struct walk *walk)
{
    size_t item_bytes = dtype_size(to->dtype);
    const uint8_t *condition = element_at(from[0], walk->at[0]);
    const void *a = element_at(from[1], walk->at[1]), *b = element_at(from[2], walk->at[2]);
    void *run = element_at(to, walk->position);
    int64_t count = walk->length, step = walk->step[0], a_step = walk->step[1],
            b_step = walk->step[2];
    COPY_EACH(ITEM(run, i), condition[i * step] ? ITEM(a, i * a_step) : ITEM(b, i * b_step))
}

/* A few of the source's rows at a time, so that each of its cache lines is fetched once. */
static void copy_transposed(char *to, const char *from, const struct walk *walk, int64_t size)
{
    enum { BAND_ROWS = 32 };
    int64_t rows = walk->dims[0], columns = walk->dims[1], step = walk->step[0];
    for (int64_t row = 0; row < rows; row += BAND_ROWS)
        for (int64_t column = 0; column < columns; column++)
            copy_strided(ITEM(to, column * rows + row), ITEM(from, row * step + column), step,
                         min_i64(BAND_ROWS, rows - row), size);
}

void copy_view(const struct tensor *to, const struct tensor *from, const struct shape *shape,
               const struct view *view)
{
    int64_t size = (int64_t)dtype_size(to->dtype);
    struct walk walk;
    walk_start(&walk, shape, view, 1, INT64_MAX);
    if (walk.rank == 2 && walk.strides[1][0] == 1 && walk.step[0] > 1 && walk.count > 0) {
        copy_transposed(to->data, element_at(from, view->start), &walk, size);
        return;
    }
    while (walk_next(&walk))
        copy_strided((char *)to->data + walk.position * size,
                     (const char *)from->data + walk.at[0] * size, walk.step[0], walk.length, size);
}

void copy_part(const struct tensor *whole, const struct tensor *part, int axis, int64_t offset,
               bool into_whole)
{
    if (tensor_count(part) == 0)
        return;
    const struct shape *shape = &whole->shape;
    int64_t outer = shape_span(shape, 0, axis), slab = shape_span(shape, axis + 1, shape->rank);
    size_t part_bytes = tensor_bytes(part) / outer, whole_bytes = tensor_bytes(whole) / outer;
    char *first = element_at(whole, offset * slab);
    for (int64_t i = 0; i < outer; i++) {
        char *in_whole = first + i * whole_bytes, *in_part = (char *)part->data + i * part_bytes;
        memcpy(into_whole ? in_whole : in_part, into_whole ? in_part : in_whole, part_bytes);
    }
}
