/*
 * Our own GPU kernels, as C sees them. Each function queues work on a stream and neither waits nor
 * allocates, so all can be recorded. Pointers are addresses on the device, aligned for their type.
 * Floats are stored as FP32, FP16 or BF16, and arithmetic is FP32. Strides count elements.
 *
 * A function returns a cudaError_t, or LAUNCH_TOO_LARGE. It does nothing if its output is empty.
 */
#ifndef INFERD_CUDA_KERNELS_LAUNCH_H
#define INFERD_CUDA_KERNELS_LAUNCH_H

#ifdef __cplusplus
extern "C" {
#endif

#include "engine/base/numbers.h"
#include "engine/base/tensor.h"
#include "engine/graph/activation.h"

/* Kernels index with 32 bits, so no tensor may have more than LAUNCH_MAX_ELEMENTS. */
enum { LAUNCH_TOO_LARGE = -1, LAUNCH_MAX_ELEMENTS = INT32_MAX };

/* The types that kernels compute with. Those that only move elements take any. */
#define LAUNCH_FLOATS (DTYPES(F32) | DTYPES(F16) | DTYPES(BF16))
#define LAUNCH_DTYPES \
    (LAUNCH_FLOATS | DTYPES(I64) | DTYPES(I32) | DTYPES(I8) | DTYPES(U8) | DTYPES(BOOL))

struct CUstream_st; /* what a cudaStream_t points to */

/*
 * Where kernels note an index that is out of range, having read no element with it. It is memory
 * that the device can read and write. The first node to find one keeps it until `node` is cleared.
 */
struct launch_fault {
    const struct node *node; /* an address on the host; NULL if there is no fault */
    int64_t index, size;     /* the index should be in [-size, size) */
    int32_t differs;         /* for an audit */
};

/* ---- Element by element: map.cu -------------------------------------------------------------- */

/* y = activation(x + bias + residual), on dense [rows, channels]. `y` may be `x` or `residual`. */
struct epilogue {
    enum dtype dtype;
    int64_t rows, channels;
    const void *x, *bias, *residual; /* the last two may be NULL */
    void *y;
    struct activation activation;
};

int launch_epilogue(struct CUstream_st *stream, const struct epilogue *epilogue);

/* Each is the ONNX operator of its name, with operands a, b and c. */
enum map_function {
    /* For floats and integers. */
    MAP_IDENTITY,
    MAP_ABS,
    MAP_NEG,
    MAP_SIGN,
    MAP_ADD,
    MAP_SUB,
    MAP_MUL,
    MAP_DIV, /* an integer over 0 is 0, as are its remainders */
    MAP_MIN,
    MAP_MAX,
    MAP_EQUAL,
    MAP_LESS,
    MAP_LESS_OR_EQUAL,
    MAP_GREATER,
    MAP_GREATER_OR_EQUAL,
    MAP_WHERE,

    /* For integers. */
    MAP_NOT,
    MAP_AND,
    MAP_OR,
    MAP_XOR,
    MAP_MOD,
    MAP_FMOD,

    /* For floats. */
    MAP_ACTIVATION,
    MAP_CEIL,
    MAP_CELU,
    MAP_COS,
    MAP_ELU, /* times the activation's beta, which makes it Selu too */
    MAP_ERF,
    MAP_EXP,
    MAP_FLOOR,
    MAP_IS_NAN,
    MAP_LOG,
    MAP_MISH,
    MAP_POW,
    MAP_PRELU,
    MAP_RECIPROCAL,
    MAP_ROUND,
    MAP_SIN,
    MAP_SOFTPLUS,
    MAP_SQRT,
};

enum map_source { MAP_CONSTANT, MAP_INPUT, MAP_STEP };
enum { MAP_MAX_INPUTS = 8, MAP_MAX_STEPS = 16, MAP_OPERANDS = 3 };

struct map_step {
    enum map_function function;
    struct activation activation;
    struct map_operand {
        enum map_source source;
        int index; /* of an input, or of an earlier step */
        float constant;
    } operands[MAP_OPERANDS];
};

/*
 * Steps that are applied to each element in turn, on floats if any input is one, and else on INT64.
 * `y` gets the last result, converted as by Cast, and may be an input of its shape and type.
 */
struct element_map {
    int input_count, step_count;
    const struct tensor *inputs[MAP_MAX_INPUTS]; /* they broadcast to the shape of `y` */
    struct map_step steps[MAP_MAX_STEPS];
    const struct tensor *y;
};

int launch_map(struct CUstream_st *stream, const struct element_map *map);

int launch_cast(struct CUstream_st *stream, const struct tensor *to, const struct tensor *from);

/* Fills `y` with start + i * delta. The two are scalars of its type, on the host. */
int launch_range(struct CUstream_st *stream, const struct tensor *y, const struct tensor *start,
                 const struct tensor *delta);

/*
 * Makes values of UINT8 levels, by a table that is laid out as in struct image_levels. Element i is
 * of channel (first + i) / run % channels.
 */
struct widening {
    const uint8_t *levels;
    const uint64_t *table;
    void *y;
    size_t item_bytes;
    int64_t count, first, run, channels;
};

int launch_widening(struct CUstream_st *stream, const struct widening *widening);

/* ---- Row by row: rows.cu --------------------------------------------------------------------- */

/*
 * weights = Softmax(scale * scores + mask) along the last axis of `shape`. Both are dense but for
 * the distance between rows, and may be the same memory if they have one type.
 */
struct masked_softmax {
    struct shape shape;
    int64_t row_stride; /* what lies between rows is left as it is */
    enum dtype scores_dtype, weights_dtype, mask_dtype;
    const void *scores;
    void *weights;
    const void *mask;               /* may be NULL */
    int64_t mask_strides[MAX_RANK]; /* 0 along an axis that is broadcast */
    float scale;
    bool nan_to_zero; /* a row that would be NaN is 0 */
    bool logarithm;   /* LogSoftmax */
};

int launch_masked_softmax(struct CUstream_st *stream, const struct masked_softmax *softmax);

/* Softmax along any axis. `y` may be `x`. */
int launch_softmax(struct CUstream_st *stream, const struct tensor *y, const struct tensor *x,
                   int axis, bool logarithm);

/* LayerNormalization of dense [rows, length]. `y` may be `x`. */
struct layer_norm {
    enum dtype dtype;
    int64_t rows, length;
    const void *x, *scale, *bias; /* the last two may be NULL */
    void *y;
    float epsilon;
};

int launch_layer_norm(struct CUstream_st *stream, const struct layer_norm *norm);

/* ---- Reductions: reduce.cu ------------------------------------------------------------------- */

enum reduction_kind {
    REDUCE_SUM,
    REDUCE_MEAN,
    REDUCE_PROD,
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_L1,
    REDUCE_SUM_SQUARE,

    /* For floats. */
    REDUCE_L2,
    REDUCE_LOG_SUM,
    REDUCE_LOG_SUM_EXP,

    /* For all but INT64, along one axis that is not empty. */
    REDUCE_ARG_MAX,
    REDUCE_ARG_MIN,
};

struct reduction {
    enum reduction_kind kind;
    const struct tensor *x, *y;
    bool is_reduced[MAX_RANK];
    bool prefers_last; /* of equal elements, for ArgMax and ArgMin */
};

/* It needs no data. The order of the terms follows from the shapes, so results repeat exactly. */
size_t reduction_scratch_bytes(const struct reduction *reduction);
int launch_reduction(struct CUstream_st *stream, const struct reduction *reduction, void *scratch);

/* CumSum. `y` may be `x`. */
struct running_sum {
    const struct tensor *x, *y;
    int axis;
    bool is_exclusive, is_reverse;
};

int launch_running_sum(struct CUstream_st *stream, const struct running_sum *sum);

/* ---- Windows: window.cu ---------------------------------------------------------------------- */

enum slide_kind { SLIDE_MAX, SLIDE_AVERAGE, SLIDE_AVERAGE_WITH_PADS, SLIDE_DEPTHWISE };

struct slide_axis {
    int64_t input, output, kernel, stride, dilation, pad_before, pad_after;
};

/* Pooling or depthwise convolution of [batch, height, width, channels]. */
struct slide {
    enum slide_kind kind;
    enum dtype dtype;
    int64_t batch, channels;
    struct slide_axis height, width;
    const void *x;
    void *y;

    /* For SLIDE_DEPTHWISE, as in an epilogue. The weights are [taps, channels]. */
    const void *weights, *bias, *residual;
    struct activation activation;
};

int launch_slide(struct CUstream_st *stream, const struct slide *slide);

enum resample_filter {
    RESAMPLE_ROUND_DOWN, /* the nearest element, and of two the first */
    RESAMPLE_ROUND_UP,
    RESAMPLE_FLOOR,
    RESAMPLE_CEIL,
    RESAMPLE_LINEAR,
    RESAMPLE_CUBIC,
};

/*
 * Resize of floats along the one axis on which `x` and `y` may differ. Output i is centred on input
 * (i * step + start) / denominator. Those are whole numbers, so that ties are exact.
 */
struct resampling {
    struct tensor x, y;
    int axis;
    double step, start, denominator;
    enum resample_filter filter;
    float stretch; /* of the filter: above 1 to antialias */
    float cubic_a;
    bool excludes_outside;
};

int launch_resampling(struct CUstream_st *stream, const struct resampling *resampling);

/* ---- Moving elements: move.cu ---------------------------------------------------------------- */

/*
 * Copies the elements of `shape` between two layouts that do not overlap. A stride of `from` may be
 * 0 or negative. With no `from`, it writes zeros.
 */
struct strided_copy {
    struct shape shape;
    size_t item_bytes; /* 1, 2, 4 or 8 */
    const void *from;
    int64_t from_strides[MAX_RANK];
    void *to;
    int64_t to_strides[MAX_RANK];
};

int launch_copy(struct CUstream_st *stream, const struct strided_copy *copy);

/*
 * Gather in all its forms. For each element of `tuples`, `width` neighbouring indices choose a slab
 * of the data, and the slabs are written one after another. A wrong index gives a slab of zeros.
 */
struct gathering {
    const struct tensor *data, *indices, *y;
    struct shape tuples;
    int64_t data_strides[MAX_RANK], index_strides[MAX_RANK]; /* along the axes of `tuples` */
    int first_axis, width; /* the axes of the data that are indexed */
    int64_t slab;          /* in elements */
    struct launch_fault *fault;
    const struct node *node;
};

int launch_gather(struct CUstream_st *stream, const struct gathering *gathering);

/* In the order of Pad's modes. */
enum border_kind { BORDER_OF_CONSTANT, BORDER_OF_REFLECTION, BORDER_OF_EDGE, BORDER_OF_REPEATS };

/* Crops, then adds a border. Unless that is a constant, cropping must leave some element. */
struct bordering {
    const struct tensor *x, *y;
    enum border_kind kind;
    const void *constant;     /* NULL is 0 */
    int64_t before[MAX_RANK]; /* negative where it crops */
};

int launch_border(struct CUstream_st *stream, const struct bordering *bordering);

/* Trilu: keeps what is on diagonal `k`, and above or below it. `y` may be `x`. */
int launch_triangle(struct CUstream_st *stream, const struct tensor *y, const struct tensor *x,
                    int64_t k, bool is_upper);

/* ---- Checking the libraries' results: audit.cu ----------------------------------------------- */

/*
 * An audit works out a result by its definition, and sets `*differs` if what the library left is
 * further from that than rounding explains. Of a large result it takes elements at even distances.
 * With no `differs`, it spoils those elements instead, for the library to write afresh.
 */
struct audited_sums {
    int32_t *differs;
    enum dtype dtype, y_dtype;
    bool is_tf32;
    float slack; /* a further error, for a library's own form of the activation */

    /* As in an epilogue. Where the bias is NaN, so must the result be. */
    const void *bias, *residual;
    void *y;
    struct activation activation;
};

struct product_audit {
    struct audited_sums sums;
    int64_t count, rows, depth, columns;
    const void *a, *b;
    int64_t a_strides[3], b_strides[3], y_strides[3]; /* of matrices, rows and columns */
};

int launch_product_audit(struct CUstream_st *stream, const struct product_audit *audit);

/* Channels last, with weights as [filter][tap][channel of the group]. */
struct conv_audit {
    struct audited_sums sums;
    int64_t batch, in_channels, out_channels, groups;
    struct slide_axis axes[3];
    const void *x, *weights;
};

int launch_conv_audit(struct CUstream_st *stream, const struct conv_audit *audit);

/* ---- Beside cuDNN's attention, which takes lengths and no mask: attend.cu -------------------- */

enum { ATTENDING_MAX_DEPTH = 128, ATTENDING_PARTS = 32 };

struct attended {
    void *data;
    int64_t strides[4]; /* of rows, heads, tokens and, for the FP32 mask, keys */
};

/* Softmax(scale * q k' + mask) v, of 16-bit floats. No size is 0. */
struct attending {
    enum dtype dtype;
    int64_t rows, heads, queries, keys;
    int64_t depth, width; /* multiples of 8, as are the strides and addresses of all but the mask */
    struct attended q, k, v, mask, y;
    float scale;
    bool nan_to_zero;

    /* Only with a mask: for each row a count of each kind, and ATTENDING_PARTS flags. */
    int32_t *query_counts, *key_counts, *is_irregular;
};

/* Counts each row's keys that the mask shows, and flags a row in which it does more than pad. */
int launch_mask_reading(struct CUstream_st *stream, const struct attending *attending);

/* Computes the rows that were flagged, and leaves the others. */
int launch_irregular_rows(struct CUstream_st *stream, const struct attending *attending);

/* As the audits above. */
int launch_attention_audit(struct CUstream_st *stream, const struct attending *attending,
                           int32_t *differs);

#ifdef __cplusplus
}
#endif

#endif
