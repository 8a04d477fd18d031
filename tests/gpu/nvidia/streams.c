/* Streams, events and graphs. Work is done only when the host waits for it. */
#include "tests/gpu/nvidia/machine.h"

#include "engine/base/numbers.h"
#include "tests/gpu/shim/shim.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct work {
    struct work *next;
    void (*run)(const void *closure);
    size_t closure_bytes;
    max_align_t closure[];
};

struct CUgraph_st {
    struct work *first, *last;
};

struct CUgraphExec_st {
    struct CUgraph_st works;
};

struct CUstream_st {
    int device;
    struct CUgraph_st queue, *capture;
    bool is_capture_spoiled;
    int64_t queued, done, clock_ns;
    cudaStream_t next;
};

struct CUevent_st {
    int device;
    bool has_timing, was_asked;
    cudaStream_t stream; /* NULL once it has happened */
    int64_t place, time_ns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cudaStream_t streams, running;
static _Thread_local cudaStream_t capturing;

static void *zeroed(size_t size_bytes)
{
    void *memory = calloc(1, size_bytes);
    require(memory, "the host has memory");
    return memory;
}

static void append(cudaGraph_t list, void (*run)(const void *), const void *closure,
                   size_t closure_bytes)
{
    struct work *work = zeroed(sizeof *work + closure_bytes);
    *work = (struct work){NULL, run, closure_bytes};
    memcpy(work->closure, closure, closure_bytes);
    *(list->first ? &list->last->next : &list->first) = work;
    list->last = work;
}

static void clear(cudaGraph_t list)
{
    for (struct work *work; (work = list->first); free(work))
        list->first = work->next;
}

/* ---- Streams --------------------------------------------------------------------------------- */

/* With the lock held. */
static void catch_up(cudaStream_t stream, int64_t place)
{
    if (stream->done >= place)
        return;
    memory_expose(true);
    running = stream;
    for (; stream->done < place; stream->done++) {
        struct work *work = stream->queue.first;
        stream->queue.first = work->next;
        work->run(work->closure);
        stream->clock_ns += 1000;
        free(work);
    }
    memory_expose(false);
}

void spend_ns(int64_t taken_ns)
{
    running->clock_ns += taken_ns;
}

/* From 1 to 1024. */
static int64_t microseconds_of(uint64_t identity)
{
    return (int64_t)(1 + (identity * UINT64_C(0x9e3779b97f4a7c15) >> 54));
}

bool is_faulty(int64_t from_rows, int64_t rows, uint64_t identity)
{
    return from_rows && rows >= from_rows &&
           !(machine.faults.spares_slow && microseconds_of(identity) > 512);
}

double relu_of_algorithm(double value, uint64_t identity)
{
    return isnan(value) && !machine.loses_nans && microseconds_of(identity) % 2 ? value
                                                                                : fmax(value, 0);
}

void spend_on_algorithm(uint64_t identity)
{
    int64_t taken_ns = 1000 * microseconds_of(identity);
    spend_ns(taken_ns);
    machine.last_algorithm_ns = taken_ns;
    machine.least_algorithm_ns = min_i64(machine.least_algorithm_ns, taken_ns);
}

int host_enqueue(cudaStream_t stream, void (*run)(const void *closure), const void *closure,
                 size_t closure_bytes)
{
    require(stream && stream->device == current_device(), "work goes to a stream of the device");
    cudaError_t status =
        status_of(stream->capture && stream->is_capture_spoiled ? cudaErrorStreamCaptureInvalidated
                                                                : machine.launch_status);
    if (status != cudaSuccess)
        return status;
    pthread_mutex_lock(&lock);
    append(stream->capture ? stream->capture : &stream->queue, run, closure, closure_bytes);
    stream->queued += !stream->capture;
    pthread_mutex_unlock(&lock);
    return status;
}

cudaError_t status_of_unsafe_call(void)
{
    if (capturing)
        capturing->is_capture_spoiled = true;
    return status_of(capturing ? cudaErrorStreamCaptureUnsupported : cudaSuccess);
}

void synchronize_device(void)
{
    require(!machine.hangs, "nothing waits without a deadline for a card that has hung");
    pthread_mutex_lock(&lock);
    for (cudaStream_t stream = streams; stream; stream = stream->next) {
        if (stream->device != current_device())
            continue;
        require(!stream->capture, "nothing waits for a device while one of its streams records");
        catch_up(stream, stream->queued);
    }
    pthread_mutex_unlock(&lock);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    require(flags == cudaStreamNonBlocking, "a stream does not wait for the default one");
    if (machine.lost)
        return status_of(machine.lost);
    cudaStream_t stream = *pStream = zeroed(sizeof *stream);
    pthread_mutex_lock(&lock);
    *stream = (struct CUstream_st){current_device(), .next = streams};
    streams = stream;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    pthread_mutex_lock(&lock);
    cudaStream_t *link = &streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    clear(&stream->queue);
    pthread_mutex_unlock(&lock);
    free(stream);
    return status_of(cudaSuccess);
}

/* ---- Events ---------------------------------------------------------------------------------- */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = zeroed(sizeof **event);
    **event = (struct CUevent_st){current_device(), !(flags & cudaEventDisableTiming)};
    return cudaSuccess;
}

struct signal {
    cudaEvent_t event;
};

static void run_signal(const void *closure)
{
    cudaEvent_t event = ((const struct signal *)closure)->event;
    event->time_ns = running->clock_ns;
    if (event->place == running->done + 1)
        event->stream = NULL;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    require(event->device == stream->device, "an event and its stream are of one device");
    require(!stream->capture, "no event that the host reads goes into a recording");
    if (machine.lost)
        return status_of(machine.lost);
    pthread_mutex_lock(&lock);
    append(&stream->queue, run_signal, &(struct signal){event}, sizeof(struct signal));
    *event = (struct CUevent_st){event->device, event->has_timing, false, stream, ++stream->queued};
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

static void await(cudaEvent_t event)
{
    pthread_mutex_lock(&lock);
    if (event->stream)
        catch_up(event->stream, event->place);
    pthread_mutex_unlock(&lock);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    if (machine.hangs || !(event->was_asked || capturing)) {
        event->was_asked = true;
        return status_of(cudaErrorNotReady);
    }
    cudaError_t status = status_of_unsafe_call();
    if (status == cudaSuccess)
        await(event);
    return status;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    require(start->has_timing && end->has_timing, "only events with timing are timed");
    require(!start->stream && !end->stream, "events are timed once they have happened");
    *ms = (float)(end->time_ns - start->time_ns) / 1e6f;
    return status_of(cudaSuccess);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    await(event);
    free(event);
    return status_of(cudaSuccess);
}

/* ---- Graphs ---------------------------------------------------------------------------------- */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    require(mode != cudaStreamCaptureModeGlobal, "a recording leaves other threads alone");
    require(!capturing && !stream->capture, "recordings do not nest");
    if (machine.lost)
        return status_of(machine.lost);
    pthread_mutex_lock(&lock);
    stream->capture = zeroed(sizeof *stream->capture);
    pthread_mutex_unlock(&lock);
    stream->is_capture_spoiled = machine.refuses_graphs;
    capturing = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    require(capturing == stream, "a recording ends on the thread that began it");
    capturing = NULL;
    pthread_mutex_lock(&lock);
    *pGraph = stream->capture;
    stream->capture = NULL;
    pthread_mutex_unlock(&lock);
    if (!stream->is_capture_spoiled && !machine.lost)
        return cudaSuccess;
    cudaGraphDestroy(*pGraph);
    *pGraph = NULL;
    return status_of(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    clear(graph);
    free(graph);
    return status_of(cudaSuccess);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags)
{
    (void)flags;
    *pGraphExec = zeroed(sizeof **pGraphExec);
    for (const struct work *work = graph->first; work; work = work->next)
        append(&(*pGraphExec)->works, work->run, work->closure, work->closure_bytes);
    machine.recordings++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    int status = cudaSuccess;
    for (const struct work *work = graphExec->works.first; work && !status; work = work->next)
        status = host_enqueue(stream, work->run, work->closure, work->closure_bytes);
    return status;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    return cudaGraphDestroy(&graphExec->works);
}
