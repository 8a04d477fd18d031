/* What the kinds of convolution share. */
#ifndef INFERD_OPS_NETWORK_CONV_H
#define INFERD_OPS_NETWORK_CONV_H

#include "engine/ops/common/window.h"

#define CONV_ATTRIBUTES WINDOW_ATTRIBUTES "dilations:I kernel_shape:I group:i=1 "

/* Two for each weight and output pixel. */
double conv_flops(const struct call *call);

#endif
