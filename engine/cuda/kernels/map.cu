/* Kernels that make each element from the same element of their inputs. */
#include "engine/cuda/kernels/layout.cuh"

/* ---- Epilogues ------------------------------------------------------------------------------- */

struct epilogue_job : epilogue {
    uint32_t packs;
    divisor packs_in_row;
};

template <enum dtype DTYPE, int WIDTH> KERNEL(finish_product, epilogue_job)
{
    uint32_t number = thread_number();
    if (number >= job.packs)
        return;
    uint32_t index = number * WIDTH, channel = take_digit(number, job.packs_in_row) * WIDTH;
    auto sums = load_floats<WIDTH>(job.x, DTYPE, index);
    store_floats(job.y, DTYPE, index,
                 finish_sums<DTYPE>(sums, job.bias, channel, job.residual, index, job.activation));
}

int launch_epilogue(CUstream_st *stream, const struct epilogue *epilogue)
{
    int64_t count = epilogue->rows * epilogue->channels;
    if (count == 0 || count > LAUNCH_MAX_ELEMENTS)
        return count ? LAUNCH_TOO_LARGE : 0;
    enum dtype dtype = epilogue->dtype;
    int64_t row = epilogue->bias ? epilogue->channels : count;
    bool is_wide = row % WIDE == 0 && can_be_wide(epilogue->x, dtype) &&
                   can_be_wide(epilogue->bias, dtype) && can_be_wide(epilogue->residual, dtype) &&
                   can_be_wide(epilogue->y, dtype);
    int width = is_wide ? WIDE : 1;
    epilogue_job job = {*epilogue, (uint32_t)(count / width), divisor_of(row / width)};
    return launch_threads(FLOAT_KERNEL(finish_product, dtype, is_wide), stream, job.packs, job);
}

/* ---- Functions ------------------------------------------------------------------------------- */

/* One case of a switch: `expression` of a and b, for each element of the packs. */
#define EACH(expression)                                                    \
    for_unrolled(i, WIDTH) {                                                \
        [[maybe_unused]] auto a = operands[0].at[i], b = operands[1].at[i]; \
        result.at[i] = (expression);                                        \
    }                                                                       \
    break

DEVICE float softplus(float x)
{
    return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

/* Out of line, as the registers that these need would otherwise be kept for every function. */
static __device__ __noinline__ float apply_slow(enum map_function function, float a, float b)
{
    switch (function) {
    case MAP_COS: return cosf(a);
    case MAP_SIN: return sinf(a);
    case MAP_LOG: return logf(a);
    case MAP_MISH: return a * tanhf(softplus(a));
    case MAP_SOFTPLUS: return softplus(a);
    default: return powf(a, b);
    }
}

template <int WIDTH>
DEVICE pack<float, WIDTH> apply_own(const map_step &step, const pack<float, WIDTH> *operands)
{
    pack<float, WIDTH> result;
    switch (step.function) {
    case MAP_ACTIVATION: return activate(step.activation, operands[0]);
    case MAP_DIV: EACH(a / b);
    case MAP_CEIL: EACH(ceilf(a));
    case MAP_CELU: EACH(a < 0 ? step.activation.alpha * expm1f(a / step.activation.alpha) : a);
    case MAP_ELU: EACH(step.activation.beta * (a < 0 ? step.activation.alpha * expm1f(a) : a));
    case MAP_ERF: EACH(erff(a));
    case MAP_EXP: EACH(expf(a));
    case MAP_FLOOR: EACH(floorf(a));
    case MAP_IS_NAN: EACH(a != a);
    case MAP_POW: EACH(b == 2 ? a * a : b == 3 ? a * a * a : apply_slow(MAP_POW, a, b));
    case MAP_PRELU: EACH(a < 0 ? a * b : a);
    case MAP_RECIPROCAL: EACH(1 / a);
    case MAP_ROUND: EACH(rintf(a));
    case MAP_SQRT: EACH(sqrtf(a));
    default: EACH(apply_slow(step.function, a, b));
    }
    return result;
}

/* With the sign of `a`, or else of `b`. INT64_MIN over -1 would overflow. */
DEVICE int64_t rest_of(int64_t a, int64_t b, bool follows_divisor)
{
    int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return follows_divisor && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <int WIDTH>
DEVICE pack<int64_t, WIDTH> apply_own(const map_step &step, const pack<int64_t, WIDTH> *operands)
{
    pack<int64_t, WIDTH> result;
    switch (step.function) {
    case MAP_DIV: EACH(b == 0 || b == -1 ? times(a, b) : a / b);
    case MAP_NOT: EACH(!a);
    case MAP_AND: EACH(a & b);
    case MAP_OR: EACH(a | b);
    case MAP_XOR: EACH(a ^ b);
    default: EACH(rest_of(a, b, step.function == MAP_MOD));
    }
    return result;
}

template <class Value, int WIDTH>
DEVICE pack<Value, WIDTH> apply(const map_step &step, const pack<Value, WIDTH> *operands)
{
    pack<Value, WIDTH> result;
    switch (step.function) {
    case MAP_IDENTITY: EACH(a);
    case MAP_ABS: EACH(magnitude(a));
    case MAP_NEG: EACH(times(a, Value(-1)));
    case MAP_SIGN: EACH(a > 0 ? 1 : a < 0 ? -1 : a);
    case MAP_ADD: EACH(plus(a, b));
    case MAP_SUB: EACH(plus(a, times(b, Value(-1))));
    case MAP_MUL: EACH(times(a, b));
    case MAP_MIN: EACH(smaller(a, b));
    case MAP_MAX: EACH(larger(a, b));
    case MAP_EQUAL: EACH(a == b);
    case MAP_LESS: EACH(a < b);
    case MAP_LESS_OR_EQUAL: EACH(a <= b);
    case MAP_GREATER: EACH(a > b);
    case MAP_GREATER_OR_EQUAL: EACH(a >= b);
    case MAP_WHERE: EACH(a != 0 ? b : operands[2].at[i]);
    default: return apply_own(step, operands);
    }
    return result;
}

/* ---- Maps ------------------------------------------------------------------------------------ */

struct map_job {
    uint32_t packs;
    int step_count;
    uint32_t kept_steps; /* those whose result is needed after the next one */
    enum dtype dtype;
    void *y;
    struct {
        const void *data;
        enum dtype dtype;
        struct layout layout;
    } inputs[MAP_MAX_INPUTS];
    map_step steps[MAP_MAX_STEPS];
};

static_assert(sizeof(map_job) <= 4096, "the most that any GPU takes as a kernel's arguments");

template <class Value, int WIDTH>
DEVICE pack<Value, WIDTH> load_input(const map_job &job, int number, uint32_t index)
{
    const auto &input = job.inputs[number];
    if constexpr (WIDTH > 1)
        return load_broadcast<WIDTH>(input.data, input.dtype, input.layout, index);
    else
        return repeat<1>(load<Value>(input.data, input.dtype, locate(input.layout, index)));
}

/* All threads take the same branches, so reading the steps as it goes costs little. */
template <class Value, int WIDTH> KERNEL(map_elements, map_job)
{
    if (thread_number() >= job.packs)
        return;
    uint32_t index = thread_number() * WIDTH;
    pack<Value, WIDTH> last = {}, kept[MAP_MAX_STEPS]; /* the array cannot be in registers */
    for (int number = 0; number < job.step_count; number++) {
        const map_step &step = job.steps[number];
        pack<Value, WIDTH> operands[MAP_OPERANDS];
        for_unrolled(i, MAP_OPERANDS) {
            const auto &operand = step.operands[i];
            if (operand.source == MAP_INPUT)
                operands[i] = load_input<Value, WIDTH>(job, operand.index, index);
            else if (operand.source == MAP_CONSTANT)
                operands[i] = repeat<WIDTH>((Value)operand.constant);
            else if (operand.index == number - 1)
                operands[i] = last;
            else
                operands[i] = kept[operand.index];
        }
        last = apply(step, operands);
        if (job.kept_steps >> number & 1)
            kept[number] = last;
    }
    if constexpr (WIDTH > 1)
        store_floats(job.y, job.dtype, index, last);
    else
        store(job.y, job.dtype, index, last.at[0]);
}

static bool broadcast_layout(const struct shape &from, const struct shape &to, layout *result)
{
    int64_t strides[MAX_RANK] = {}, stride = 1;
    for (int i = 1; i <= from.rank; stride *= from.dims[from.rank - i++])
        strides[to.rank - i] = from.dims[from.rank - i] == 1 ? 0 : stride;
    return layout_of(to, strides, result);
}

int launch_map(CUstream_st *stream, const struct element_map *map)
{
    const tensor *y = map->y;
    map_job job = {0, map->step_count, 0, y->dtype, y->data};
    bool on_floats = false, is_wide = can_be_wide(y->data, y->dtype);
    for (int i = 0; i < map->input_count; i++) {
        const tensor *x = map->inputs[i];
        job.inputs[i] = {x->data, x->dtype};
        if (!broadcast_layout(x->shape, y->shape, &job.inputs[i].layout))
            return LAUNCH_TOO_LARGE;
        on_floats |= is_float(x->dtype);
        is_wide &= layout_can_be_wide(job.inputs[i].layout, x->data, x->dtype);
    }
    for (int number = 0; number < map->step_count; number++) {
        job.steps[number] = map->steps[number];
        for (const auto &operand : map->steps[number].operands)
            if (operand.source == MAP_STEP && operand.index != number - 1)
                job.kept_steps |= 1u << operand.index;
    }
    job.packs = tensor_count(y) / (is_wide ? WIDE : 1);
    auto on_packs = either(is_wide, map_elements<float, WIDE>, map_elements<float, 1>);
    return launch_threads(either(on_floats, on_packs, map_elements<int64_t, 1>), stream, job.packs,
                          job);
}

int launch_cast(CUstream_st *stream, const struct tensor *to, const struct tensor *from)
{
    element_map map = {1, 1, {from}, {{MAP_IDENTITY, {}, {{MAP_INPUT, 0}}}}, to};
    return launch_map(stream, &map);
}

/* ---- Range ----------------------------------------------------------------------------------- */

struct range_job {
    void *y;
    enum dtype dtype;
    uint32_t count;
    double start, delta;
    int64_t whole_start, whole_delta;
};

KERNEL(fill_range, range_job)
{
    int64_t i = thread_number();
    if (i >= job.count)
        return;
    if (is_float(job.dtype))
        store(job.y, job.dtype, i, (float)(job.start + (double)i * job.delta));
    else
        store(job.y, job.dtype, i, plus(job.whole_start, times(i, job.whole_delta)));
}

int launch_range(CUstream_st *stream, const struct tensor *y, const struct tensor *start,
                 const struct tensor *delta)
{
    range_job job = {y->data,
                     y->dtype,
                     (uint32_t)tensor_count(y),
                     tensor_get(start, 0),
                     tensor_get(delta, 0),
                     tensor_get_int(start, 0),
                     tensor_get_int(delta, 0)};
    return launch_threads(fill_range, stream, tensor_count(y), job);
}

/* ---- Levels ---------------------------------------------------------------------------------- */

struct widening_job : widening {
    divisor by_run, by_channels;
};

KERNEL(widen_levels, widening_job)
{
    uint32_t index = thread_number();
    if (index >= job.count)
        return;
    uint32_t runs = quotient(index + (uint32_t)job.first, job.by_run);
    const uint64_t *value = &job.table[take_digit(runs, job.by_channels) * 256 + job.levels[index]];
    move_word((char *)job.y + index * job.item_bytes, value, (int)job.item_bytes);
}

int launch_widening(CUstream_st *stream, const struct widening *widening)
{
    if (widening->first + widening->count > LAUNCH_MAX_ELEMENTS)
        return LAUNCH_TOO_LARGE;
    widening_job job = {*widening, divisor_of(widening->run), divisor_of(widening->channels)};
    return launch_threads(widen_levels, stream, job.count, job);
}
