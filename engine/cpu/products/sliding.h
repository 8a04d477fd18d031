/* Windows that are run a row of output at a time: direct convolution and pooling. */
#ifndef INFERD_CPU_PRODUCTS_SLIDING_H
#define INFERD_CPU_PRODUCTS_SLIDING_H

#include "engine/cpu/parallel.h"
#include "engine/cpu/products/geometry.h"

/* A call that is ready to be run some rows at a time. */
struct slider {
    const struct window *window;
    void (*routine)(const struct window_row *rows, int count);
    struct window_row row; /* what all rows have in common */
    double row_cost;
    int64_t list_length; /* of `inputs` and `first_taps`, for each row under way */

    /* Input row i, counted through the batch, is row i % ring_rows here. */
    const float *input;
    int64_t ring_rows;
};

/* A kernel's `plan`. */
void slider_plan(const struct call *call, struct kernel_plan *plan);

/* For a call so planned: all but the routine, and what only that reads. */
bool slider_start(const struct call *call, struct slider *slider);

/* The whole, for a call to cpu_depthwise or cpu_direct; and to cpu_pool. */
bool direct_slider(const struct call *call, struct slider *slider);
bool pool_slider(const struct call *call, struct slider *slider);

/* Writes the rows to `strip` or, if that is NULL, to their place in the call's output. */
void slider_run(const struct slider *slider, int64_t begin, int64_t end, float *strip, int lane);
void slider_run_all(const struct slider *slider, const struct team *team);

#endif
