/* cublasLtMatmul as documented: D = alpha op(A) op(B) + beta C + bias, and the activation, all
 * column-major. */
#include "engine/base/numbers.h"
#include "tests/gpu/nvidia/machine.h"
#include "tests/gpu/shim/shim.h"

#include <cublasLt.h>
#include <math.h>
#include <stdlib.h>

static const uint64_t NUMBERS[] = {1, 2, 3, 66};

struct cublasLtContext {
    int device;
};

struct matrix {
    void *data;
    enum dtype dtype;
    int64_t rows, columns, leading, batch_stride;
    int32_t batch_count;
};

struct matmul {
    struct matrix a, b, c, d;
    int32_t transposes_a, transposes_b, compute_type, epilogue;
    const void *bias;
    float alpha, beta;
    uint64_t algorithm;
};

#define READ(getter, from, name, field) \
    require(getter(from, name, &(field), sizeof(field), NULL) == 0, "cuBLASLt gives " #name)
#define READ_LAYOUT(name, field) \
    READ(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_##name, field)
#define READ_OPERATION(name, field) \
    READ(cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_##name, field)

static struct matrix matrix_of(cublasLtMatrixLayout_t layout)
{
    struct matrix matrix = {0};
    int32_t type, order;
    READ_LAYOUT(TYPE, type);
    READ_LAYOUT(ORDER, order);
    READ_LAYOUT(ROWS, matrix.rows);
    READ_LAYOUT(COLS, matrix.columns);
    READ_LAYOUT(LD, matrix.leading);
    READ_LAYOUT(BATCH_COUNT, matrix.batch_count);
    READ_LAYOUT(STRIDED_BATCH_OFFSET, matrix.batch_stride);
    require(order == CUBLASLT_ORDER_COL &&
                (type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF),
            "a matrix is column-major floats, the only kind that takes epilogues");
    require(matrix.rows > 0 && matrix.columns > 0 && matrix.leading >= matrix.rows,
            "a matrix is not empty, and its columns do not overlap");
    matrix.dtype = type == CUDA_R_16F ? DTYPE_F16 : type == CUDA_R_16BF ? DTYPE_BF16 : DTYPE_F32;
    return matrix;
}

static bool lie_apart(const struct matrix *matrix)
{
    return matrix->batch_count == 1 ||
           matrix->batch_stride >= (matrix->columns - 1) * matrix->leading + matrix->rows;
}

static struct matmul matmul_of(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                               cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                               cublasLtMatrixLayout_t d)
{
    struct matmul it = {matrix_of(a), matrix_of(b), matrix_of(c), matrix_of(d)};
    int32_t scale_type;
    READ_OPERATION(TRANSA, it.transposes_a);
    READ_OPERATION(TRANSB, it.transposes_b);
    READ_OPERATION(COMPUTE_TYPE, it.compute_type);
    READ_OPERATION(SCALE_TYPE, scale_type);
    READ_OPERATION(EPILOGUE, it.epilogue);
    READ_OPERATION(BIAS_POINTER, it.bias);
    require((it.transposes_a ? it.a.columns : it.a.rows) == it.d.rows &&
                (it.transposes_b ? it.b.rows : it.b.columns) == it.d.columns &&
                (it.transposes_a ? it.a.rows : it.a.columns) ==
                    (it.transposes_b ? it.b.columns : it.b.rows) &&
                it.c.rows == it.d.rows && it.c.columns == it.d.columns,
            "the matrices' sizes fit together");
    require(it.a.batch_count == it.d.batch_count && it.b.batch_count == it.d.batch_count &&
                it.c.batch_count == it.d.batch_count && it.d.batch_count <= UINT16_MAX,
            "all four have one batch count, which a grid can hold");
    require(scale_type == CUDA_R_32F && it.a.dtype == it.b.dtype && it.c.dtype == it.d.dtype &&
                (it.a.dtype == it.d.dtype || it.d.dtype == DTYPE_F32) &&
                (it.compute_type == CUBLAS_COMPUTE_32F ||
                 (it.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32 && it.a.dtype == DTYPE_F32)),
            "the types are a row of cublasLtMatmul's table");
    require(it.bias ? it.epilogue == CUBLASLT_EPILOGUE_BIAS ||
                          it.epilogue == CUBLASLT_EPILOGUE_RELU_BIAS ||
                          it.epilogue == CUBLASLT_EPILOGUE_GELU_BIAS
                    : it.epilogue == CUBLASLT_EPILOGUE_DEFAULT,
            "an epilogue starts with a bias, and has its pointer");
    require(machine.capability / 10 != 12 ||
                (lie_apart(&it.a) && lie_apart(&it.b) && lie_apart(&it.d)),
            "on capability 12, the matrices of a batch do not overlap");
    return it;
}

static int64_t index_in(const struct matrix *matrix, int64_t batch, int64_t row, int64_t column)
{
    return batch * matrix->batch_stride + column * matrix->leading + row;
}

static double factor(const struct matmul *it, const struct matrix *matrix, bool is_transposed,
                     int64_t batch, int64_t i, int64_t j)
{
    return element_get(matrix->data, matrix->dtype,
                       is_transposed ? index_in(matrix, batch, j, i)
                                     : index_in(matrix, batch, i, j),
                       it->compute_type == CUBLAS_COMPUTE_32F_FAST_TF32);
}

static double element_of_d(const struct matmul *it, int64_t batch, int64_t row, int64_t column)
{
    double sum = 0;
    for (int64_t k = 0; k < (it->transposes_a ? it->a.rows : it->a.columns); k++)
        sum += factor(it, &it->a, it->transposes_a, batch, row, k) *
               factor(it, &it->b, it->transposes_b, batch, k, column);
    sum *= it->alpha;
    if (it->beta != 0)
        sum += it->beta *
               element_get(it->c.data, it->c.dtype, index_in(&it->c, batch, row, column), false);
    sum += it->bias ? element_get(it->bias, it->d.dtype, row, false) : 0;
    if (column == it->d.columns - 1 &&
        is_faulty(machine.faults.product, it->d.columns, it->algorithm))
        sum += 1;
    if (it->epilogue == CUBLASLT_EPILOGUE_GELU_BIAS && !(isnan(sum) && machine.loses_nans))
        return sum / 2 * (1 + tanh(M_2_SQRTPI * M_SQRT1_2 * (sum + 0.044715 * sum * sum * sum)));
    return it->epilogue & (CUBLASLT_EPILOGUE_RELU | CUBLASLT_EPILOGUE_GELU)
               ? relu_of_algorithm(sum, it->algorithm)
               : sum;
}

static void run_matmul(const void *closure)
{
    const struct matmul *it = closure;
    for (int64_t batch = 0; batch < it->d.batch_count; batch++)
        for (int64_t column = 0; column < it->d.columns; column++)
            for (int64_t row = 0; row < it->d.rows; row++)
                element_set(it->d.data, it->d.dtype, index_in(&it->d, batch, row, column),
                            element_of_d(it, batch, row, column));
    spend_on_algorithm(it->algorithm);
    spend_ns(machine.product_row_ns * it->d.columns);
}

static void bind(struct matrix *matrix, const void *data, uint64_t alignment_bytes)
{
    int64_t last = index_in(matrix, matrix->batch_count - 1, matrix->rows - 1, matrix->columns - 1);
    require_on_device(data, (last + 1) * dtype_size(matrix->dtype));
    require((uintptr_t)data % alignment_bytes == 0,
            "a matrix is aligned as the heuristic was told");
    matrix->data = (void *)data;
}

REPLACES(cublasLtCreate);
cublasStatus_t STAND_IN(cublasLtCreate)(cublasLtHandle_t *handle)
{
    *handle = malloc(sizeof **handle);
    require(*handle, "the host has memory");
    (*handle)->device = current_device();
    return CUBLAS_STATUS_SUCCESS;
}

REPLACES(cublasLtDestroy);
cublasStatus_t STAND_IN(cublasLtDestroy)(cublasLtHandle_t handle)
{
    synchronize_device();
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

/* An algorithm's words are its number, the alignments of A, B, C and D, and its workspace. */
REPLACES(cublasLtMatmulAlgoGetHeuristic);
cublasStatus_t
STAND_IN(cublasLtMatmulAlgoGetHeuristic)(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                         cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                         cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                         cublasLtMatmulPreference_t preference, int most,
                                         cublasLtMatmulHeuristicResult_t results[], int *count)
{
    require(handle->device == current_device(), "a handle is used on its device");
    matmul_of(operation, a, b, c, d);
    cublasLtMatmulAlgo_t algorithm = {0};
    for (int i = 0; i < 4; i++) {
        uint32_t alignment_bytes;
        READ(cublasLtMatmulPreferenceGetAttribute, preference,
             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, alignment_bytes);
        algorithm.data[1 + i] = alignment_bytes;
    }
    READ(cublasLtMatmulPreferenceGetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         algorithm.data[5]);
    for (*count = 0; *count < most && *count < COUNT_OF(NUMBERS); ++*count) {
        algorithm.data[0] = NUMBERS[*count];
        results[*count] = (cublasLtMatmulHeuristicResult_t){algorithm, algorithm.data[5]};
    }
    return CUBLAS_STATUS_SUCCESS;
}

REPLACES(cublasLtMatmulAlgoConfigGetAttribute);
cublasStatus_t STAND_IN(cublasLtMatmulAlgoConfigGetAttribute)(
    const cublasLtMatmulAlgo_t *algorithm, cublasLtMatmulAlgoConfigAttributes_t name, void *value,
    size_t size_bytes, size_t *written_bytes)
{
    require(name == CUBLASLT_ALGO_CONFIG_ID && size_bytes == sizeof(int32_t), "an id has 32 bits");
    (void)written_bytes;
    *(int32_t *)value = (int32_t)algorithm->data[0];
    return CUBLAS_STATUS_SUCCESS;
}

REPLACES(cublasLtMatmul);
cublasStatus_t STAND_IN(cublasLtMatmul)(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                        const void *alpha, const void *a,
                                        cublasLtMatrixLayout_t a_layout, const void *b,
                                        cublasLtMatrixLayout_t b_layout, const void *beta,
                                        const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                                        cublasLtMatrixLayout_t d_layout,
                                        const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                                        size_t workspace_bytes, cudaStream_t stream)
{
    require(handle->device == current_device(), "a handle is used on its device");
    struct matmul it = matmul_of(operation, a_layout, b_layout, c_layout, d_layout);
    if (machine.refuses_epilogues && (it.bias || c != d))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    it.alpha = *(const float *)alpha;
    it.beta = *(const float *)beta;
    it.algorithm = algorithm->data[0];
    bind(&it.a, a, algorithm->data[1]);
    bind(&it.b, b, algorithm->data[2]);
    bind(&it.c, c, algorithm->data[3]);
    bind(&it.d, d, algorithm->data[4]);
    if (it.bias)
        require_on_device(it.bias, it.d.rows * dtype_size(it.d.dtype));
    require(workspace_bytes >= algorithm->data[5] && (uintptr_t)workspace % 256 == 0,
            "the workspace is as large as the heuristic was told, and on 256 bytes");
    require_on_device(workspace, workspace_bytes);
    return host_enqueue(stream, run_matmul, &it, sizeof it) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                            : CUBLAS_STATUS_SUCCESS;
}
