/* A graph in cuDNN's backend API, and the engines that it offers for it. */
#ifndef INFERD_CUDA_LIBRARIES_ENGINES_H
#define INFERD_CUDA_LIBRARIES_ENGINES_H

#include "engine/cuda/job.h"

#include <cudnn.h>

enum { MAX_KNOBS = 15, MAX_PARTS = 24 + MAX_KNOBS, MAX_OPERANDS = 8 };

typedef cudnnBackendDescriptor_t descriptor;

/* Each does nothing once `*status` is a failure, so that one check serves a whole build. */
void descriptor_set(cudnnStatus_t *status, descriptor on, cudnnBackendAttributeName_t name,
                    cudnnBackendAttributeType_t type, int64_t count, const void *values);
void descriptor_set_link(cudnnStatus_t *status, descriptor on, cudnnBackendAttributeName_t name,
                         descriptor to);
void descriptor_finalize(cudnnStatus_t *status, descriptor made);

struct engine_rules {
    size_t workspace_bytes;
    bool allows_tensor_cores;
    bool allows_compiling; /* which takes too long for a request */
};

struct engines {
    struct offer offer;
    cudnnHandle_t handle; /* that plans */
    struct engine_rules rules;
    cudnnStatus_t status;

    /* A descriptor may point to those that it was made from, so all live as long as the plans. */
    descriptor parts[MAX_PARTS], graph;
    int part_count;
    uint32_t operands; /* a bit for each id that needs an address */
    descriptor configurations[MAX_OFFERED], plans[MAX_OFFERED];
};

/* NULL, with the error set, if memory is short. Its offer's `free` ends it. */
struct engines *engines_create(cudnnHandle_t handle, struct engine_rules rules,
                               struct error *error);

descriptor engines_add(struct engines *engines, cudnnBackendDescriptorType_t type);

struct described_tensor {
    int64_t id; /* below MAX_OPERANDS, unless it is virtual */
    enum dtype dtype;
    struct shape shape;
    int64_t strides[MAX_RANK];
    bool is_virtual, is_on_host;
};

/* One that is on the device lies on 16 bytes. */
descriptor engines_add_tensor(struct engines *engines, const struct described_tensor *described);
void engines_add_graph(struct engines *engines, const descriptor *operations, int count);

/* Ends the build, as a job's `ask` does. On failure it frees them. `what` is as in status.h. */
struct offer *engines_offer(struct engines *engines, const struct algorithm *only, const char *what,
                            struct error *error);

/* Does nothing if the engine has its plan. */
cudnnStatus_t engines_plan(struct engines *engines, int index);

/* Plans it the first time. `operands` are by id. */
cudnnStatus_t engines_launch(struct engines *engines, int index, cudnnHandle_t handle,
                             void *const *operands, void *workspace);

#endif
