/* Triton's metrics, made of ours. */
#ifndef INFERD_METRICS_TRITON_H
#define INFERD_METRICS_TRITON_H

#include "server/metrics/metrics.h"

/* Those of the models and the machine. */
void triton_write_metrics(struct metrics *metrics, struct text *text);

void triton_write_gpu_metrics(const struct gpu *const *gpus, int count, struct text *text);

#endif
