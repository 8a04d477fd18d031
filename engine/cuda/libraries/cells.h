/* What the two kernels of RNN, GRU and LSTM share. */
#ifndef INFERD_CUDA_LIBRARIES_CELLS_H
#define INFERD_CUDA_LIBRARIES_CELLS_H

#include "engine/ops/network/recurrent.h"

/* Whether a node is such a layer, and one whose rules our cells have. cuDNN has fewer. */
bool cells_can_run(const struct node *node, struct recurrence *rnn);

/* Queues a copy of h or c, for all directions and rows. From NULL come zeros. */
bool cells_copy_state(const struct call *call, const struct recurrence *rnn, void *to,
                      const void *from);

#endif
