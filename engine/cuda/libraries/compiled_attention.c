/*
 * cuDNN takes each row's length, and no mask. So a kernel of ours reads the lengths off the mask,
 * and another computes afresh any row whose mask does more than hide padding.
 */
#include "engine/cuda/libraries/compiled_attention.h"

#include "engine/cuda/libraries/engines.h"
#include "engine/cuda/libraries/libraries.h"
#include "engine/cuda/status.h"
#include "engine/cuda/stream.h"

#include <stdlib.h>
#include <string.h>

enum { FORM_COMPILED, FORM_PLAIN, FORMS };

/* The ids of the operands. The mask's is left unused. */
enum { SCALE = ATTENTION_PARTS, QUERY_COUNTS, KEY_COUNTS, OPERANDS };

struct attention_job {
    struct job job;
    struct attention_problem problem;
    struct attending work;
    bool (*plain)(const struct call *call);
};

/* ---- Describing ------------------------------------------------------------------------------ */

/* Only the keys have a column for each token. */
static int64_t stride_of(const struct fused_attention *attention, enum attention_part part,
                         int axis)
{
    return attention->views[part].strides[part == ATTENTION_K && axis >= 2 ? 5 - axis : axis];
}

static struct shape shape_of(const struct attention_problem *problem, int64_t rows,
                             enum attention_part part)
{
    bool has_keys = part == ATTENTION_K || part == ATTENTION_V;
    return (struct shape){4,
                          {rows, problem->heads, has_keys ? problem->keys : problem->queries,
                           part <= ATTENTION_K ? problem->depth : problem->width}};
}

static struct attention_problem problem_of(const struct call *call,
                                           const struct fused_attention *attention)
{
    struct attention_problem problem = {call->out[0]->dtype,
                                        attention->heads.dims[1],
                                        attention->queries,
                                        attention->keys,
                                        attention->depth,
                                        attention->width,
                                        call->in[ATTENTION_MASK] != NULL};
    for (int part = 0; part < ATTENTION_PARTS; part++) {
        struct shape shape = shape_of(&problem, attention->heads.dims[0], part);
        const struct tensor *tensor = part == ATTENTION_Y ? call->out[0] : call->in[part];
        /* The stride of an axis of length 1 means nothing, but cuDNN checks it all the same. */
        for (int axis = 0; axis < 3; axis++)
            problem.strides[part][axis] = part != ATTENTION_MASK && shape.dims[axis] == 1
                                              ? tensor_count(tensor)
                                              : stride_of(attention, part, axis);
    }
    return problem;
}

bool compiled_attention_applies(const struct call *call, const struct fused_attention *attention)
{
    bool applies = call->out[0]->dtype != DTYPE_F32 && attention->heads.rank == 2 &&
                   attention->queries > 1 && attention->keys > 1 && attention->depth > 0 &&
                   (attention->depth | attention->width) % 8 == 0 &&
                   max_i64(attention->depth, attention->width) <= ATTENDING_MAX_DEPTH;
    if (!applies)
        return false;
    struct attention_problem problem = problem_of(call, attention);
    for (int part = 0; part < ATTENTION_PARTS; part++) {
        const int64_t *strides = problem.strides[part];
        applies &= part == ATTENTION_MASK ||
                   (stride_of(attention, part, 3) == 1 && strides[0] && strides[1] && strides[2] &&
                    (strides[0] | strides[1] | strides[2] | attention->views[part].start) % 8 == 0);
    }
    return applies;
}

/* So that each list of counts lies on 16 bytes. */
static int64_t counted_rows(const struct fused_attention *attention)
{
    return round_up(attention->heads.dims[0], 4);
}

size_t compiled_attention_reserve(const struct fused_attention *attention, struct kernel_plan *plan)
{
    return scratch_reserve(plan, DTYPE_I32,
                           &(struct shape){2, {2 + ATTENDING_PARTS, counted_rows(attention)}});
}

static void add_graph(struct engines *engines, const struct attention_problem *problem,
                      int64_t rows)
{
    static const cudnnBackendAttributeName_t names[OPERANDS] = {
        [ATTENTION_Q] = CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC,
        [ATTENTION_K] = CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
        [ATTENTION_V] = CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC,
        [ATTENTION_Y] = CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
        [SCALE] = CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
        [QUERY_COUNTS] = CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC,
        [KEY_COUNTS] = CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC,
    };
    descriptor tensors[OPERANDS] = {0};
    for (int id = 0; id < (problem->has_lengths ? OPERANDS : QUERY_COUNTS); id++) {
        struct described_tensor tensor = {id,
                                          id == SCALE ? DTYPE_F32 : DTYPE_I32,
                                          {4, {id == SCALE ? 1 : rows, 1, 1, 1}},
                                          {1, 1, 1, 1},
                                          .is_on_host = id == SCALE};
        if (id < ATTENTION_PARTS) {
            tensor.dtype = problem->dtype;
            tensor.shape = shape_of(problem, rows, id);
            memcpy(tensor.strides, problem->strides[id], sizeof problem->strides[id]);
        }
        tensors[id] = id == ATTENTION_MASK ? NULL : engines_add_tensor(engines, &tensor);
    }
    descriptor operation = engines_add(engines, CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
    for (int id = 0; id < OPERANDS; id++)
        if (tensors[id])
            descriptor_set_link(&engines->status, operation, names[id], tensors[id]);
    descriptor_finalize(&engines->status, operation);
    engines_add_graph(engines, &operation, 1);
}

/* ---- Compiling ------------------------------------------------------------------------------- */

struct offer *attention_compile(cudnnHandle_t handle, const struct attention_problem *problem,
                                int64_t rows, struct error *error)
{
    static const char what[] = "compile the attention (cudnnBackendFinalize)";
    struct engine_rules rules = {STREAM_WORKSPACE_BYTES, true, .allows_compiling = true};
    struct engines *engines = engines_create(handle, rules, error);
    if (!engines)
        return NULL;
    add_graph(engines, problem, rows);
    struct offer *offer = engines_offer(engines, NULL, what, error);
    if (!offer || (offer->count > 0 && cudnn_check(engines_plan(engines, 0), what, error)))
        return offer;
    if (offer->count == 0)
        error_set(error, ERROR_UNSUPPORTED, "cuDNN offers no engine, as when it cannot load NVRTC");
    offer->free(offer);
    return NULL;
}

/*
 * To compile takes about half a second, so a device's streams and models share each kernel, and it
 * lasts as long as the device. A plan is not safe for two threads, so it is launched under the
 * lock.
 */
struct compiled_attention {
    struct compiled_attention *next;
    struct attention_problem problem;
    int64_t rows;
    struct engines *engines;
};

struct compiled_offer {
    struct offer offer;
    struct engines *engines;
};

static struct engines *find_compiled(const struct attention_job *job)
{
    struct device *device = job->job.call->stream->device;
    pthread_mutex_lock(&device->compiled_lock);
    const struct compiled_attention *each = device->compiled;
    while (each && (each->rows != job->job.size ||
                    memcmp(&each->problem, &job->problem, sizeof job->problem) != 0))
        each = each->next;
    pthread_mutex_unlock(&device->compiled_lock);
    return each ? each->engines : NULL;
}

static struct engines *compile(const struct attention_job *job)
{
    const struct call *call = job->job.call;
    struct device *device = call->stream->device;
    struct compiled_attention *added = malloc(sizeof *added);
    if (!added) {
        error_no_memory(call->error);
        return NULL;
    }
    /* To load a kernel may wait for the whole device. */
    pthread_mutex_lock(&device->recording_lock);
    struct engines *engines = NULL;
    if (device->compiler ||
        cudnn_check(cudnnCreate(&device->compiler), "start (cudnnCreate)", call->error))
        engines = (struct engines *)attention_compile(device->compiler, &job->problem,
                                                      job->job.size, call->error);
    pthread_mutex_unlock(&device->recording_lock);
    if (!engines) {
        free(added);
        return NULL;
    }
    pthread_mutex_lock(&device->compiled_lock);
    *added = (struct compiled_attention){device->compiled, job->problem, job->job.size, engines};
    device->compiled = added;
    pthread_mutex_unlock(&device->compiled_lock);
    return engines;
}

/* ---- The job --------------------------------------------------------------------------------- */

static bool read_mask(const struct attention_job *job)
{
    const struct call *call = job->job.call;
    return cuda_launched(call, launch_mask_reading(cuda_stream(call), &job->work));
}

/* Of the first row. A model whose mask is causal, or holds a bias, is not worth compiling for. */
static bool only_pads(const struct attention_job *job)
{
    const struct call *call = job->job.call;
    int32_t flags[ATTENDING_PARTS], none[ATTENDING_PARTS] = {0};
    return !job->work.mask.data ||
           (read_mask(job) &&
            stream_fetch(call->stream, flags, job->work.is_irregular, sizeof flags, call->error) &&
            memcmp(flags, none, sizeof flags) == 0);
}

/* Only a search asks for the first form without naming an algorithm. */
static struct offer *ask(const struct job *job, int form, const struct algorithm *only)
{
    const struct attention_job *attention = (const struct attention_job *)job;
    struct engines *engines = NULL;
    if (form == FORM_COMPILED && (only || only_pads(attention))) {
        engines = find_compiled(attention);
        if (!engines && !only && !(engines = compile(attention)))
            return NULL;
    }
    struct compiled_offer *made =
        (struct compiled_offer *)offer_create(sizeof *made, job->call->error);
    if (!made)
        return NULL;
    made->offer.count = engines || form == FORM_PLAIN;
    made->engines = engines;
    if (engines)
        made->offer.algorithms[0] = engines->offer.algorithms[0];
    return &made->offer;
}

static bool launch(const struct job *job, int form, struct offer *offer, int index)
{
    const struct attention_job *attention = (const struct attention_job *)job;
    const struct attending *work = &attention->work;
    const struct call *call = job->call;
    struct stream *stream = call->stream;
    if (form == FORM_PLAIN)
        return attention->plain(call);
    if (work->mask.data && !read_mask(attention))
        return false;
    _Alignas(16) float scale = work->scale;
    void *operands[OPERANDS] = {work->q.data, work->k.data, work->v.data,       NULL,
                                work->y.data, &scale,       work->query_counts, work->key_counts};
    pthread_mutex_lock(&stream->device->compiled_lock);
    cudnnStatus_t status = engines_launch(((struct compiled_offer *)offer)->engines, index,
                                          stream->cudnn, operands, stream->workspace);
    pthread_mutex_unlock(&stream->device->compiled_lock);
    return stream_check_cudnn(stream, status, "attend (cudnnBackendExecute)", call->error) &&
           (!work->mask.data || cuda_launched(call, launch_irregular_rows(stream->queue, work)));
}

static bool audit(const struct job *job, int form, int32_t *differs)
{
    (void)form;
    const struct attending *work = &((const struct attention_job *)job)->work;
    return cuda_launched(job->call, launch_attention_audit(cuda_stream(job->call), work, differs));
}

static struct attended operand_of(const struct fused_attention *attention, enum attention_part part,
                                  const struct tensor *tensor)
{
    struct attended operand = {tensor ? element_at(tensor, attention->views[part].start) : NULL};
    for (int axis = 0; axis < 4; axis++)
        operand.strides[axis] = stride_of(attention, part, axis);
    return operand;
}

bool compiled_attention_run(const struct call *call, const struct fused_attention *attention,
                            int32_t *counts, bool (*plain)(const struct call *call))
{
    /* cuDNN has no such kernel for older cards. */
    if (!gpu_has_tf32_and_bf16(&call->stream->device->gpu))
        return plain(call);
    int64_t rows = attention->heads.dims[0];
    struct attention_job job = {
        {call, &job.problem, sizeof job.problem, rows, FORMS, "cuDNN's fused attention", .ask = ask,
         launch, audit},
        problem_of(call, attention),
        {call->out[0]->dtype, rows, attention->heads.dims[1], attention->queries, attention->keys,
         attention->depth, attention->width,
         operand_of(attention, ATTENTION_Q, call->in[ATTENTION_Q]),
         operand_of(attention, ATTENTION_K, call->in[ATTENTION_K]),
         operand_of(attention, ATTENTION_V, call->in[ATTENTION_V]),
         operand_of(attention, ATTENTION_MASK, call->in[ATTENTION_MASK]),
         operand_of(attention, ATTENTION_Y, call->out[0]), attention->scale, attention->nan_to_zero,
         counts, counts + counted_rows(attention), counts + 2 * counted_rows(attention)},
        plain,
    };
    return job_run(&job.job);
}
