/*
 * cuBLASLt's matrices are column-major, so it sees each of ours transposed. It is asked for
 * Y' = B' A', which moves no data: its A is our b, its B is our a, and its rows are our columns.
 */
#include "engine/cuda/libraries/multiply.h"

#include "engine/cuda/job.h"
#include "engine/cuda/stream.h"

#include <string.h>

/* The matrices of a call are along an axis of the grid that ends at 65,535. */
enum { MOST_MATRICES = 32768, SUGGESTIONS = 8, FULL_ALIGNMENT_BYTES = 256 };

/* An operand as cuBLASLt sees it. */
struct layout {
    int64_t is_transposed, leading, matrix_stride, alignment_bytes;
};

/* All but the number of rows. The fields have one size, so that the bytes can be compared. */
struct key {
    int64_t dtype, y_dtype, allows_tf32;
    int64_t count, depth, columns;
    struct layout a, b, y;
    int64_t has_bias, has_residual, activation_kind;
    int64_t epilogue; /* of the first of two forms */
};

struct product_job {
    struct job job;
    struct key key;
    struct multiplication work;
};

/* ---- Describing ------------------------------------------------------------------------------ */

/* The stride of an axis of length 1 means nothing, but cuBLASLt checks it all the same. */
static struct layout layout_of(const struct matrices *matrices, enum dtype dtype, int64_t count,
                               int64_t rows, int64_t columns)
{
    struct layout layout = {.is_transposed = columns > 1 && matrices->column_stride != 1,
                            .matrix_stride = count > 1 ? matrices->matrix_stride : 0};
    if (layout.is_transposed)
        layout.leading = matrices->column_stride;
    else
        layout.leading = rows > 1 ? matrices->row_stride : columns;
    uintptr_t bits =
        (uintptr_t)matrices->data | layout.matrix_stride * dtype_size(dtype) | FULL_ALIGNMENT_BYTES;
    layout.alignment_bytes = (int64_t)(bits & -bits);
    return layout;
}

/* These need no freeing, as they are made in place. */
struct description {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, y;
};

static cudaDataType_t type_of(int64_t dtype)
{
    return dtype == DTYPE_F16 ? CUDA_R_16F : dtype == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

/* Of our matrices of `rows` by `columns`. */
static cublasStatus_t describe_matrices(cublasLtMatrixLayout_t described,
                                        const struct layout *layout, int64_t dtype, int32_t count,
                                        int64_t rows, int64_t columns)
{
    cublasStatus_t status =
        cublasLtMatrixLayoutInit(described, type_of(dtype), layout->is_transposed ? rows : columns,
                                 layout->is_transposed ? columns : rows, layout->leading);
    if (!status && count > 1)
        status = cublasLtMatrixLayoutSetAttribute(described, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                  &count, sizeof count);
    if (!status && count > 1)
        status =
            cublasLtMatrixLayoutSetAttribute(described, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                             &layout->matrix_stride, sizeof layout->matrix_stride);
    return status;
}

static cublasStatus_t describe_operation(cublasLtMatmulDesc_t operation, const struct key *key,
                                         const void *bias)
{
    const struct {
        cublasLtMatmulDescAttributes_t name;
        int32_t value;
    } settings[] = {
        {CUBLASLT_MATMUL_DESC_TRANSA, key->b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N},
        {CUBLASLT_MATMUL_DESC_TRANSB, key->a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N},
        {CUBLASLT_MATMUL_DESC_EPILOGUE, bias ? (int32_t)key->epilogue : CUBLASLT_EPILOGUE_DEFAULT},
    };
    cublasStatus_t status = cublasLtMatmulDescInit(
        operation, key->allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUDA_R_32F);
    for (int i = 0; !status && i < COUNT_OF(settings); i++)
        status = cublasLtMatmulDescSetAttribute(operation, settings[i].name, &settings[i].value,
                                                sizeof settings[i].value);
    if (!status && bias)
        status = cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias,
                                                sizeof bias);
    return status;
}

/* cuBLASLt's GELU is the tanh form, which is this near to the other, and so within 16 bits' error.
 */
#define GELU_SLACK 1e-3f

/* CUBLASLT_EPILOGUE_DEFAULT if it has none that adds a bias and then applies the activation. */
static cublasLtEpilogue_t epilogue_for(const struct multiplication *work)
{
    enum activation_kind kind = work->activation.kind;
    if (work->bias && kind == ACTIVATION_NONE)
        return CUBLASLT_EPILOGUE_BIAS;
    if (work->bias && activation_is_relu(&work->activation))
        return CUBLASLT_EPILOGUE_RELU_BIAS;
    if (work->bias && work->y_dtype != DTYPE_F32 &&
        (kind == ACTIVATION_GELU || kind == ACTIVATION_GELU_TANH))
        return CUBLASLT_EPILOGUE_GELU_BIAS;
    return CUBLASLT_EPILOGUE_DEFAULT;
}

/* In the first of two forms, cuBLASLt does it all. */
static bool is_fused(const struct job *job, int form)
{
    return form < job->form_count - 1;
}

static cublasStatus_t describe(const struct product_job *product, int form,
                               struct description *description)
{
    const struct key *key = &product->key;
    int32_t count = (int32_t)key->count;
    int64_t rows = product->work.rows;
    cublasStatus_t status = describe_operation(
        &description->operation, key, is_fused(&product->job, form) ? product->job.bias : NULL);
    if (!status)
        status = describe_matrices(&description->a, &key->a, key->dtype, count, rows, key->depth);
    if (!status)
        status = describe_matrices(&description->b, &key->b, key->dtype, count, key->depth,
                                   key->columns);
    if (!status)
        status =
            describe_matrices(&description->y, &key->y, key->y_dtype, count, rows, key->columns);
    return status;
}

static cublasStatus_t describe_limits(cublasLtMatmulPreference_t limits, const struct key *key)
{
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } settings[] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, key->b.alignment_bytes},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, key->a.alignment_bytes},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, key->y.alignment_bytes},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, key->y.alignment_bytes},
        /* The other schemes keep partial sums in the type of the output. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, key->y_dtype != DTYPE_F32
                                                         ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                                         : CUBLASLT_REDUCTION_SCHEME_MASK},
    };
    uint64_t workspace_bytes = STREAM_WORKSPACE_BYTES;
    cublasStatus_t status = cublasLtMatmulPreferenceInit(limits);
    if (!status)
        status =
            cublasLtMatmulPreferenceSetAttribute(limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                 &workspace_bytes, sizeof workspace_bytes);
    for (int i = 0; !status && i < COUNT_OF(settings); i++)
        status = cublasLtMatmulPreferenceSetAttribute(limits, settings[i].name, &settings[i].value,
                                                      sizeof settings[i].value);
    return status;
}

/* ---- The job --------------------------------------------------------------------------------- */

_Static_assert(sizeof(cublasLtMatmulAlgo_t) <= sizeof(((struct algorithm){0}).words), "it fits");

static struct algorithm name_of(const cublasLtMatmulAlgo_t *given)
{
    struct algorithm algorithm = {LIBRARY_CUBLAS};
    cublasLtMatmulAlgoConfigGetAttribute(given, CUBLASLT_ALGO_CONFIG_ID, &algorithm.number,
                                         sizeof algorithm.number, NULL);
    memcpy(algorithm.words, given, sizeof *given);
    return algorithm;
}

/*
 * The heuristic is quick, so an algorithm from another size counts only if it is suggested again.
 */
static struct offer *ask(const struct job *job, int form, const struct algorithm *only)
{
    const struct product_job *product = (const struct product_job *)job;
    struct stream *stream = job->call->stream;
    struct description of = {0};
    cublasLtMatmulPreferenceOpaque_t limits = {0};
    cublasLtMatmulHeuristicResult_t results[SUGGESTIONS] = {0};
    int count = 0;
    cublasStatus_t status = describe(product, form, &of);
    if (!status)
        status = describe_limits(&limits, &product->key);
    if (!status)
        status = cublasLtMatmulAlgoGetHeuristic(stream->cublas, &of.operation, &of.b, &of.a, &of.y,
                                                &of.y, &limits, SUGGESTIONS, results, &count);
    if (!stream_check_cublas(stream, status, "plan the product (cublasLtMatmulAlgoGetHeuristic)",
                             job->call->error))
        return NULL;
    struct offer *offer = offer_create(sizeof *offer, job->call->error);
    for (int i = 0; offer && i < count; i++) {
        struct algorithm algorithm = name_of(&results[i].algo);
        if (results[i].state == CUBLAS_STATUS_SUCCESS &&
            (!only || memcmp(only, &algorithm, sizeof algorithm) == 0))
            offer->algorithms[offer->count++] = algorithm;
    }
    return offer;
}

bool finish_in_place(const struct call *call, const struct epilogue *epilogue)
{
    bool is_idle =
        !epilogue->bias && !epilogue->residual && epilogue->activation.kind == ACTIVATION_NONE;
    return is_idle || cuda_launched(call, launch_epilogue(cuda_stream(call), epilogue));
}

static bool finish(const struct call *call, const struct multiplication *work)
{
    struct epilogue epilogue = {
        work->y_dtype, work->count * work->rows, work->columns, work->y.data,
        work->bias,    work->residual,           work->y.data,  work->activation};
    return finish_in_place(call, &epilogue);
}

static bool launch(const struct job *job, int form, struct offer *offer, int index)
{
    const struct product_job *product = (const struct product_job *)job;
    const struct multiplication *work = &product->work;
    struct stream *stream = job->call->stream;
    const void *addend = is_fused(job, form) ? work->residual : NULL;
    float alpha = 1, beta = addend ? 1 : 0;
    cublasLtMatmulAlgo_t algorithm;
    memcpy(&algorithm, offer->algorithms[index].words, sizeof algorithm);
    struct description of = {0};
    cublasStatus_t status = describe(product, form, &of);
    if (!status)
        status =
            cublasLtMatmul(stream->cublas, &of.operation, &alpha, work->b.data, &of.b, work->a.data,
                           &of.a, &beta, addend ? addend : work->y.data, &of.y, work->y.data, &of.y,
                           &algorithm, stream->workspace, STREAM_WORKSPACE_BYTES, stream->queue);
    return stream_check_cublas(stream, status, "multiply (cublasLtMatmul)", job->call->error) &&
           (is_fused(job, form) || finish(job->call, work));
}

static bool audit(const struct job *job, int form, int32_t *differs)
{
    const struct product_job *product = (const struct product_job *)job;
    const struct multiplication *work = &product->work;
    const struct matrices *a = &work->a, *b = &work->b, *y = &work->y;
    bool has_own_gelu = is_fused(job, form) && product->key.epilogue == CUBLASLT_EPILOGUE_GELU_BIAS;
    struct product_audit audited = {
        {differs, work->dtype, work->y_dtype, product->key.allows_tf32,
         has_own_gelu ? GELU_SLACK : 0, job->bias, work->residual, y->data, work->activation},
        work->count,
        work->rows,
        work->depth,
        work->columns,
        a->data,
        b->data,
        {a->matrix_stride, a->row_stride, a->column_stride},
        {b->matrix_stride, b->row_stride, b->column_stride},
        {y->matrix_stride, y->row_stride, 1},
    };
    return cuda_launched(job->call, launch_product_audit(cuda_stream(job->call), &audited));
}

static bool multiply_at_once(const struct call *call, const struct multiplication *work)
{
    struct product_job product = {
        {call, &product.key, sizeof product.key, work->rows, 1, .bias = work->bias,
         .bias_bytes = work->columns * dtype_size(work->y_dtype), ask, launch, audit},
        {work->dtype, work->y_dtype, work->allows_tf32 && work->dtype == DTYPE_F32, work->count,
         work->depth, work->columns,
         layout_of(&work->a, work->dtype, work->count, work->rows, work->depth),
         layout_of(&work->b, work->dtype, work->count, work->depth, work->columns),
         layout_of(&work->y, work->y_dtype, work->count, work->rows, work->columns),
         work->bias != NULL, work->residual != NULL, work->activation.kind, epilogue_for(work)},
        *work,
    };
    bool is_activated = work->activation.kind != ACTIVATION_NONE;
    if (work->count == 1 &&
        (product.key.epilogue != CUBLASLT_EPILOGUE_DEFAULT || (work->residual && !is_activated))) {
        product.job.form_count = 2;
        product.job.activating_forms = is_activated;
        if (product.key.epilogue == CUBLASLT_EPILOGUE_GELU_BIAS)
            product.job.shortcut = "the GELU in cuBLASLt's epilogue";
    }
    return job_run(&product.job);
}

static void *skip(const void *data, enum dtype dtype, int64_t count)
{
    return data ? (char *)data + count * (int64_t)dtype_size(dtype) : NULL;
}

static bool overlap(const struct matrices *matrices, int64_t rows, int64_t columns)
{
    return matrices->matrix_stride <=
           (rows - 1) * matrices->row_stride + (columns - 1) * matrices->column_stride;
}

/* On capability 12, cuBLAS 13.1 may read out of bounds if the matrices of an operand overlap. */
static int64_t most_at_once(const struct call *call, const struct multiplication *all)
{
    bool is_risky =
        call->stream->device->gpu.capability / 10 == 12 &&
        (overlap(&all->a, all->rows, all->depth) || overlap(&all->b, all->depth, all->columns) ||
         overlap(&all->y, all->rows, all->columns));
    return is_risky ? 1 : MOST_MATRICES;
}

bool multiply(const struct call *call, const struct multiplication *multiplication)
{
    const struct multiplication *all = multiplication;
    if (all->count == 0 || all->rows == 0 || all->columns == 0)
        return true;
    if (all->depth == 0) {
        struct strided_copy zeros = {{3, {all->count, all->rows, all->columns}},
                                     dtype_size(all->y_dtype),
                                     .to = all->y.data,
                                     .to_strides = {all->y.matrix_stride, all->y.row_stride, 1}};
        return cuda_launched(call, launch_copy(cuda_stream(call), &zeros)) && finish(call, all);
    }
    for (int64_t first = 0, most = most_at_once(call, all); first < all->count; first += most) {
        struct multiplication some = *all;
        some.count = min_i64(most, all->count - first);
        some.a.data = skip(all->a.data, all->dtype, first * all->a.matrix_stride);
        some.b.data = skip(all->b.data, all->dtype, first * all->b.matrix_stride);
        some.y.data = skip(all->y.data, all->y_dtype, first * all->y.matrix_stride);
        some.residual = skip(all->residual, all->y_dtype, first * all->y.matrix_stride);
        if (!multiply_at_once(call, &some))
            return false;
    }
    return true;
}
