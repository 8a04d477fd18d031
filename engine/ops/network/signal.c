/* Fourier transforms, their windows, and the mel filter bank. */
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/rules.h"
#include "engine/ops/lowering.h"

#include <complex.h>
#include <math.h>

/* ---- The transform --------------------------------------------------------------------------- */

/* A length that is no power of two becomes a convolution with a chirp, of a size that is. */
struct fourier {
    int64_t length, size;
    double complex *values; /* `length` in and out, in room for `size` */
    double complex *roots, *chirp, *filter;
    const struct cancel *cancel; /* a transform of millions of points stops halfway */
};

static bool is_cancelled(const struct fourier *fourier)
{
    return cancel_is_set(fourier->cancel);
}

static double complex turn(double fraction)
{
    return __builtin_complex(cos(2 * M_PI * fraction), -sin(2 * M_PI * fraction));
}

static void transform_radix_2(const struct fourier *fourier, double complex *x)
{
    int64_t size = fourier->size;
    for (int64_t i = 1, mirror = 0; i < size && !is_cancelled(fourier); i++) {
        int64_t bit = size;
        do
            mirror ^= bit /= 2;
        while (!(mirror & bit));
        if (i < mirror) {
            double complex swapped = x[i];
            x[i] = x[mirror];
            x[mirror] = swapped;
        }
    }
    for (int64_t half = 1, step = size / 2; half < size && !is_cancelled(fourier);
         half *= 2, step /= 2)
        for (double complex *even = x; even < x + size; even += 2 * half)
            for (int64_t k = 0; k < half; k++) {
                if (k % 4096 == 4095 && is_cancelled(fourier))
                    return;
                double complex odd = even[half + k] * fourier->roots[k * step];
                even[half + k] = even[k] - odd;
                even[k] += odd;
            }
}

static bool fourier_begin(const struct call *call, int64_t length, struct fourier *fourier)
{
    bool direct = (length & (length - 1)) == 0;
    int64_t size = 1;
    while (size < (direct ? length : 2 * length - 1))
        size *= 2;
    double complex *memory = call_scratch(call, (direct ? 2 : 3) * size, sizeof *memory);
    if (!memory)
        return false;
    *fourier = (struct fourier){length, size, memory, memory + size, .cancel = call->team->cancel};
    for (int64_t k = 0; k < size / 2 && !is_cancelled(fourier); k++)
        fourier->roots[k] = turn((double)k / (double)size);
    if (direct || is_cancelled(fourier))
        return call_goes_on(call);

    fourier->chirp = fourier->roots + size / 2;
    fourier->filter = memory + 2 * size;
    for (int64_t k = 0; k < size && !is_cancelled(fourier); k++)
        fourier->filter[k] = 0;
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), k++) {
        if (!call_goes_on(call))
            return false;
        fourier->chirp[k] = turn((double)square / (double)(2 * length));
        fourier->filter[k] = fourier->filter[(size - k) % size] =
            conj(fourier->chirp[k]) / (double)size;
    }
    transform_radix_2(fourier, fourier->filter);
    return true;
}

static void fourier_forward(const struct fourier *fourier)
{
    double complex *x = fourier->values;
    if (!fourier->chirp) {
        transform_radix_2(fourier, x);
        return;
    }
    for (int64_t k = 0; k < fourier->size && !is_cancelled(fourier); k++)
        x[k] = k < fourier->length ? x[k] * fourier->chirp[k] : 0;
    transform_radix_2(fourier, x);
    for (int64_t k = 0; k < fourier->size && !is_cancelled(fourier); k++)
        x[k] = conj(x[k] * fourier->filter[k]);
    transform_radix_2(fourier, x);
    for (int64_t k = 0; k < fourier->length && !is_cancelled(fourier); k++)
        x[k] = conj(x[k]) * fourier->chirp[k];
}

static void fourier_inverse(const struct fourier *fourier)
{
    for (int64_t k = 0; k < fourier->length && !is_cancelled(fourier); k++)
        fourier->values[k] = conj(fourier->values[k]);
    fourier_forward(fourier);
    for (int64_t k = 0; k < fourier->length && !is_cancelled(fourier); k++)
        fourier->values[k] = conj(fourier->values[k]) / (double)fourier->length;
}

/* Numbers in a tensor, `stride` apart, each of one part or of two. */
struct series {
    const struct tensor *tensor;
    int64_t parts, stride, count;
};

/* Cuts the series, or pads it with zeros, to the length of the transform. */
static void read_series(const struct series *series, int64_t first, const struct fourier *fourier)
{
    for (int64_t k = 0; k < fourier->length && !is_cancelled(fourier); k++) {
        int64_t at = (first + k * series->stride) * series->parts;
        fourier->values[k] =
            k >= series->count
                ? 0
                : __builtin_complex(tensor_get(series->tensor, at),
                                    series->parts == 2 ? tensor_get(series->tensor, at + 1) : 0);
    }
}

static void write_series(const struct series *series, int64_t first, const struct fourier *fourier)
{
    for (int64_t k = 0; k < series->count && !is_cancelled(fourier); k++) {
        int64_t at = (first + k * series->stride) * series->parts;
        tensor_set(series->tensor, at, creal(fourier->values[k]));
        if (series->parts == 2)
            tensor_set(series->tensor, at + 1, cimag(fourier->values[k]));
    }
}

/* An input of one integer from `least` on, as a dim; `fallback` if it is left out. */
static bool read_size(const struct call *call, int input, const char *name, int64_t least,
                      int64_t fallback, int64_t *size)
{
    if (!expect_one_element(call, input, name))
        return false;
    *size = !call->in[input]                ? fallback
            : call_length(call, input) == 1 ? call_dim(call, input, 0)
                                            : DIM_UNKNOWN;
    return expect_dim(call, name, *size, least, MAX_ELEMENTS);
}

static int64_t one_side_of(int64_t length)
{
    return dim_is_constant(length) ? length / 2 + 1 : DIM_UNKNOWN;
}

/* ---- DFT ------------------------------------------------------------------------------------- */

enum { DFT_LENGTH = 1, DFT_AXIS };

static bool import_dft(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    if (!node->inputs[DFT_AXIS])
        node_set_input(builder->graph, node, DFT_AXIS,
                       emit_scalar(builder, DTYPE_I64, node->opset < 20 ? 1 : -2));
    return true;
}

struct dft {
    int axis; /* -1 if it is not known yet */
    int64_t length;
    bool inverse, onesided;
};

static bool dft_of(const struct call *call, struct dft *dft)
{
    const struct shape *x = &call->in[0]->shape;
    int64_t axis;
    *dft = (struct dft){-1, 0, attr_int(call->node, "inverse"), attr_int(call->node, "onesided")};
    if (!expect_rank(call, 0, "the input", 2, MAX_RANK) ||
        !expect_dim(call, "the size of the last axis", x->dims[x->rank - 1], 1, 2) ||
        !read_size(call, DFT_AXIS, "axis", -x->rank, 0, &axis))
        return false;
    if (!dim_is_constant(axis))
        return true;
    if (!call_axis(call, axis, x->rank, &dft->axis))
        return false;
    if (dft->axis == x->rank - 1)
        return call_fail(call,
                         "the last axis holds real and imaginary parts, and cannot be chosen");
    int64_t length = x->dims[dft->axis];
    if (dft->inverse && dft->onesided)
        length = dim_mul(dim_sub(length, 1), 2);
    return read_size(call, DFT_LENGTH, "dft_length", 1, length, &dft->length);
}

static bool infer_dft(const struct call *call)
{
    struct dft dft;
    if (!dft_of(call, &dft))
        return false;
    struct shape *shape = &call->out[0]->shape;
    *shape = call->in[0]->shape;
    for (int i = 0; i < shape->rank && dft.axis < 0; i++)
        shape->dims[i] = DIM_UNKNOWN;
    if (dft.axis >= 0)
        shape->dims[dft.axis] = dft.onesided && !dft.inverse ? one_side_of(dft.length) : dft.length;
    shape->dims[shape->rank - 1] = dft.onesided && dft.inverse ? 1 : 2;
    return true;
}

static bool run_dft(const struct call *call)
{
    struct dft dft;
    struct fourier fourier;
    if (!dft_of(call, &dft) || !fourier_begin(call, dft.length, &fourier))
        return false;
    const struct shape *x = &call->in[0]->shape, *y = &call->out[0]->shape;
    int last = x->rank - 1;
    int64_t inner = shape_span(x, dft.axis + 1, last), count = shape_span(x, 0, dft.axis) * inner;
    struct series from = {call->in[0], x->dims[last], inner, x->dims[dft.axis]};
    struct series to = {call->out[0], y->dims[last], inner, y->dims[dft.axis]};
    for (int64_t i = 0; i < count; i++) {
        read_series(&from, i / inner * from.count * inner + i % inner, &fourier);
        if (dft.inverse && dft.onesided)
            for (int64_t k = dft.length / 2 + 1; k < dft.length; k++)
                fourier.values[k] = conj(fourier.values[dft.length - k]);
        (dft.inverse ? fourier_inverse : fourier_forward)(&fourier);
        if (!call_goes_on(call))
            return false;
        write_series(&to, i / inner * to.count * inner + i % inner, &fourier);
    }
    return true;
}

static int batch_axis_dft(const struct node *node, int input, int axis, int output)
{
    (void)output;
    int rank = value_rank(node->inputs[0]);
    double along;
    if (input != 0 || !value_as_scalar(node->inputs[DFT_AXIS], &along))
        return BATCH_MIXED;
    return axis != axis_of((int64_t)along, rank) && axis != rank - 1 ? axis : BATCH_MIXED;
}

/* ---- STFT ------------------------------------------------------------------------------------ */

enum { STFT_STEP = 1, STFT_WINDOW, STFT_LENGTH };

/* PyTorch leaves out the last axis of a real signal. */
static bool frames_of(const struct call *call, int64_t *step, int64_t *length)
{
    const struct shape *x = &call->in[0]->shape;
    if (!expect_rank(call, 0, "the signal", 2, 3) ||
        !expect_dim(call, "the size of the last axis", x->rank == 3 ? x->dims[2] : 1, 1, 2) ||
        !expect_rank(call, STFT_WINDOW, "the window", 1, 1))
        return false;
    int64_t usual = call->in[STFT_WINDOW] ? call_length(call, STFT_WINDOW) : x->dims[1];
    return read_size(call, STFT_STEP, "frame_step", 1, 1, step) &&
           read_size(call, STFT_LENGTH, "frame_length", 1, usual, length) &&
           expect_shape(call, STFT_WINDOW, "the window", SHAPE(*length)) &&
           expect_dim(call, "the signal's length", x->dims[1], max_i64(*length, 0), MAX_ELEMENTS);
}

static bool infer_stft(const struct call *call)
{
    int64_t step, length;
    if (!frames_of(call, &step, &length))
        return false;
    const int64_t *x = call->in[0]->shape.dims;
    bool known = dim_is_constant(x[1]) && dim_is_constant(length) && dim_is_constant(step);
    call->out[0]->shape =
        *SHAPE(x[0], known ? (x[1] - length) / step + 1 : DIM_UNKNOWN,
               attr_int(call->node, "onesided") ? one_side_of(length) : length, 2);
    return true;
}

static bool run_stft(const struct call *call)
{
    int64_t step, length;
    struct fourier fourier;
    double *window;
    if (!frames_of(call, &step, &length) || !fourier_begin(call, length, &fourier) ||
        !(window = doubles_or(call, STFT_WINDOW, length, 1)))
        return false;
    const struct shape *x = &call->in[0]->shape, *y = &call->out[0]->shape;
    struct series from = {call->in[0], x->rank == 3 ? x->dims[2] : 1, 1, length};
    struct series to = {call->out[0], 2, 1, y->dims[2]};
    for (int64_t i = 0, frames = y->dims[1]; i < y->dims[0] * frames; i++) {
        if (!call_goes_on(call))
            return false;
        read_series(&from, i / frames * x->dims[1] + i % frames * step, &fourier);
        for (int64_t k = 0; k < length; k++)
            fourier.values[k] *= window[k];
        fourier_forward(&fourier);
        write_series(&to, i * to.count, &fourier);
    }
    return true;
}

/* ---- Windows and filters --------------------------------------------------------------------- */

enum window_kind { HANN, HAMMING, BLACKMAN };

/* Opset 29 made the coefficients attributes, and rounded their defaults. */
static bool import_hamming(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    if (node->opset < 29 && attr_find(node, "alpha")->is_default)
        attr_set(builder->graph, node, ATTR_FLOAT("alpha", 25.0f / 46));
    if (node->opset < 29 && attr_find(node, "beta")->is_default)
        attr_set(builder->graph, node, ATTR_FLOAT("beta", 21.0f / 46));
    return true;
}

static bool infer_window(const struct call *call)
{
    call->out[0]->shape.rank = 1;
    return read_size(call, 0, "size", 0, 0, &call->out[0]->shape.dims[0]);
}

static bool run_window(const struct call *call)
{
    const double terms[][3] = {
        [HANN] = {0.5, 0.5},
        [HAMMING] = {attr_float(call->node, "alpha"), attr_float(call->node, "beta")},
        [BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *a = terms[call->node->op->variant];
    int64_t size = tensor_count(call->out[0]), period = size - !attr_int(call->node, "periodic");
    for (int64_t i = 0; i < size; i++) {
        if (!call_goes_on(call))
            return false;
        double angle = period ? 2 * M_PI * (double)i / (double)period : M_PI;
        tensor_set(call->out[0], i, a[0] - a[1] * cos(angle) + a[2] * cos(2 * angle));
    }
    return true;
}

enum { MEL_BINS, MEL_DFT_LENGTH, MEL_SAMPLE_RATE, MEL_LOWER_EDGE, MEL_UPPER_EDGE };

static bool infer_mel_weights(const struct call *call)
{
    int64_t bins, length;
    if (!read_size(call, MEL_BINS, "num_mel_bins", 0, 0, &bins) ||
        !read_size(call, MEL_DFT_LENGTH, "dft_length", 0, 0, &length))
        return false;
    call->out[0]->shape = *SHAPE(one_side_of(length), bins);
    return expect_one_element(call, MEL_SAMPLE_RATE, "sample_rate") &&
           expect_one_element(call, MEL_LOWER_EDGE, "lower_edge_hertz") &&
           expect_one_element(call, MEL_UPPER_EDGE, "upper_edge_hertz");
}

/* Each column is a triangle between three neighbouring points, evenly spaced in mels. */
static bool run_mel_weights(const struct call *call)
{
    double given[MEL_UPPER_EDGE + 1];
    for (int i = 0; i < COUNT_OF(given); i++)
        given[i] = tensor_get(call->in[i], 0);
    double low = given[MEL_LOWER_EDGE], high = given[MEL_UPPER_EDGE], rate = given[MEL_SAMPLE_RATE];
    int64_t rows = call->out[0]->shape.dims[0], bins = call->out[0]->shape.dims[1];
    if (!(low >= 0 && low <= high && rate > 0))
        return call_fail(call, "edges of %g and %g Hz at a sample rate of %g are not a range", low,
                         high, rate);
    double *points = doubles_scratch(call, bins + 2);
    if (!points)
        return false;
    for (int64_t i = 0; i < bins + 2; i++) {
        double hertz =
            (700 + low) * pow((700 + high) / (700 + low), (double)i / (double)(bins + 2)) - 700;
        points[i] = floor((given[MEL_DFT_LENGTH] + 1) * hertz / rate);
    }
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < bins; i++) {
            if (i == 0 && !call_goes_on(call))
                return false;
            double x = (double)row, peak = points[i + 1], foot = points[x < peak ? i : i + 2];
            double weight = x == peak ? 1 : foot == peak ? 0 : (x - foot) / (peak - foot);
            tensor_set(call->out[0], row * bins + i, fmax(weight, 0));
        }
    return true;
}

#define WINDOW(kind, more)                                                                       \
    .signature = "i -> @output_datatype", .attributes = "periodic:i=1 output_datatype:i=1" more, \
    .shape_inputs = INPUT(0), .variant = (kind), .infer = infer_window, .run = run_window

const struct op signal_ops[] = {
    {"DFT", "T i? l? -> T", .types = {DTYPES_FLOAT},
     .attributes = "inverse:i=0 onesided:i=0 axis:i>2",
     .shape_inputs = INPUT(DFT_LENGTH) | INPUT(DFT_AXIS), .import = import_dft, .infer = infer_dft,
     .run = run_dft, .batch_axis = batch_axis_dft},
    {"STFT", "T i T? i? -> T", .types = {DTYPES_FLOAT}, .attributes = "onesided:i=1",
     .shape_inputs = INPUT(STFT_STEP) | INPUT(STFT_LENGTH), .infer = infer_stft, .run = run_stft,
     .batch_axis = batch_in_first_input},
    {"HannWindow", WINDOW(HANN, "")},
    {"HammingWindow", WINDOW(HAMMING, " alpha:f=0.54 beta:f=0.46"), .import = import_hamming},
    {"BlackmanWindow", WINDOW(BLACKMAN, "")},
    {"MelWeightMatrix", "i i i T T -> @output_datatype", .types = {DTYPES_FLOAT},
     .attributes = "output_datatype:i=1", .shape_inputs = INPUT(MEL_BINS) | INPUT(MEL_DFT_LENGTH),
     .infer = infer_mel_weights, .run = run_mel_weights},
    {0},
};
