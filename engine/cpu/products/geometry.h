/* What the kernels of sliding windows share. All tensors are channels-last. */
#ifndef INFERD_CPU_PRODUCTS_GEOMETRY_H
#define INFERD_CPU_PRODUCTS_GEOMETRY_H

#include "engine/cpu/products/gemm.h"
#include "engine/cpu/products/staging.h"

/* The axes of a window that window_in_3d has filled out. */
enum { DEPTH, HEIGHT, WIDTH, WINDOW_AXES };

/* Puts axes of size 1 in front of those that a window has. */
struct window window_in_3d(const struct window *window);

/* The shape of W, if the node is a Conv that some kernel here can run; else NULL. */
const struct shape *conv_weight_shape(const struct node *node);

/* The same for a node that is known to be a convolution, of any type. */
const struct shape *conv_window_shape(const struct node *node);

/* A convolution as a product. Where dilation allows, the taps along the width are one long tap. */
struct conv_geometry {
    struct window window;
    bool is_padded;
    struct shape image; /* the one that the product reads: batch, the three axes, channels */
    struct gemm_input input;
    struct row_strides strides;
};

/* A kernel's `plan`, whose params are that geometry. */
void conv_plan(const struct call *call, struct kernel_plan *plan);

/* For a call so planned: its image, in scratch. NULL, with the error set, if that is refused. */
const void *conv_padded_image(const struct call *call, const struct staging *staging);

/* Filters are turned this many floats at a time, so that each is read in whole cache lines. */
enum { PACKING_FLOATS = 9 * 16 * 64 };

/* For a call to cpu_conv: pads the input, and gives the product of the first group. */
bool conv_as_product(const struct call *call, struct gemm *gemm);

#endif
