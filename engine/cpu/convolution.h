/* What the kernels of sliding windows share. All tensors are channels-last. */
#ifndef INFERD_CPU_CONVOLUTION_H
#define INFERD_CPU_CONVOLUTION_H

#include "engine/cpu/gemm.h"

/* The axes of a window that window_in_3d has filled out. */
enum { DEPTH, HEIGHT, WIDTH, WINDOW_AXES };

/* Puts axes of size 1 in front of those that a window has. */
struct window window_in_3d(const struct window *window);

/* The shape of W, if the node is a Conv that some kernel here can run; else NULL. */
const struct shape *conv_weight_shape(const struct node *node);

#endif
