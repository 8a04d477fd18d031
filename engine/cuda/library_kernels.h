/* All that a device knows of libraries/, which is built on its streams. */
#ifndef INFERD_CUDA_LIBRARY_KERNELS_H
#define INFERD_CUDA_LIBRARY_KERNELS_H

#include "engine/runtime/backend.h"

/* The kernel on cuDNN or cuBLASLt that accepts a node, or NULL. */
const struct kernel *cuda_library_kernel(const struct node *node);

#endif
