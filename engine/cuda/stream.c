#include "engine/cuda/stream.h"

#include "engine/cuda/job.h"
#include "engine/cuda/status.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* To be woken takes tens of microseconds, which a short run notices and a long one does not. */
enum { SPIN_NS = 1500000, LONGEST_NAP_NS = 10000000 };

/* ---- Opening and closing --------------------------------------------------------------------- */

static bool fail_as_hung(const struct device *device, struct error *error)
{
    return error_fail(error, ERROR_FATAL,
                      "gpu:%d has hung: its work did not end within %g s (INFERD_GPU_TIMEOUT_S)",
                      device->gpu.index, (double)device->patience_ns / 1e9);
}

static bool use_device(struct stream *stream, struct error *error)
{
    if (stream->device->has_hung)
        return fail_as_hung(stream->device, error);
    return cuda_check(cudaSetDevice(stream->device->gpu.index), "use the device (cudaSetDevice)",
                      error);
}

static bool enter(struct stream *stream, struct error *error)
{
    if (!use_device(stream, error))
        return false;
    if (!stream->is_busy)
        device_count_busy(stream->device, 1);
    stream->is_busy = true;
    return true;
}

static void leave(struct stream *stream)
{
    if (stream->is_busy)
        device_count_busy(stream->device, -1);
    stream->is_busy = false;
}

static bool create_signal(cudaEvent_t *event, struct error *error)
{
    return cuda_check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "create an event",
                      error);
}

static bool pin(void **memory, size_t size_bytes, unsigned flags, struct error *error)
{
    cudaError_t status = cudaHostAlloc(memory, size_bytes, flags);
    if (cuda_check(status, "pin memory (cudaHostAlloc)", error))
        return true;
    *memory = NULL;
    if (status == cudaErrorMemoryAllocation)
        error_set(error, ERROR_BUSY, "cannot pin %zu bytes of the host's memory", size_bytes);
    return false;
}

static cudnnStatus_t start_cudnn(struct stream *stream)
{
    cudnnStatus_t status = cudnnCreate(&stream->cudnn);
    if (!status)
        status = cudnnSetStream(stream->cudnn, stream->queue);
    if (!status)
        status = cudnnCreateDropoutDescriptor(&stream->no_dropout);
    return status ? status
                  : cudnnSetDropoutDescriptor(stream->no_dropout, stream->cudnn, 0, NULL, 0, 0);
}

static bool fill(struct stream *stream, struct error *error)
{
    if (!use_device(stream, error) ||
        !cuda_check(cudaStreamCreateWithFlags(&stream->queue, cudaStreamNonBlocking),
                    "create a stream", error) ||
        !create_signal(&stream->drained, error) ||
        !pin((void **)&stream->stages, (size_t)STAGE_COUNT * STAGE_BYTES, cudaHostAllocDefault,
             error) ||
        !pin((void **)&stream->fault, sizeof *stream->fault, cudaHostAllocMapped, error))
        return false;
    *stream->fault = (struct launch_fault){0};
    for (int i = 0; i < STAGE_COUNT; i++)
        if (!create_signal(&stream->stage_copied[i], error))
            return false;
    return cuda_check(cudaMalloc(&stream->workspace, STREAM_WORKSPACE_BYTES),
                      "open a stream (cudaMalloc)", error) &&
           stream_check_cublas(stream, cublasLtCreate(&stream->cublas), "start (cublasLtCreate)",
                               error) &&
           stream_check_cudnn(stream, start_cudnn(stream), "start (cudnnCreate)", error);
}

/* Failures are ignored: the device may be lost, and there is nothing more to do about them. */
static void empty(struct stream *stream)
{
    struct device *device = stream->device;
    pthread_mutex_lock(&device->recording_lock);
    cudaSetDevice(device->gpu.index);
    methods_trim(stream, 0);
    if (stream->no_dropout)
        cudnnDestroyDropoutDescriptor(stream->no_dropout);
    if (stream->cudnn)
        cudnnDestroy(stream->cudnn);
    if (stream->cublas)
        cublasLtDestroy(stream->cublas);
    cudaFree(stream->workspace);
    cudaFree(stream->spare);
    cudaFreeHost(stream->stages);
    cudaFreeHost(stream->fault);
    for (int i = 0; i < stream->mark_count; i++)
        cudaEventDestroy(stream->marks[i]);
    for (int i = 0; i < STAGE_COUNT && stream->stage_copied[i]; i++)
        cudaEventDestroy(stream->stage_copied[i]);
    if (stream->drained)
        cudaEventDestroy(stream->drained);
    if (stream->queue)
        cudaStreamDestroy(stream->queue);
    cudaGetLastError();
    pthread_mutex_unlock(&device->recording_lock);
}

static void close_stream(struct stream *stream)
{
    leave(stream);
    if (!stream->device->has_hung)
        empty(stream);
    free(stream->marks);
    free(stream);
}

static struct stream *open_stream(const struct backend *backend, struct error *error)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream) {
        error_no_memory(error);
        return NULL;
    }
    stream->device = device_of(backend);
    pthread_mutex_lock(&stream->device->recording_lock);
    bool is_open = fill(stream, error);
    pthread_mutex_unlock(&stream->device->recording_lock);
    if (is_open)
        return stream;
    close_stream(stream);
    return NULL;
}

void *stream_spare(struct stream *stream, size_t size_bytes, struct error *error)
{
    if (size_bytes <= STREAM_WORKSPACE_BYTES)
        return stream->workspace;
    if (size_bytes > stream->spare_bytes) {
        const struct backend *backend = &stream->device->backend;
        if (!stream_drain(stream, error))
            return NULL;
        backend->release(backend, stream->spare);
        stream->spare = backend->allocate(backend, size_bytes);
        stream->spare_bytes = stream->spare ? size_bytes : 0;
    }
    if (!stream->spare)
        cuda_check(cudaErrorMemoryAllocation, "make a workspace", error);
    return stream->spare;
}

/* ---- Waiting --------------------------------------------------------------------------------- */

/* CUDA's own handlers would wait for the card. This one is newer, and so runs before them. */
static void exit_at_once(int status, void *unused)
{
    (void)unused;
    fflush(NULL);
    _exit(status);
}

/* CUDA has no wait with a deadline. Each nap is a small share of the wait so far. */
static bool await(struct stream *stream, cudaEvent_t event, struct error *error)
{
    struct device *device = stream->device;
    int64_t start_ns = clock_now_ns();
    cudaError_t status;
    while ((status = cudaEventQuery(event)) == cudaErrorNotReady) {
        cudaGetLastError();
        int64_t waited_ns = clock_now_ns() - start_ns;
        if (waited_ns > device->patience_ns && !atomic_exchange(&device->has_hung, true))
            on_exit(exit_at_once, NULL);
        if (device->has_hung)
            return fail_as_hung(device, error);
        if (waited_ns > SPIN_NS)
            nanosleep(&(struct timespec){0, min_i64(waited_ns / 64, LONGEST_NAP_NS)}, NULL);
    }
    return cuda_check(status, "finish the work on the GPU (cudaEventQuery)", error);
}

static bool signal_at_end(struct stream *stream, cudaEvent_t event, struct error *error)
{
    return cuda_check(cudaEventRecord(event, stream->queue), "queue an event (cudaEventRecord)",
                      error);
}

static bool drain_once(struct stream *stream, struct error *error)
{
    return use_device(stream, error) && signal_at_end(stream, stream->drained, error) &&
           await(stream, stream->drained, error);
}

bool stream_drain(struct stream *stream, struct error *error)
{
    struct error again;
    if (drain_once(stream, error))
        return true;
    /* A card that has left its bus gives no code that says so, but gives the same one for ever. */
    if (error->code == ERROR_SYSTEM && !drain_once(stream, &again))
        error->code = ERROR_FATAL;
    return false;
}

/* The end of a wait or a download, which has left the stream idle if it went well. */
static bool settle(struct stream *stream, bool went_well, struct error *error)
{
    struct launch_fault fault = *stream->fault;
    stream->fault->node = NULL;
    leave(stream);
    if (!went_well)
        return false;
    methods_trim(stream, METHODS_KEPT);
    return !fault.node ||
           error_fail(error, ERROR_INVALID,
                      "node '%.100s' (%s): %" PRId64
                      " is out of range for an axis of length %" PRId64,
                      fault.node->name, fault.node->op->name, fault.index, fault.size);
}

static bool wait_until_idle(struct stream *stream, struct error *error)
{
    return settle(stream, stream_drain(stream, error), error);
}

static bool library_failed(struct stream *stream, struct error *error)
{
    struct error found;
    if (!stream->holder && stream->drained && !stream_drain(stream, &found) &&
        found.code == ERROR_FATAL) {
        error_prefix(&found, "%s", error->message);
        *error = found;
    }
    return false;
}

bool stream_check_cudnn(struct stream *stream, cudnnStatus_t status, const char *what,
                        struct error *error)
{
    return cudnn_check(status, what, error) || library_failed(stream, error);
}

bool stream_check_cublas(struct stream *stream, cublasStatus_t status, const char *what,
                         struct error *error)
{
    return cublas_check(status, what, error) || library_failed(stream, error);
}

/* ---- Copies ---------------------------------------------------------------------------------- */

static char *stage_memory(const struct stream *stream, int stage)
{
    return stream->stages + (size_t)stage * STAGE_BYTES;
}

static size_t piece_bytes(size_t size_bytes, size_t offset)
{
    return size_bytes - offset < STAGE_BYTES ? size_bytes - offset : STAGE_BYTES;
}

static bool queue_copy(struct stream *stream, int stage, void *to, const void *from,
                       size_t size_bytes, enum cudaMemcpyKind kind, struct error *error)
{
    return cuda_check(cudaMemcpyAsync(to, from, size_bytes, kind, stream->queue),
                      "copy (cudaMemcpyAsync)", error) &&
           signal_at_end(stream, stream->stage_copied[stage], error);
}

static bool upload(struct stream *stream, void *to, const void *from, size_t size_bytes,
                   struct error *error)
{
    if (!enter(stream, error))
        return false;
    for (size_t offset = 0; offset < size_bytes; offset += STAGE_BYTES) {
        int stage = stream->next_stage;
        stream->next_stage = (stage + 1) % STAGE_COUNT;
        /* An event that was never queued counts as done. */
        if (!await(stream, stream->stage_copied[stage], error))
            return false;
        size_t bytes = piece_bytes(size_bytes, offset);
        memcpy(stage_memory(stream, stage), (const char *)from + offset, bytes);
        if (!queue_copy(stream, stage, (char *)to + offset, stage_memory(stream, stage), bytes,
                        cudaMemcpyHostToDevice, error))
            return false;
    }
    return true;
}

/* The table and the levels pass through the workspace, which no kernel holds from step to step. */
static bool upload_levels(struct stream *stream, void *to, const uint8_t *from, int64_t count,
                          const struct level_table *table, struct error *error)
{
    enum { PIECE_BYTES = STREAM_WORKSPACE_BYTES / 2 };
    uint8_t *levels = (uint8_t *)stream->workspace + PIECE_BYTES;
    bool ok = upload(stream, stream->workspace, table->values,
                     table->channels * sizeof *table->values, error);
    for (int64_t first = 0; ok && first < count; first += PIECE_BYTES) {
        struct widening widening = {levels,
                                    stream->workspace,
                                    (char *)to + first * table->item_bytes,
                                    table->item_bytes,
                                    min_i64(count - first, PIECE_BYTES),
                                    first % (table->run * table->channels),
                                    table->run,
                                    table->channels};
        ok = upload(stream, levels, from + first, widening.count, error) &&
             cuda_check(launch_widening(stream->queue, &widening),
                        "normalize the images (cudaLaunchKernel)", error);
    }
    return ok;
}

/* An upload that still reads a stage is earlier in the queue, so it needs no waiting for. */
bool stream_fetch(struct stream *stream, void *to, const void *from, size_t size_bytes,
                  struct error *error)
{
    for (size_t queued = 0, taken = 0; taken < size_bytes; taken += STAGE_BYTES) {
        for (; queued < size_bytes && queued - taken < (size_t)STAGE_COUNT * STAGE_BYTES;
             queued += STAGE_BYTES) {
            int stage = (int)(queued / STAGE_BYTES % STAGE_COUNT);
            if (!queue_copy(stream, stage, stage_memory(stream, stage), (const char *)from + queued,
                            piece_bytes(size_bytes, queued), cudaMemcpyDeviceToHost, error))
                return false;
        }
        int stage = (int)(taken / STAGE_BYTES % STAGE_COUNT);
        if (!await(stream, stream->stage_copied[stage], error))
            return false;
        memcpy((char *)to + taken, stage_memory(stream, stage), piece_bytes(size_bytes, taken));
    }
    return true;
}

static bool download(struct stream *stream, void *to, const void *from, size_t size_bytes,
                     struct error *error)
{
    return settle(stream, enter(stream, error) && stream_fetch(stream, to, from, size_bytes, error),
                  error);
}

/* ---- Recordings ------------------------------------------------------------------------------ */

struct recording {
    cudaGraphExec_t graph;
    struct holdings holdings;
};

static void forget(struct stream *stream, struct recording *recording)
{
    if (recording->graph && !stream->device->has_hung) {
        cudaSetDevice(stream->device->gpu.index);
        cudaGraphExecDestroy(recording->graph);
    }
    cudaGetLastError();
    holdings_release(&recording->holdings);
    free(recording);
}

static cudaGraphExec_t capture(struct stream *stream, bool (*launch)(void *context), void *context,
                               struct error *error)
{
    /* In the default mode, other threads could not so much as ask about their own events. */
    if (!use_device(stream, error) ||
        !cuda_check(cudaStreamBeginCapture(stream->queue, cudaStreamCaptureModeThreadLocal),
                    "record (cudaStreamBeginCapture)", error))
        return NULL;
    bool ok = launch(context);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    cudaError_t status = cudaStreamEndCapture(stream->queue, &graph);
    ok = ok && cuda_check(status, "record (cudaStreamEndCapture)", error) &&
         cuda_check(cudaGraphInstantiate(&ready, graph, 0), "record (cudaGraphInstantiate)", error);
    if (status == cudaSuccess)
        cudaGraphDestroy(graph);
    return ok ? ready : NULL;
}

static struct recording *record(struct stream *stream, bool (*launch)(void *context), void *context,
                                struct error *error)
{
    struct recording *recording = calloc(1, sizeof *recording);
    if (!recording) {
        error_no_memory(error);
        return NULL;
    }
    pthread_mutex_lock(&stream->device->recording_lock);
    stream->holder = &recording->holdings;
    recording->graph = capture(stream, launch, context, error);
    stream->holder = NULL;
    pthread_mutex_unlock(&stream->device->recording_lock);
    if (recording->graph)
        return recording;
    forget(stream, recording);
    return NULL;
}

static bool replay(struct stream *stream, struct recording *recording, struct error *error)
{
    return enter(stream, error) && cuda_check(cudaGraphLaunch(recording->graph, stream->queue),
                                              "replay a graph (cudaGraphLaunch)", error);
}

/* ---- Marks ----------------------------------------------------------------------------------- */

static bool set_mark(struct stream *stream, int mark, struct error *error)
{
    if (!enter(stream, error))
        return false;
    for (; stream->mark_count <= mark; stream->mark_count++) {
        cudaEvent_t *marks = reallocarray(stream->marks, mark + 1, sizeof *marks);
        if (!marks)
            return error_no_memory(error);
        stream->marks = marks;
        if (!cuda_check(cudaEventCreateWithFlags(&marks[stream->mark_count], cudaEventDefault),
                        "create an event", error))
            return false;
    }
    return signal_at_end(stream, stream->marks[mark], error);
}

static int64_t since_first_ns(struct stream *stream, int mark)
{
    float milliseconds = 0;
    cudaSetDevice(stream->device->gpu.index);
    cudaEventElapsedTime(&milliseconds, stream->marks[0], stream->marks[mark]);
    cudaGetLastError();
    return (int64_t)((double)milliseconds * 1e6);
}

const struct stream_functions cuda_streams = {
    .open = open_stream,
    .close = close_stream,
    .enter = enter,
    .upload = upload,
    .upload_levels = upload_levels,
    .download = download,
    .wait = wait_until_idle,
    .record = record,
    .replay = replay,
    .forget = forget,
    .mark = set_mark,
    .since_first_ns = since_first_ns,
};
