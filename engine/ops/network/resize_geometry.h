/* The geometry of Resize, one axis at a time. Places are fractions, so ties are decided exactly. */
#ifndef INFERD_OPS_NETWORK_RESIZE_GEOMETRY_H
#define INFERD_OPS_NETWORK_RESIZE_GEOMETRY_H

#include "engine/graph/call.h"

enum resize_input { RESIZE_X, RESIZE_ROI, RESIZE_SCALES, RESIZE_SIZES };
enum resize_mode { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC };

/* Whole numbers, of which the denominator is positive. They are doubles so as never to overflow. */
struct fraction {
    double numerator, denominator;
};

struct resize_axis {
    int64_t input, output;
    bool changes; /* if not, the axis is copied as it is */
    struct fraction scale;
    float roi_start, roi_end;
};

struct resize {
    enum resize_mode mode;
    int coordinates, rounding; /* the choices of the two attributes, for resize_taps */
    bool antialias, exclude_outside;
    float cubic_a;
    int rank;
    struct resize_axis axes[MAX_RANK]; /* all those of X, whatever the attribute `axes` names */
};

/* Whether the node's coordinates are those of a crop, the only ones that read its roi. */
bool resize_crops(const struct node *node);

/*
 * It fails as `infer` does. Import leaves a node its roi only if it crops; that is no shape input,
 * so for such a node the geometry is whole only while running.
 */
bool resize_of(const struct call *call, struct resize *resize);

/*
 * Output i of an axis is centred on input (i * step + start) / divisor. All three are whole, so
 * only the division rounds, and a place that is exactly on an input, or halfway between two, stays
 * so.
 */
struct resize_line {
    double step, start, divisor;
};

struct resize_line resize_line_of(const struct resize *resize, int axis);

static inline bool resize_shrinks(const struct resize_axis *axis)
{
    return axis->scale.numerator < axis->scale.denominator;
}

/* Antialiasing widens the filter by as much as the axis shrinks. */
double resize_stretch(const struct resize *resize, const struct resize_axis *axis);

/* The most taps that one output along this axis has. */
int64_t resize_most_taps(const struct resize *resize, int axis);

/*
 * Output `index` of an axis that changes is the sum of weights[k] times input *first + k, for k
 * below the result; all those inputs exist. The result is 0 outside a crop, where the output is
 * the attribute extrapolation_value.
 */
int64_t resize_taps(const struct resize *resize, int axis, int64_t index, int64_t *first,
                    double *weights);

/* Keys's cubic convolution kernel. */
double resize_cubic_weight(double distance, double a);

#endif
