/* Checks the libraries' products and convolutions. A thread works out one element. */
#include "engine/cuda/kernels/audit.cuh"

struct sampling {
    int64_t elements, step;
};

struct total {
    float sum, size; /* of the terms, and of their magnitudes */
};

DEVICE void add_terms(total &total, enum dtype dtype, int64_t count, const void *a, int64_t a_start,
                      int64_t a_step, const void *b, int64_t b_start, int64_t b_step)
{
    for (int64_t i = 0; i < count; i++) {
        float term = load<float>(a, dtype, a_start + i * a_step) *
                     load<float>(b, dtype, b_start + i * b_step);
        total.sum += term;
        total.size += fabsf(term);
    }
}

template <class Sum>
DEVICE void judge(const audited_sums &job, int64_t index, int64_t channel, Sum sum)
{
    float bias = job.bias ? load<float>(job.bias, job.y_dtype, channel) : 0;
    if (!job.differs)
        return store(job.y, job.y_dtype, index, isnan(bias) ? 0 : NAN);
    float found = load<float>(job.y, job.y_dtype, index);
    if (isnan(bias)) {
        if (!isnan(found))
            *job.differs = 1;
        return;
    }
    total total = sum();
    float residual = job.residual ? load<float>(job.residual, job.y_dtype, index) : 0;
    float reach = fabsf(total.sum) + fabsf(bias) + fabsf(residual);
    if (!(total.size < 1e37f && reach < (job.y_dtype == DTYPE_F16 ? 6e4f : 1e37f)))
        return; /* whether it overflows depends on the order of the terms */

    float rounding = rounding_of(job.y_dtype), x = total.sum + bias + residual;
    float doubt = total.size * (job.is_tf32 ? 2.5e-3f : 1e-4f) + reach * rounding;
    auto y = activate(job.activation, pack<float, 4>{{x, x - doubt, x + doubt, x}});
    float room = fmaxf(fabsf(y.at[1] - y.at[0]), fabsf(y.at[2] - y.at[0])) +
                 fabsf(y.at[0]) * rounding + noise_of(job.y_dtype) + job.slack;
    if (!(fabsf(found - y.at[0]) <= room))
        *job.differs = 1;
}

template <class Job>
static int launch_audit(void (*kernel)(Job), CUstream_st *stream, int64_t elements, int64_t depth,
                        Job job)
{
    (sampling &)job = {elements, audit_step(elements, depth)};
    return launch_threads(kernel, stream, div_up(elements, job.step), job);
}

/* ---- Products -------------------------------------------------------------------------------- */

struct product_audit_job : product_audit, sampling {
};

KERNEL(audit_product, product_audit_job)
{
    int64_t number = thread_number() * job.step;
    if (number >= job.elements)
        return;
    int64_t column = number % job.columns, row = number / job.columns % job.rows;
    int64_t matrix = number / job.columns / job.rows;
    const int64_t *a = job.a_strides, *b = job.b_strides, *y = job.y_strides;
    judge(job.sums, matrix * y[0] + row * y[1] + column, column, [&] {
        total total = {};
        add_terms(total, job.sums.dtype, job.depth, job.a, matrix * a[0] + row * a[1], a[2], job.b,
                  matrix * b[0] + column * b[2], b[1]);
        return total;
    });
}

int launch_product_audit(CUstream_st *stream, const struct product_audit *audit)
{
    return launch_audit(audit_product, stream, audit->count * audit->rows * audit->columns,
                        audit->depth, product_audit_job{*audit});
}

/* ---- Convolutions ---------------------------------------------------------------------------- */

struct conv_audit_job : conv_audit, sampling {
    int64_t taps;
};

/* The pixel of the input, counted through the batch, that a tap reads. -1 for padding. */
DEVICE int64_t pixel_under(const conv_audit_job &job, int64_t output, int64_t tap)
{
    int64_t pixel = 0, stride = 1;
    for (int i = 2; i >= 0; i--) {
        const auto &axis = job.axes[i];
        int64_t place = output % axis.output * axis.stride + tap % axis.kernel * axis.dilation -
                        axis.pad_before;
        if (place < 0 || place >= axis.input)
            return -1;
        pixel += place * stride;
        stride *= axis.input;
        output /= axis.output;
        tap /= axis.kernel;
    }
    return pixel + output * stride;
}

KERNEL(audit_conv, conv_audit_job)
{
    int64_t number = thread_number() * job.step;
    if (number >= job.elements)
        return;
    int64_t filter = number % job.out_channels, depth = job.in_channels / job.groups;
    int64_t first_channel = filter / (job.out_channels / job.groups) * depth;
    judge(job.sums, number, filter, [&] {
        total total = {};
        for (int64_t tap = 0; tap < job.taps; tap++) {
            int64_t pixel = pixel_under(job, number / job.out_channels, tap);
            add_terms(total, job.sums.dtype, pixel < 0 ? 0 : depth, job.x,
                      pixel * job.in_channels + first_channel, 1, job.weights,
                      (filter * job.taps + tap) * depth, 1);
        }
        return total;
    });
}

int launch_conv_audit(CUstream_st *stream, const struct conv_audit *audit)
{
    int64_t elements = audit->batch * audit->out_channels, taps = 1;
    for (const auto &axis : audit->axes) {
        elements *= axis.output;
        taps *= axis.kernel;
    }
    return launch_audit(audit_conv, stream, elements, taps * audit->in_channels / audit->groups,
                        conv_audit_job{*audit, {}, taps});
}
