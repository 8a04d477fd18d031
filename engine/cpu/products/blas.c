#include "engine/cpu/blas.h"

#include "engine/cpu/parallel.h"

#include "engine/cpu/products/gemm.h"

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { GATHERED_ROWS = 64 };

static struct {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_sgemv) *sgemv;
    __typeof__(cblas_dgemm) *dgemm;
    bool needs_lock; /* the serial build gives wrong results when two threads call it */
    struct error failure;
} blas;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* OpenBLAS starts threads as it loads, unless told not to; and setenv is only safe before ours. */
__attribute__((constructor)) static void forbid_threads(void)
{
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    setenv("OMP_NUM_THREADS", "1", 1);
}

static void load(void)
{
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    char *(*get_config)(void);
    if (library && (blas.sgemm = dlsym(library, "cblas_sgemm")) &&
        (blas.sgemv = dlsym(library, "cblas_sgemv")) &&
        (blas.dgemm = dlsym(library, "cblas_dgemm")) &&
        (get_config = dlsym(library, "openblas_get_config")))
        blas.needs_lock = strstr(get_config(), "SINGLE_THREADED");
    else
        error_set(&blas.failure, ERROR_SYSTEM, "OpenBLAS is needed, and cannot be loaded: %s",
                  dlerror());
}

bool blas_load(struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (blas.failure.code != ERROR_NONE)
        *error = blas.failure;
    return blas.failure.code == ERROR_NONE;
}

static void enter(void)
{
    if (blas.needs_lock)
        pthread_mutex_lock(&lock);
}

static void leave(void)
{
    if (blas.needs_lock)
        pthread_mutex_unlock(&lock);
}

/* Makes a dense row of A, and starts the same row of C from its bias and addend. */
static void start_row(const struct gemm_block *block, int64_t row, float *a)
{
    for (int64_t tap = 0; tap < block->taps; tap++, a += block->tap_depth) {
        if (tap_is_live(block, row, tap))
            memcpy(a, block->a + (block->row_offsets[row] + block->tap_offsets[tap]),
                   block->tap_depth * sizeof(float));
        else
            memset(a, 0, block->tap_depth * sizeof(float));
    }
    float *c = block->c + row * block->c_stride;
    if (block->epilogue.addend)
        memmove(c, block->epilogue.addend + row * block->c_stride, block->columns * sizeof(float));
    else
        memset(c, 0, block->columns * sizeof(float));
    for (int64_t i = 0; block->epilogue.bias && i < block->columns; i++)
        c[i] += block->epilogue.bias[i];
}

void blas_gemm_block(const struct gemm_block *block, int64_t b_stride)
{
    float a[GATHERED_ROWS * GEMM_MAX_BLOCK_DEPTH];
    int depth = (int)(block->taps * block->tap_depth), columns = (int)block->columns;
    for (int64_t first = 0; first < block->rows; first += GATHERED_ROWS) {
        int rows = (int)min_i64(GATHERED_ROWS, block->rows - first);
        for (int row = 0; row < rows; row++)
            start_row(block, first + row, a + row * depth);
        float *c = block->c + first * block->c_stride;
        enter();
        if (rows > 1 && block->c_stride <= INT32_MAX)
            blas.sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, columns, depth, 1, a, depth,
                       block->b, (int)b_stride, 1, c, (int)block->c_stride);
        else
            for (int row = 0; row < rows; row++)
                blas.sgemv(CblasRowMajor, CblasTrans, depth, columns, 1, block->b, (int)b_stride,
                           a + row * depth, 1, 1, c + row * block->c_stride, 1);
        leave();
    }
}

void blas_add_product_f64(int rows, int columns, int depth, const double *a, const double *b,
                          double *c)
{
    enum { BLOCK = 512 };
    for (int64_t j = 0; j < columns; j += BLOCK) {
        for (int64_t k = 0; k < depth && !parallel_is_cancelled(); k += BLOCK) {
            enter();
            blas.dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows,
                       (int)min_i64(BLOCK, columns - j), (int)min_i64(BLOCK, depth - k), 1, a + k,
                       depth, b + k * columns + j, columns, 1, c + j, columns);
            leave();
        }
    }
}
