/* Where RoiAlign and GridSample read their image, for calls that `infer` has accepted. */
#ifndef INFERD_OPS_NETWORK_SAMPLING_H
#define INFERD_OPS_NETWORK_SAMPLING_H

#include "engine/graph/call.h"

/* ---- RoiAlign -------------------------------------------------------------------------------- */

/* A rectangle of one image, by axis: rows, then columns. */
struct region {
    int64_t image, channels, sizes[2], bins[2];
    float starts[2], ends[2];
};

/* Its corners are x1, y1, x2, y2 from element `first` of the regions on. It may fail the call. */
bool region_read(const struct call *call, int64_t image, int64_t first, struct region *region);

/* The samples of one bin along one axis. */
struct samples {
    float start, length;
    int64_t count, size;
};

struct neighbours {
    int64_t places[2];
    double weights[2];
};

struct samples samples_of(const struct node *node, const struct region *region, int axis,
                          int64_t bin);

/* False if the sample is more than a pixel outside, and so counts as 0. */
bool neighbours_of(const struct samples *samples, int64_t index, struct neighbours *near);

/* ---- GridSample ------------------------------------------------------------------------------ */

enum sampling_mode { SAMPLING_LINEAR, SAMPLING_CUBIC, SAMPLING_NEAREST };
enum padding_mode { PADDING_ZEROS, PADDING_BORDER, PADDING_REFLECTION };

struct sampler {
    int rank;
    const int64_t *sizes;
    enum sampling_mode mode;
    enum padding_mode padding;
    bool align_corners;
    struct axis_taps {
        int count;
        int64_t places[4];
        double weights[4];
    } taps[MAX_RANK]; /* of the present point */
};

struct sampler sampler_of(const struct call *call);

/* Sets the taps along one axis. */
void sampler_place(struct sampler *sampler, int axis, float coordinate);

#endif
