/*
 * What the kernels share. Each takes one struct, its job, and runs in a row of blocks of BLOCK
 * threads. They keep to the part of CUDA that tests/gpu/shim can run on the host.
 */
#ifndef INFERD_CUDA_KERNELS_DEVICE_CUH
#define INFERD_CUDA_KERNELS_DEVICE_CUH

#include "engine/cuda/kernels/launch.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

#define DEVICE static __device__ __forceinline__

/* Only if a loop is unrolled can the arrays that it indexes be in registers. */
#define for_unrolled(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

/* Without __grid_constant__, each thread would copy a job whose arrays it indexes. */
#define KERNEL(name, type) \
    static __global__ void __launch_bounds__(BLOCK) name(const __grid_constant__ type job)

constexpr int WARP = 32, BLOCK = 256;

/* ---- Launching ------------------------------------------------------------------------------- */

template <class Job>
static int launch_blocks(void (*kernel)(Job), CUstream_st *stream, int64_t blocks, Job job)
{
    if (blocks > INT32_MAX)
        return LAUNCH_TOO_LARGE;
    void *arguments[] = {&job};
    return blocks ? cudaLaunchKernel(kernel, dim3(blocks), dim3(BLOCK), arguments, 0, stream) : 0;
}

/* At least this many threads, so the kernel must check thread_number(). */
template <class Job>
static int launch_threads(void (*kernel)(Job), CUstream_st *stream, int64_t threads, Job job)
{
    return threads > LAUNCH_MAX_ELEMENTS
               ? LAUNCH_TOO_LARGE
               : launch_blocks(kernel, stream, div_up(threads, BLOCK), job);
}

DEVICE uint32_t thread_number()
{
    return blockIdx.x * BLOCK + threadIdx.x;
}

/* A GPU has no instruction that divides integers, so this multiplies by an inverse. */
struct divisor {
    uint32_t value, multiplier, shift;
};

/* `value` is at most INT32_MAX. 0 stands for something empty, and is never divided by. */
static inline divisor divisor_of(int64_t value)
{
    uint32_t shift = 0;
    while (INT64_C(1) << shift < value)
        shift++;
    uint64_t multiplier = value ? (((UINT64_C(1) << shift) - value) << 32) / value + 1 : 0;
    return {(uint32_t)value, (uint32_t)multiplier, shift};
}

/* For `number` up to INT32_MAX. */
DEVICE uint32_t quotient(uint32_t number, const divisor &by)
{
    return (__umulhi(number, by.multiplier) + number) >> by.shift;
}

/* Returns the remainder, and leaves the quotient in `number`. */
DEVICE uint32_t take_digit(uint32_t &number, const divisor &by)
{
    uint32_t whole = number;
    number = quotient(whole, by);
    return whole - number * by.value;
}

/* ---- Elements -------------------------------------------------------------------------------- */

/* Where alignment allows, a thread takes WIDE neighbours with one instruction. */
constexpr int WIDE = 4;

template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH) pack {
    T at[WIDTH];
};

static inline bool is_aligned(const void *data, size_t bytes)
{
    return (uintptr_t)data % bytes == 0;
}

static __host__ __device__ inline bool is_float(enum dtype dtype)
{
    return LAUNCH_FLOATS >> dtype & 1;
}

/* True for NULL, which stands for an operand that is left out. */
static inline bool can_be_wide(const void *data, enum dtype dtype)
{
    return !data || (is_float(dtype) && is_aligned(data, WIDE * dtype_size(dtype)));
}

/* The instance of a `template <enum dtype DTYPE, int WIDTH>` kernel. */
#define FLOAT_KERNEL(name, dtype, is_wide)                                                  \
    ((dtype) == DTYPE_F16    ? either(is_wide, name<DTYPE_F16, WIDE>, name<DTYPE_F16, 1>)   \
     : (dtype) == DTYPE_BF16 ? either(is_wide, name<DTYPE_BF16, WIDE>, name<DTYPE_BF16, 1>) \
                             : either(is_wide, name<DTYPE_F32, WIDE>, name<DTYPE_F32, 1>))

template <class Job> static auto either(bool is_first, void (*first)(Job), void (*second)(Job))
{
    return is_first ? first : second;
}

template <class To, class From, int WIDTH> DEVICE pack<To, WIDTH> convert(pack<From, WIDTH> from)
{
    pack<To, WIDTH> to;
    for_unrolled(i, WIDTH)
        to.at[i] = (To)from.at[i];
    return to;
}

template <int WIDTH, class T> DEVICE pack<T, WIDTH> repeat(T value)
{
    pack<T, WIDTH> values;
    for_unrolled(i, WIDTH)
        values.at[i] = value;
    return values;
}

/* Any of LAUNCH_FLOATS. `index` counts elements. A constant `dtype` leaves no branch between two
 * loads. */
template <int WIDTH>
DEVICE pack<float, WIDTH> load_floats(const void *data, enum dtype dtype, int64_t index)
{
    if (dtype == DTYPE_F16)
        return convert<float>(*(const pack<__half, WIDTH> *)((const __half *)data + index));
    if (dtype == DTYPE_BF16)
        return convert<float>(
            *(const pack<__nv_bfloat16, WIDTH> *)((const __nv_bfloat16 *)data + index));
    return *(const pack<float, WIDTH> *)((const float *)data + index);
}

template <int WIDTH>
DEVICE void store_floats(void *data, enum dtype dtype, int64_t index, pack<float, WIDTH> values)
{
    if (dtype == DTYPE_F16)
        *(pack<__half, WIDTH> *)((__half *)data + index) = convert<__half>(values);
    else if (dtype == DTYPE_BF16)
        *(pack<__nv_bfloat16, WIDTH> *)((__nv_bfloat16 *)data + index) =
            convert<__nv_bfloat16>(values);
    else
        *(pack<float, WIDTH> *)((float *)data + index) = values;
}

/* One element of any of LAUNCH_DTYPES, converted as Cast does. Only a float can load a float. */
template <class Value> DEVICE Value load(const void *data, enum dtype dtype, int64_t index)
{
    switch (dtype) {
    case DTYPE_F32:
    case DTYPE_BF16:
    case DTYPE_F16: return (Value)load_floats<1>(data, dtype, index).at[0];
    case DTYPE_I64: return (Value)((const int64_t *)data)[index];
    case DTYPE_I32: return (Value)((const int32_t *)data)[index];
    case DTYPE_I8: return (Value)((const int8_t *)data)[index];
    default: return (Value)((const uint8_t *)data)[index];
    }
}

DEVICE int64_t to_integer(int64_t value)
{
    return value;
}

DEVICE int64_t to_integer(float value)
{
    if (isnan(value))
        return 0;
    return value >= 0x1p63f ? INT64_MAX : value <= -0x1p63f ? INT64_MIN : (int64_t)value;
}

template <class Value> DEVICE void store(void *data, enum dtype dtype, int64_t index, Value value)
{
    switch (dtype) {
    case DTYPE_F32:
    case DTYPE_BF16:
    case DTYPE_F16: store_floats(data, dtype, index, repeat<1>((float)value)); break;
    case DTYPE_BOOL: ((uint8_t *)data)[index] = value != 0; break;
    case DTYPE_I64: ((int64_t *)data)[index] = to_integer(value); break;
    case DTYPE_I32: ((uint32_t *)data)[index] = (uint32_t)to_integer(value); break;
    default: ((uint8_t *)data)[index] = (uint8_t)to_integer(value);
    }
}

/* Moves 1, 2, 4, 8 or 16 bytes, between addresses that are aligned so. From NULL come zeros. */
template <class Word> DEVICE void move_as(void *to, const void *from)
{
    *(Word *)to = from ? *(const Word *)from : Word{};
}

DEVICE void move_word(void *to, const void *from, int bytes)
{
    switch (bytes) {
    case 16: move_as<pack<uint32_t, 4>>(to, from); break;
    case 8: move_as<uint64_t>(to, from); break;
    case 4: move_as<uint32_t>(to, from); break;
    case 2: move_as<uint16_t>(to, from); break;
    default: move_as<uint8_t>(to, from);
    }
}

constexpr int LONGEST_WORD_BYTES = 16;

/* ---- Arithmetic ------------------------------------------------------------------------------ */

/* Integers wrap, and NaN wins a comparison, as in the reference. */
template <class Value> DEVICE Value smaller(Value a, Value b)
{
    return b < a || b != b ? b : a;
}

template <class Value> DEVICE Value larger(Value a, Value b)
{
    return b > a || b != b ? b : a;
}

DEVICE float plus(float a, float b)
{
    return a + b;
}

DEVICE float times(float a, float b)
{
    return a * b;
}

DEVICE int64_t plus(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

DEVICE int64_t times(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

template <class Value> DEVICE Value magnitude(Value x)
{
    return x <= 0 ? plus(times(x, Value(-1)), Value(0)) : x;
}

DEVICE float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

DEVICE float clip(float x, float low, float high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

template <int WIDTH>
DEVICE pack<float, WIDTH> activate(const struct activation &activation, pack<float, WIDTH> values)
{
#define EACH(expression)             \
    for_unrolled(i, WIDTH) {         \
        float x = values.at[i];      \
        values.at[i] = (expression); \
    }                                \
    break
    float alpha = activation.alpha, beta = activation.beta;
    switch (activation.kind) {
    case ACTIVATION_NONE: break;
    case ACTIVATION_CLIP: EACH(clip(x, alpha, beta));
    case ACTIVATION_LEAKY_RELU: EACH(x < 0 ? alpha * x : x);
    case ACTIVATION_SIGMOID: EACH(sigmoid(x));
    case ACTIVATION_TANH: EACH(tanhf(x));
    case ACTIVATION_SWISH: EACH(x * sigmoid(alpha * x));
    case ACTIVATION_HARD_SIGMOID: EACH(clip(alpha * x + beta, 0, 1));
    case ACTIVATION_HARD_SWISH: EACH(x * clip(alpha * x + beta, 0, 1));
    case ACTIVATION_GELU: EACH(x / 2 * (1 + erff(x * (float)M_SQRT1_2)));
    case ACTIVATION_GELU_TANH:
        EACH(x * sigmoid((float)(M_2_SQRTPI * M_SQRT2) * (x + 0.044715f * x * x * x)));
    }
#undef EACH
    return values;
}

/* What ends a Conv or a MatMul: activation(sums + bias + residual). Either operand may be NULL. */
template <enum dtype DTYPE, int WIDTH>
DEVICE pack<float, WIDTH> finish_sums(pack<float, WIDTH> sums, const void *bias, uint32_t channel,
                                      const void *residual, uint32_t index,
                                      const struct activation &activation)
{
    auto shifts = bias ? load_floats<WIDTH>(bias, DTYPE, channel) : repeat<WIDTH>(0.f);
    auto terms = residual ? load_floats<WIDTH>(residual, DTYPE, index) : repeat<WIDTH>(0.f);
    for_unrolled(i, WIDTH)
        sums.at[i] = sums.at[i] + shifts.at[i] + terms.at[i];
    return activate(activation, sums);
}

#endif
