/* Pooling over windows and over whole images, and MaxUnpool. */
#include "engine/ops/common/doubles.h"
#include "engine/ops/common/expect.h"
#include "engine/ops/common/window.h"
#include "engine/ops/lowering.h"

#include <math.h>
#include <string.h>

enum pooling_kind { POOL_MAX, POOL_AVERAGE, POOL_LP };

static bool infer_pool(const struct call *call)
{
    struct window window;
    if (!window_of_pool(call, &window))
        return false;
    for (int i = 0; i < call->node->output_count; i++)
        call->out[i]->shape = window_output_shape(&window);
    return call->node->op->variant != POOL_LP ||
           expect_range(call->error, "p", attr_int(call->node, "p"), 1, INT32_MAX);
}

struct pooling {
    struct window window;
    int64_t in_size, out_size;
    struct window_steps in_steps;
    double *image, *results;
    struct window_tap *taps;
    int64_t tap_count;
};

/* The taps of an output pixel that lie in the input or its pads. */
static double padded_tap_count(const struct window *window, int64_t pixel)
{
    double count = 1;
    for (int i = window->rank - 1; i >= 0; i--) {
        const struct window_axis *axis = &window->axes[i];
        int64_t start = pixel % axis->output * axis->stride - axis->pad_before;
        int64_t room = max_i64(axis->input + axis->pad_after - start, 0);
        count *= (double)min_i64(div_up(room, axis->dilation), axis->kernel);
        pixel /= axis->output;
    }
    return count;
}

static void pool_average(const struct pooling *pool, double divisor)
{
    for (int64_t c = 0; c < pool->window.in_channels; c++) {
        const double *plane = pool->image + c * pool->in_steps.channel;
        double sum = 0;
        for (int64_t t = 0; t < pool->tap_count; t++)
            sum += plane[pool->taps[t].pixel * pool->in_steps.pixel];
        pool->results[c] = divisor > 0 ? sum / divisor : 0;
    }
}

static void pool_lp(const struct pooling *pool, double p)
{
    for (int64_t c = 0; c < pool->window.in_channels; c++) {
        const double *plane = pool->image + c * pool->in_steps.channel;
        double sum = 0;
        for (int64_t t = 0; t < pool->tap_count; t++)
            sum += pow(fabs(plane[pool->taps[t].pixel * pool->in_steps.pixel]), p);
        pool->results[c] = pow(sum, 1 / p);
    }
}

static int64_t column_major(const struct window *window, int64_t pixel)
{
    int64_t place = 0;
    for (int i = window->rank - 1; i >= 0; i--) {
        place = place * window->axes[i].input + pixel % window->axes[i].input;
        pixel /= window->axes[i].input;
    }
    return place;
}

/* The first of equal values wins, and NaN beats all. */
static void pool_max(const struct call *call, const struct pooling *pool, int64_t n, int64_t pixel)
{
    enum dtype dtype = call->in[0]->dtype;
    double lowest = dtype == DTYPE_U8 ? 0 : dtype == DTYPE_I8 ? INT8_MIN : -INFINITY;
    const struct tensor *indices = call->out[1];
    bool by_columns = indices && attr_int(call->node, "storage_order");
    for (int64_t c = 0; c < pool->window.in_channels; c++) {
        const double *plane = pool->image + c * pool->in_steps.channel;
        double best = lowest;
        int64_t winner = 0;
        for (int64_t t = 0; t < pool->tap_count && !isnan(best); t++) {
            double value = plane[pool->taps[t].pixel * pool->in_steps.pixel];
            if (!(value <= best)) {
                best = value;
                winner = t;
            }
        }
        pool->results[c] = best;
        if (!indices)
            continue;
        int64_t number = n * pool->window.in_channels + c, index = -1;
        if (pool->tap_count > 0) {
            index = pool->taps[winner].pixel;
            index =
                number * pool->in_size + (by_columns ? column_major(&pool->window, index) : index);
        }
        ((int64_t *)indices->data)[number * pool->out_size + pixel] = index;
    }
}

static bool run_pool(const struct call *call)
{
    struct pooling pool;
    const struct window *window = &pool.window;
    if (!window_of_pool(call, &pool.window))
        return false;
    int64_t channels = window->in_channels;
    pool.in_size = window_input_size(window);
    pool.out_size = window_output_size(window);
    pool.in_steps = window_steps(window, channels, pool.in_size);
    if (!(pool.image = doubles_scratch(call, channels * pool.in_size)) ||
        !(pool.results = doubles_scratch(call, channels)) ||
        !(pool.taps = window_taps_scratch(call, window)))
        return false;

    enum pooling_kind kind = call->node->op->variant;
    bool count_pads = attr_int(call->node, "count_include_pad");
    struct window_steps steps = window_steps(window, channels, pool.out_size);
    for (int64_t n = 0; n < window->batch; n++) {
        doubles_read(call->in[0], n * channels * pool.in_size, 1, channels * pool.in_size,
                     pool.image);
        for (int64_t pixel = 0; pixel < pool.out_size; pixel++) {
            if (!call_goes_on(call))
                return false;
            pool.tap_count = window_taps(window, pixel, pool.taps);
            if (kind == POOL_MAX)
                pool_max(call, &pool, n, pixel);
            else if (kind == POOL_LP)
                pool_lp(&pool, (double)attr_int(call->node, "p"));
            else
                pool_average(&pool,
                             count_pads ? padded_tap_count(window, pixel) : (double)pool.tap_count);
            doubles_write(call->out[0], n * channels * pool.out_size + pixel * steps.pixel,
                          steps.channel, channels, pool.results);
        }
    }
    return true;
}

/* Channels are kept apart too. MaxPool's indices count through the whole batch. */
static int batch_axis_pool(const struct node *node, int input, int axis, int output)
{
    int channels = attr_int(node, "channels_last") ? value_rank(node->inputs[input]) - 1 : 1;
    return output == 0 && (axis == 0 || axis == channels) ? axis : BATCH_MIXED;
}

static double flops_pool(const struct call *call)
{
    const struct attr *kernel = attr_find(call->node, "kernel_shape");
    double flops = (double)tensor_count(call->out[0]);
    for (int i = 0; i < kernel->count; i++)
        flops *= (double)kernel->ints[i];
    return flops;
}

/* Before opset 19, ONNX Runtime takes for padding what hangs over an image that is too small. */
static bool import_average_pool(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    if (node->opset < 19 && attr_int(node, "count_include_pad"))
        attr_set(builder->graph, node, ATTR_INT("counts_overhang", 1));
    return true;
}

static bool import_global_pool(struct builder *builder, struct node *node, struct value **results)
{
    struct value *x = node->inputs[0], *axes = emit_axes_from(builder, x, 2);
    const struct attr *attrs = ATTRS(ATTR_INT("noop_with_empty_axes", 1));
    if (node->op->variant != POOL_LP) {
        const char *reduction = node->op->variant == POOL_MAX ? "ReduceMax" : "ReduceMean";
        results[0] = emit_with(builder, reduction, attrs, x, axes);
        return true;
    }
    int64_t p = attr_int(node, "p");
    if (!expect_range(builder->error, "p", p, 1, INT32_MAX))
        return false;
    struct value *y = emit(builder, "Abs", emit_widened(builder, x));
    y = emit_by(builder, "Pow", y, (double)p);
    y = emit_with(builder, "ReduceSum", attrs, y, axes);
    y = emit_by(builder, "Pow", y, 1 / (double)p);
    results[0] = emit_cast_like(builder, y, x);
    return true;
}

static bool infer_max_unpool(const struct call *call)
{
    struct window window;
    struct shape *shape = &call->out[0]->shape;
    if (!window_of_unpool(call, &window) || !expect_shape(call, 1, "I", &call->in[0]->shape) ||
        !expect_shape(call, 2, "output_shape", SHAPE(window.rank + 2)))
        return false;
    *shape = window_output_shape(&window);
    for (int i = 0; call->in[2] && i < shape->rank; i++) {
        shape->dims[i] = dim_is_constant(call_length(call, 2)) ? call_dim(call, 2, i) : DIM_UNKNOWN;
        if (!expect_dim(call, "output_shape", shape->dims[i], 0, MAX_ELEMENTS))
            return false;
    }
    return true;
}

/* Indices count through the output as output_shape gives it, which is what MaxPool's mean. */
static bool run_max_unpool(const struct call *call)
{
    const struct tensor *x = call->in[0], *y = call->out[0];
    const int64_t *indices = call->in[1]->data;
    int64_t count = tensor_count(x), last = tensor_count(y) - 1;
    size_t size_bytes = dtype_size(x->dtype);
    memset(y->data, 0, tensor_bytes(y));
    for (int64_t i = 0; i < count; i++) {
        if (!expect_range(call->error, "an index", indices[i], 0, last))
            return false;
        memcpy((char *)y->data + indices[i] * size_bytes, (char *)x->data + i * size_bytes,
               size_bytes);
    }
    return true;
}

#define POOL_ATTRIBUTES WINDOW_ATTRIBUTES "kernel_shape:I! dilations:I ceil_mode:i=0 "
#define POOLING(kind)                                                              \
    .flags = OP_ANY_RANK, .variant = (kind), .infer = infer_pool, .run = run_pool, \
    .batch_axis = batch_axis_pool, .flops = flops_pool

const struct op pooling_ops[] = {
    {"MaxPool", "T -> T l?", .types = {DTYPES_FLOAT | DTYPES(I8) | DTYPES(U8)},
     .attributes = POOL_ATTRIBUTES "storage_order:i=0 ~channels_last:i=0", POOLING(POOL_MAX)},
    {"AveragePool", "T -> T", .types = {DTYPES_FLOAT},
     .attributes = POOL_ATTRIBUTES "count_include_pad:i=0 ~channels_last:i=0 ~counts_overhang:i",
     .import = import_average_pool, POOLING(POOL_AVERAGE)},
    {"LpPool", "T -> T", .types = {DTYPES_FLOAT}, .attributes = POOL_ATTRIBUTES "p:i=2",
     POOLING(POOL_LP)},
    {"GlobalMaxPool", "T -> T", .types = {DTYPES_FLOAT}, .variant = POOL_MAX,
     .import = import_global_pool},
    {"GlobalAveragePool", "T -> T", .types = {DTYPES_FLOAT}, .variant = POOL_AVERAGE,
     .import = import_global_pool},
    {"GlobalLpPool", "T -> T", .types = {DTYPES_FLOAT}, .attributes = "p:i=2", .variant = POOL_LP,
     .import = import_global_pool},
    {"MaxUnpool", "T l l? -> T", .types = {DTYPES_FLOAT},
     .attributes = "kernel_shape:I! pads:I strides:I", .shape_inputs = INPUT(2),
     .infer = infer_max_unpool, .run = run_max_unpool},
    {0},
};
