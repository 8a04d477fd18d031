/* A stream is a list of jobs, which are done when it is waited for. */
#include "tests/gpu/fake/fake.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct job {
    enum { JOB_KERNEL, JOB_UPLOAD, JOB_MARK, JOB_REPLAY } kind;
    struct job *next;

    struct call call; /* of a kernel, with the device's addresses */
    struct tensor *tensors;
    void *to, *staged; /* of an upload */
    size_t size_bytes, bus_bytes;
    int mark;
    const struct recording *recording;
};

struct recording {
    struct arena arena;
    struct job *first, *last;
};

struct stream {
    struct device *device;
    struct recording pending, *target; /* new jobs go to the target */
    struct workspace workspace;
    struct error fault;
    int64_t *marks_ns;
    int64_t bus_ns; /* made up, and added to the clock that marks read */
    int recording_count;
};

atomic_bool is_lost;
static atomic_bool has_faulted;
static atomic_int busy_streams;
static _Thread_local const struct stream *entered;

/* ---- Doing jobs ------------------------------------------------------------------------------ */

static bool is_on_device(const struct node *node, int operand)
{
    return operand >= node->input_count || !(node->op->shape_inputs & INPUT(operand));
}

static void spoil(const struct node *node, const struct tensor *result)
{
    bool is_joined = node_is(node, "FusedAttention") && node->inputs[0] == node->inputs[1];
    bool is_wrong = (setting_names("wrong", node->op->name) ||
                     (is_joined && setting_names("wrong", "joined"))) &&
                    (result->shape.rank ? result->shape.dims[0] : 1) >= setting("from_rows", 0) &&
                    (!setting("when_crowded", 0) || busy_streams > 1);
    double noise = dtype_in(result->dtype, DTYPES_FLOAT) ? setting("noise", 0) : 0;
    for (int64_t i = 0; (is_wrong || noise) && i < tensor_count(result); i++)
        tensor_set(result, i, tensor_get(result, i) * (1 + noise) + (is_wrong && i % 2 == 0));
    for (int64_t i = 0, count = setting("loses_nans", 0) ? tensor_count(result) : 0; i < count; i++)
        if (isnan(tensor_get(result, i)))
            tensor_set(result, i, 0);
}

static void compute(struct stream *stream, const struct job *job)
{
    const struct node *node = job->call.node;
    int count = node->input_count + node->output_count;
    int64_t start_ns = clock_now_ns();
    struct arena arena = {0};
    struct tensor *tensors = arena_copy(&arena, job->tensors, count * sizeof *tensors);
    struct tensor **operands = arena_new(&arena, struct tensor *, count);
    for (int i = 0; i < count; i++) {
        struct tensor *tensor = operands[i] = tensors[i].dtype ? &tensors[i] : NULL;
        if (!tensor || !is_on_device(node, i) || tensor_count(tensor) == 0)
            continue;
        tensor->data = device_resolve(stream->device, tensor->data, tensor_bytes(tensor));
        if (i < node->input_count && tensor->dtype == DTYPE_F32 &&
            tensor_get(tensor, 0) == setting("fatal", NAN))
            is_lost = true;
    }
    struct error error;
    struct call call = {node,
                        (const struct tensor *const *)operands,
                        operands + node->input_count,
                        &error,
                        &stream->workspace,
                        &(struct team){0}};
    /* Scratch that overlapped a tensor would spoil it. */
    memset(device_resolve(stream->device, job->call.device_scratch, 1), 0xff, 1);
    if (!node->op->run(&call) && !stream->fault.code)
        error_set(&stream->fault, error.code, "node '%s': %s", node->name, error.message);
    if (call.out[0])
        spoil(node, call.out[0]);
    if (call.out[0] && setting_names("slow", node->op->name))
        stream->bus_ns += 1000000 * tensor_count(call.out[0]);
    if (call.out[0] && setting_names("illegal", node->op->name) && tensor_count(call.out[0]) > 0 &&
        call.out[0]->shape.dims[0] >= setting("from_rows", 0))
        is_lost = has_faulted = true;
    workspace_pop(&stream->workspace, 0);
    arena_free(&arena);
    if (setting("delay_us", 0))
        usleep((useconds_t)setting("delay_us", 0));
    stream->device->busy_ns += clock_now_ns() - start_ns;
}

static void do_jobs(struct stream *stream, const struct recording *jobs)
{
    for (const struct job *job = jobs->first; job && !is_lost; job = job->next) {
        switch (job->kind) {
        case JOB_KERNEL: compute(stream, job); break;
        case JOB_REPLAY: do_jobs(stream, job->recording); break;
        case JOB_MARK: stream->marks_ns[job->mark] = clock_now_ns() + stream->bus_ns; break;
        case JOB_UPLOAD:
            stream->bus_ns += 1000 * (int64_t)job->bus_bytes;
            memcpy(device_resolve(stream->device, job->to, job->size_bytes), job->staged,
                   job->size_bytes);
        }
    }
}

static bool is_alive(struct error *error)
{
    if (has_faulted)
        return error_fail(error, ERROR_FATAL, "an illegal address was met (CUDA error 700)");
    return !is_lost || error_fail(error, ERROR_FATAL, "the fake GPU has fallen off its bus");
}

static bool wait_for(struct stream *stream, struct error *error)
{
    require(stream->target == &stream->pending, "nothing waits during a recording");
    if (setting_file_exists("unplug"))
        is_lost = true;
    busy_streams++;
    do_jobs(stream, &stream->pending);
    busy_streams--;
    arena_free(&stream->pending.arena);
    stream->pending = (struct recording){0};
    struct error fault = stream->fault;
    stream->fault.code = ERROR_NONE;
    if (fault.code)
        *error = fault;
    return is_alive(error) && !fault.code;
}

/* ---- Queueing them --------------------------------------------------------------------------- */

static struct job *add_job(struct stream *stream, struct job job)
{
    struct recording *list = stream->target;
    require(job.kind == JOB_KERNEL || list == &stream->pending, "only kernels are recorded");
    struct job *added = arena_copy(&list->arena, &job, sizeof job);
    *(list->last ? &list->last->next : &list->first) = added;
    return list->last = added;
}

bool stream_launch(const struct call *call)
{
    const struct node *node = call->node;
    struct stream *stream = call->stream;
    require(entered == stream, "a stream is entered before its kernels run");
    struct arena *arena = &stream->target->arena;
    struct job *job = add_job(stream, (struct job){JOB_KERNEL, .call = *call});
    job->tensors = arena_new(arena, struct tensor, node->input_count + node->output_count);
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const struct tensor *operand =
            i < node->input_count ? call->in[i] : call->out[i - node->input_count];
        if (operand)
            job->tensors[i] = *operand;
        if (operand && !is_on_device(node, i))
            job->tensors[i].data = arena_copy(arena, operand->data, tensor_bytes(operand));
    }
    if (call->may_search && (node_is(node, "MatMul") || node_is(node, "Conv")) &&
        stream->target == &stream->pending)
        gpu_note(&stream->device->gpu, setting("no_timings", 0) ? GPU_FAILED_SEARCH : GPU_SEARCH);
    static atomic_bool has_searched;
    if (call->may_search && !atomic_exchange(&has_searched, true))
        usleep((useconds_t)setting("search_ms", 0) * 1000);
    log_event(stream->device, "%s %s %s %s", call->may_search ? "search" : "kernel", node->op->name,
              call->out[0] ? dtype_name(call->out[0]->dtype) : "",
              call->out[0] ? shape_string(&call->out[0]->shape) : "");
    if (getenv("CUDA_LAUNCH_BLOCKING") && stream->target == &stream->pending) {
        do_jobs(stream, &stream->pending);
        stream->pending.first = stream->pending.last = NULL;
    }
    return is_alive(call->error);
}

static bool upload(struct stream *stream, void *to, const void *from, size_t size_bytes,
                   struct error *error)
{
    log_event(stream->device, "upload %zu", size_bytes);
    void *staged = arena_copy(&stream->pending.arena, from, size_bytes);
    add_job(stream, (struct job){JOB_UPLOAD, .to = to, .staged = staged, .size_bytes = size_bytes,
                                 .bus_bytes = size_bytes});
    return is_alive(error);
}

static bool upload_levels(struct stream *stream, void *to, const uint8_t *from, int64_t count,
                          const struct level_table *table, struct error *error)
{
    log_event(stream->device, "levels %zu", (size_t)count);
    bool is_wrong = setting_names("wrong", "levels");
    char *staged = arena_alloc(&stream->pending.arena, count, table->item_bytes);
    for (int64_t i = 0; i < count; i++)
        memcpy(staged + i * table->item_bytes,
               &table->values[i / table->run % table->channels][from[i] ^ is_wrong],
               table->item_bytes);
    add_job(stream, (struct job){JOB_UPLOAD, .to = to, .staged = staged,
                                 .size_bytes = count * table->item_bytes,
                                 .bus_bytes = setting_names("slow", "levels") ? 8 * count : count});
    return is_alive(error);
}

static bool download(struct stream *stream, void *to, const void *from, size_t size_bytes,
                     struct error *error)
{
    log_event(stream->device, "download %zu", size_bytes);
    if (!wait_for(stream, error))
        return false;
    memcpy(to, device_resolve(stream->device, from, size_bytes), size_bytes);
    return true;
}

static void forget(struct stream *stream, struct recording *recording)
{
    for (const struct job *job = stream->pending.first; job; job = job->next)
        require(job->recording != recording, "a recording is not forgotten before it has run");
    stream->recording_count--;
    arena_free(&recording->arena);
    free(recording);
}

static struct recording *record(struct stream *stream, bool (*launch)(void *context), void *context,
                                struct error *error)
{
    log_event(stream->device, "record");
    if (setting("no_graphs", 0)) {
        error_set(error, ERROR_SYSTEM, "cannot record (fakeEndCapture)");
        return NULL;
    }
    struct recording *recording = stream->target = calloc(1, sizeof *recording);
    stream->recording_count++;
    bool ok = launch(context);
    stream->target = &stream->pending;
    if (!ok)
        forget(stream, recording);
    return ok ? recording : NULL;
}

static bool replay(struct stream *stream, struct recording *recording, struct error *error)
{
    log_event(stream->device, "replay");
    static atomic_int replays;
    if (!setting("stale", 0) || ++replays < setting("stale", 0))
        add_job(stream, (struct job){JOB_REPLAY, .recording = recording});
    return is_alive(error);
}

static bool mark(struct stream *stream, int index, struct error *error)
{
    int64_t *marks_ns = realloc(stream->marks_ns, (index + 1) * sizeof *marks_ns);
    require(marks_ns, "the host has memory");
    stream->marks_ns = marks_ns;
    add_job(stream, (struct job){JOB_MARK, .mark = index});
    return is_alive(error);
}

static int64_t since_first_ns(struct stream *stream, int index)
{
    require(!stream->pending.first, "marks are read after a wait");
    return stream->marks_ns[index] - stream->marks_ns[0];
}

static bool enter(struct stream *stream, struct error *error)
{
    entered = stream;
    return is_alive(error);
}

static struct stream *open_stream(const struct backend *backend, struct error *error)
{
    if (!is_alive(error))
        return NULL;
    struct stream *stream = calloc(1, sizeof *stream);
    require(stream, "the host has memory");
    stream->device = (struct device *)backend;
    stream->target = &stream->pending;
    stream->workspace.limit_bytes = SIZE_MAX / 2;
    log_event(stream->device, "open");
    return stream;
}

static void close_stream(struct stream *stream)
{
    require(!stream->pending.first && !stream->recording_count, "a stream is empty when it closes");
    workspace_free(&stream->workspace);
    free(stream->marks_ns);
    free(stream);
}

const struct stream_functions fake_streams = {
    open_stream, close_stream, enter,  upload, upload_levels, download,
    wait_for,    record,       replay, forget, mark,          since_first_ns,
};
