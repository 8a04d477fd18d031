/* Which taps of a sliding window fall where. */
#ifndef INFERD_CPU_TAPS_H
#define INFERD_CPU_TAPS_H

#include "engine/ops/common/window.h"

struct tap_range {
    int64_t first, count;
    int64_t first_input; /* the place that the first one reads */
};

/* The taps of an output that read places from `low` to `high - 1`. */
static inline struct tap_range taps_between(const struct window_axis *axis, int64_t output,
                                            int64_t low, int64_t high)
{
    int64_t start = output * axis->stride - axis->pad_before;
    int64_t first = start >= low ? 0 : div_up(low - start, axis->dilation);
    int64_t end = axis->kernel;
    if (start + (end - 1) * axis->dilation >= high)
        end = div_up(max_i64(high - start, 0), axis->dilation);
    return (struct tap_range){first, max_i64(end - first, 0), start + first * axis->dilation};
}

/* What an average is divided by, along one axis. */
static inline int64_t counted_taps(const struct window_axis *axis, int64_t output,
                                   bool counts_padding)
{
    if (counts_padding)
        return taps_between(axis, output, -axis->pad_before, axis->input + axis->pad_after).count;
    return taps_between(axis, output, 0, axis->input).count;
}

#endif
