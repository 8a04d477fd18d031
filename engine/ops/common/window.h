/* The geometry of a convolution or a pooling, with auto_pad and ceil_mode resolved. */
#ifndef INFERD_OPS_COMMON_WINDOW_H
#define INFERD_OPS_COMMON_WINDOW_H

#include "engine/graph/call.h"

enum { MAX_SPATIAL_RANK = MAX_RANK - 2 };

/*
 * Tap k of output o reads input o * stride + k * dilation - pad_before, or padding if that is not
 * in [0, input). With ceil_mode, or if it is the only one, a pooling's last window may reach past
 * pad_after as well; AveragePool never counts those taps.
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

/* For MaxUnpool, whose sizes follow as those of ConvTranspose do. */
bool window_of_unpool(const struct call *call, struct window *window);

/* ---- For reference code ---------------------------------------------------------------------- */

#define WINDOW_ATTRIBUTES "auto_pad:s=NOTSET|VALID|SAME_UPPER|SAME_LOWER pads:I strides:I "

/* Takes stride, dilation and pads from the attributes. Rank, inputs and kernels must be set. */
bool window_slide(const struct call *call, struct window *window);

struct shape window_output_shape(const struct window *window);

/* Pixels in one channel of one image, and taps in the kernel. */
int64_t window_input_size(const struct window *window);
int64_t window_output_size(const struct window *window);
int64_t window_kernel_size(const struct window *window);

/* The window that reads what a transposed one writes: inputs and outputs change places. */
struct window window_reversed(const struct window *window);

struct window_tap {
    int64_t pixel, kernel; /* row-major places in the input and in the kernel */
};

/* Scratch for the taps of one output pixel, as from call_scratch. */
struct window_tap *window_taps_scratch(const struct call *call, const struct window *window);

/* Lists the taps of an output pixel that are not padding, in order, and returns their number. */
int64_t window_taps(const struct window *window, int64_t pixel, struct window_tap *taps);

/* Where an element lies in an image of `channels` by `size`: channel and pixel times these. */
struct window_steps {
    int64_t channel, pixel;
};

static inline struct window_steps window_steps(const struct window *window, int64_t channels,
                                               int64_t size)
{
    return window->channels_last ? (struct window_steps){1, channels}
                                 : (struct window_steps){size, 1};
}

#endif
