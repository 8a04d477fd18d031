/* The geometry of a convolution or a pooling, with auto_pad and ceil_mode resolved. */
#ifndef INFERD_OPS_WINDOW_H
#define INFERD_OPS_WINDOW_H

#include "engine/graph/call.h"

enum { MAX_SPATIAL_RANK = MAX_RANK - 2 };

/*
 * Tap k of output o reads input o * stride + k * dilation - pad_before, or padding if that is not
 * in [0, input). With ceil_mode the last window may reach past pad_after as well; AveragePool
 * never counts those taps.
 */
struct window_axis {
    int64_t input, output;
    int64_t kernel, stride, dilation;
    int64_t pad_before, pad_after;
};

struct window {
    int rank; /* spatial, so 2 for an image */
    bool channels_last;
    int64_t batch, in_channels, out_channels;
    int64_t groups; /* a pooling has one for each channel */
    struct window_axis axes[MAX_SPATIAL_RANK];
};

/*
 * These read the node's attributes and the shapes of X and W, and fail as `infer` does; so they
 * cannot fail once it has seen the same shapes. At load, sizes may be symbols or DIM_UNKNOWN, and
 * so may the pads that auto_pad derives from them.
 */
bool window_of_conv(const struct call *call, struct window *window);
bool window_of_pool(const struct call *call, struct window *window);

/*
 * The same for ConvTranspose, where tap k of input i adds to output i * stride + k * dilation -
 * pad_before, if that exists. Here a pad may be negative.
 */
bool window_of_conv_transpose(const struct call *call, struct window *window);

#endif
