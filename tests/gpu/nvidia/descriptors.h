/* What cuDNN's backend descriptors were told, most of which it will not say again. */
#ifndef INFERD_TESTS_DESCRIPTORS_H
#define INFERD_TESTS_DESCRIPTORS_H

#include "engine/base/dtype.h"

#include <cudnn.h>
#include <stdbool.h>

typedef cudnnBackendDescriptor_t descriptor;

/* Returns how many values cuDNN accepted for the attribute, or 0 and leaves `values` alone. */
int64_t descriptor_recall(descriptor from, cudnnBackendAttributeName_t name, void *values);

/* NULL if it was not set. */
descriptor descriptor_link(descriptor from, cudnnBackendAttributeName_t name);

/* That of a plan. */
descriptor descriptor_graph(descriptor plan);

/* That of a tensor. */
enum dtype descriptor_dtype(descriptor tensor);

/* attention.c */
bool attention_is_planned(descriptor plan);
cudnnStatus_t attention_execute(cudnnHandle_t handle, descriptor plan, descriptor pack);

/* Defined by what runs plans, and called for every descriptor. */
void descriptor_destroyed(descriptor destroyed);

#endif
