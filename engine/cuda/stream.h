/* A stream, as the rest of this back end sees it. See engine/runtime/stream.h for its rules. */
#ifndef INFERD_CUDA_STREAM_H
#define INFERD_CUDA_STREAM_H

#include "engine/cuda/device.h"
#include "engine/cuda/kernels/launch.h"

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

enum {
    STREAM_WORKSPACE_BYTES = 32 << 20, /* what cuBLASLt recommends from Hopper on */
    STAGE_COUNT = 4,
    STAGE_BYTES = 2 << 20,
};

struct stream {
    struct device *device;
    cudaStream_t queue;         /* all work goes here; nothing uses CUDA's default stream */
    struct launch_fault *fault; /* the same address on the host and on the device */
    bool is_busy;               /* it was entered since its last wait */
    cudaEvent_t drained;

    /* Copies pass through pinned memory in pieces, so that the host's share overlaps the bus's. */
    char *stages;
    cudaEvent_t stage_copied[STAGE_COUNT];
    int next_stage;

    cudaEvent_t *marks;
    int mark_count;

    cudnnHandle_t cudnn;
    cudnnDropoutDescriptor_t no_dropout; /* a recurrent layer takes one, even for inference */
    cublasLtHandle_t cublas;
    void *workspace; /* for one library call at a time */
    void *spare;     /* see stream_spare */
    size_t spare_bytes;

    struct method *methods;  /* see job.h; the latest used comes first */
    struct holdings *holder; /* of the recording that is being made, or NULL */
};

extern const struct stream_functions cuda_streams;

/* Returns when the stream is idle. Unlike `wait`, it leaves a fault for later. A failure that a
 * second try repeats is an ERROR_FATAL. */
bool stream_drain(struct stream *stream, struct error *error);

/* Likewise, a download. */
bool stream_fetch(struct stream *stream, void *to, const void *from, size_t size_bytes,
                  struct error *error);

/*
 * Device memory for a kernel that is never recorded, and learns only as it runs how much it needs.
 * It lasts until the next call. NULL, with the error set, if there is none.
 */
void *stream_spare(struct stream *stream, size_t size_bytes, struct error *error);

/* As in status.h. The libraries do not say if the device is lost, so these ask the stream. */
bool stream_check_cudnn(struct stream *stream, cudnnStatus_t status, const char *what,
                        struct error *error);
bool stream_check_cublas(struct stream *stream, cublasStatus_t status, const char *what,
                         struct error *error);

#endif
