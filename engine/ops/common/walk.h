/* Walks over broadcast or strided tensors a run of elements at a time, and copies such runs. */
#ifndef INFERD_OPS_COMMON_WALK_H
#define INFERD_OPS_COMMON_WALK_H

#include "engine/base/tensor.h"

/* Where the elements of some shape lie in a tensor, counted in elements. */
struct view {
    int64_t start;
    int64_t strides[MAX_RANK];
};

struct view view_dense(const struct shape *shape);

/* A dense tensor of `shape`, seen as the shape `to` that it broadcasts to. */
struct view view_broadcast(const struct shape *shape, const struct shape *to);

enum { WALK_MAX_VIEWS = 3 };

/*
 * Visits a shape in row-major order:
 *
 *     struct walk walk;
 *     walk_start(&walk, shape, views, 2, INT64_MAX);
 *     while (walk_next(&walk))
 *         ...
 *
 * Axes that are contiguous in every view are joined, so that runs are as long as they can be.
 */
struct walk {
    /* The run: `length` elements, from `position` in a dense tensor and from at[i] in view i. */
    int64_t position, length;
    int64_t at[WALK_MAX_VIEWS], step[WALK_MAX_VIEWS];

    /* Private. Axis 0 is the innermost here. */
    int rank;
    int64_t count, longest;
    int64_t dims[MAX_RANK], index[MAX_RANK], strides[MAX_RANK][WALK_MAX_VIEWS];
};

/* No run is longer than `longest`. */
void walk_start(struct walk *walk, const struct shape *shape, const struct view *views,
                int view_count, int64_t longest);
bool walk_next(struct walk *walk);

/* Over a call's output, with view i for input i. */
struct call;
void walk_start_inputs(struct walk *walk, const struct call *call, int64_t longest);

static inline void *element_at(const struct tensor *tensor, int64_t index)
{
    return (char *)tensor->data + index * (int64_t)dtype_size(tensor->dtype);
}

/* Copies items of any size to consecutive places. `step` counts items, and may be 0 or negative. */
void copy_strided(void *to, const void *from, int64_t step, int64_t count, size_t item_bytes);

/* to[i] = from[places[i]], and to[places[i]] = from[i] in rising order of i. */
void copy_indexed(void *to, const void *from, const int64_t *places, int64_t count,
                  size_t item_bytes);
void copy_scattered(void *to, const void *from, const int64_t *places, int64_t count,
                    size_t item_bytes);

/* For one run of a walk with a view of each: to = from[0] ? from[1] : from[2]. */
void copy_chosen(const struct tensor *to, const struct tensor *const from[3],
                 const struct walk *walk);

/* Fills `to` with the elements of a view of `from`. `shape` has as many elements as `to`. */
void copy_view(const struct tensor *to, const struct tensor *from, const struct shape *shape,
               const struct view *view);

/* Copies between a whole and its part from `offset` on along `axis`, which the part may lack. */
void copy_part(const struct tensor *whole, const struct tensor *part, int axis, int64_t offset,
               bool into_whole);

#endif
