#include "tests/gpu/kernel_sweep.h"

#include "engine/graph/infer.h"
#include "tests/gpu/shim/shim.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LAUNCHES = 16, MAX_OPERANDS = 2 * FIXTURE_MAX_PORTS, POISON = 0xfb, NOT_IN_PLACE = -1 };

static int current_seed;

/* ---- What the rest of the back end would provide --------------------------------------------- */

static struct {
    void (*run)(const void *closure);
    void *closure;
} launches[MAX_LAUNCHES];
static int launch_count;

static void *allocations[MAX_OPERANDS + 2];
static int allocation_count;
static struct launch_fault noted_fault;

int host_enqueue(struct CUstream_st *stream, void (*run)(const void *closure), const void *closure,
                 size_t closure_bytes)
{
    (void)stream;
    assert_true(launch_count < MAX_LAUNCHES);
    launches[launch_count].run = run;
    launches[launch_count++].closure = memcpy(malloc(closure_bytes), closure, closure_bytes);
    return 0;
}

int kernel_forget_launches(void)
{
    int count = launch_count;
    while (launch_count > 0)
        free(launches[--launch_count].closure);
    return count;
}

void kernel_finish_launches(void)
{
    for (int i = 0; i < launch_count; i++)
        launches[i].run(launches[i].closure);
    kernel_forget_launches();
}

struct CUstream_st *cuda_stream(const struct call *call)
{
    (void)call;
    return NULL;
}

struct launch_fault *cuda_fault(const struct call *call)
{
    (void)call;
    return &noted_fault;
}

bool cuda_launched(const struct call *call, int status)
{
    return status == 0 || error_fail(call->error, ERROR_LIMIT, "the launch gave %d", status);
}

static void *allocate(size_t size_bytes, size_t skew_bytes)
{
    void **memory = &allocations[allocation_count++];
    assert_int_equal(posix_memalign(memory, 256, skew_bytes + size_bytes), 0);
    return memset((char *)*memory + skew_bytes, POISON, size_bytes);
}

static void free_all(void)
{
    while (allocation_count > 0)
        free(allocations[--allocation_count]);
}

/* The linker puts it in the place of the runtime's. NOLINTNEXTLINE(bugprone-reserved-identifier) */
__typeof__(preparation_upload) __wrap_preparation_upload;

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
const void *__wrap_preparation_upload(struct preparation *preparation, int input,
                                      const char *layout, const void *bytes, size_t size_bytes)
{
    (void)preparation, (void)input, (void)layout;
    return memcpy(allocate(size_bytes, 0), bytes, size_bytes);
}

/* ---- Inputs ---------------------------------------------------------------------------------- */

struct value *kernel_input(struct fixture *fixture, enum dtype dtype, const struct shape *shape,
                           double low, double high)
{
    int index = fixture->builder.graph->input_count;
    struct value *value = fixture_input(fixture, shape);
    struct tensor *tensor = &fixture->inputs[index], uniform = *tensor;
    value->tensor.dtype = tensor->dtype = dtype;
    tensor->data = fixture->allocations[index] = malloc(tensor_bytes(tensor));
    for (int64_t i = 0; i < tensor_count(tensor); i++) {
        if (dtype_in(dtype, DTYPES_FLOAT))
            tensor_set(tensor, i, low + (tensor_get(&uniform, i) + 1) / 2 * (high - low));
        else if (dtype == DTYPE_BOOL)
            tensor_set_int(tensor, i, fixture_random(fixture, 0, 1));
        else
            tensor_set_int(tensor, i, fixture_random(fixture, (int64_t)low, (int64_t)high));
    }
    free(uniform.data);
    return value;
}

const struct tensor *kernel_data(struct fixture *fixture, const struct value *input)
{
    const struct graph *graph = fixture->builder.graph;
    for (int i = 0; i < graph->input_count; i++)
        if (graph->inputs[i] == input)
            return &fixture->inputs[i];
    return &input->tensor;
}

void kernel_spoil(struct fixture *fixture, const struct value *input)
{
    static const double specials[] = {NAN, INFINITY, -INFINITY, -0.0};
    const struct tensor *x = kernel_data(fixture, input);
    for (int i = 0; i < 3 && dtype_in(x->dtype, DTYPES_FLOAT) && tensor_count(x) > 0; i++)
        tensor_set(x, fixture_random(fixture, 0, tensor_count(x) - 1),
                   specials[fixture_random(fixture, 0, COUNT_OF(specials) - 1)]);
}

double kernel_rounding(enum dtype dtype)
{
    return dtype == DTYPE_F16 ? 0x1p-10 : dtype == DTYPE_BF16 ? 0x1p-7 : 0;
}

enum dtype kernel_dtype(struct fixture *fixture, uint32_t dtypes)
{
    for (;;) {
        int64_t dtype = fixture_random(fixture, 1, DTYPE_BF16);
        if (dtype_in(dtype, dtypes))
            return dtype;
    }
}

struct shape kernel_shape(struct fixture *fixture, int rank, int64_t most_elements)
{
    struct shape shape = {rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = sweep_pick(fixture, 1, 2, 3, 4, 4, 5, 8, 8, 12, 16, 33, 40, 68);
    while (shape_count(&shape) > most_elements)
        shape.dims[fixture_random(fixture, 0, rank - 1)] = sweep_pick(fixture, 1, 2, 3, 4);
    return shape;
}

/* ---- Running --------------------------------------------------------------------------------- */

struct trial {
    struct fixture *fixture;
    const struct node *node;
    const struct kernel *kernel;
    bool is_skewed;
    int overwritten;
    struct tensor inputs[FIXTURE_MAX_PORTS], outputs[FIXTURE_MAX_PORTS];
};

static void place_on_device(const struct trial *trial, struct tensor *tensor)
{
    bool skews = trial->is_skewed && fixture_random(trial->fixture, 0, 1);
    tensor->data = allocate(tensor_bytes(tensor), skews ? dtype_size(tensor->dtype) : 0);
}

/* The outputs last until free_all. */
static bool run_trial(struct trial *trial)
{
    struct fixture *fixture = trial->fixture;
    const struct node *node = trial->node;
    const struct kernel *kernel = trial->kernel;
    struct preparation preparation = {NULL, node, &fixture->arena, &fixture->error};
    assert_true(!kernel->prepare || kernel->prepare(&preparation));

    const struct tensor *in[FIXTURE_MAX_PORTS] = {0};
    struct tensor *out[FIXTURE_MAX_PORTS];
    uint32_t on_host = node->op->shape_inputs | kernel->host_inputs;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        trial->inputs[i] = *kernel_data(fixture, node->inputs[i]);
        if (!(on_host & INPUT(i)))
            trial->inputs[i].data = NULL;
        in[i] = &trial->inputs[i];
    }
    for (int i = 0; i < node->output_count; i++)
        out[i] = &trial->outputs[i];
    struct call call = {
        node, in, out, &fixture->error, .team = &(struct team){0}, .state = preparation.state};
    assert_true(infer_call(&call));
    int64_t count = 0;
    for (int i = 0; i < node->output_count; i++) {
        out[i] = node->outputs[i] ? out[i] : NULL;
        count += out[i] ? tensor_count(out[i]) : 0;
    }
    if (count == 0)
        return true;

    struct kernel_plan plan = {&fixture->arena};
    if (kernel->plan)
        kernel->plan(&call, &plan);
    call.params = plan.params;
    call.device_scratch = allocate(plan.device_scratch_bytes, 0);
    uint32_t on_device = ~on_host & ~preparation.packed_inputs;
    for (int i = 0; i < node->input_count; i++)
        if (in[i] && on_device & INPUT(i))
            place_on_device(trial, &trial->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        if (out[i])
            place_on_device(trial, out[i]);
    if (trial->overwritten != NOT_IN_PLACE)
        trial->outputs[0].data = trial->inputs[trial->overwritten].data;

    noted_fault = (struct launch_fault){0};
    bool ok = kernel->run(&call);
    for (int i = 0; i < node->input_count; i++)
        if (in[i] && on_device & INPUT(i) && tensor_count(in[i]) > 0)
            memcpy(in[i]->data, kernel_data(fixture, node->inputs[i])->data, tensor_bytes(in[i]));
    kernel_finish_launches();
    return ok;
}

/* ---- Comparing ------------------------------------------------------------------------------- */

static double typical_size(const struct tensor *tensor)
{
    double sum = 0;
    int64_t count = tensor_count(tensor);
    for (int64_t i = 0; i < count; i++)
        sum += isfinite(tensor_get(tensor, i)) ? log1p(fabs(tensor_get(tensor, i))) : 0;
    return expm1(sum / (double)count);
}

static void compare(const struct trial *trial, const struct tensor *actual,
                    const struct tensor *expected, double tolerance)
{
    assert_true(actual->dtype == expected->dtype && shape_equal(&actual->shape, &expected->shape));
    bool is_float = dtype_in(expected->dtype, DTYPES_FLOAT);
    double rounding = tolerance > 0 ? kernel_rounding(expected->dtype) : 0;
    double typical = tolerance > 0 ? typical_size(expected) : 0;
    for (int64_t i = 0; i < tensor_count(expected); i++) {
        double x = tensor_get(actual, i), y = tensor_get(expected, i);
        double allowed = tolerance * (fabs(y) + typical) + rounding * fmax(fabs(y), 0x1p-14);
        if (!is_float     ? tensor_get_int(actual, i) == tensor_get_int(expected, i)
            : isfinite(y) ? fabs(x - y) <= allowed
                          : x == y || (isnan(x) && isnan(y)))
            continue;
        fail_msg("seed %d: %s of %s %s%s%s: element %" PRId64 " is %.9g, and should be %.9g",
                 current_seed, trial->node->op->name, dtype_name(trial->inputs[0].dtype),
                 shape_string(&trial->inputs[0].shape), trial->is_skewed ? ", misaligned" : "",
                 trial->overwritten == NOT_IN_PLACE ? "" : ", in place", i, x, y);
    }
}

static void check_trial(struct trial trial, const struct tensor *expected, double tolerance)
{
    if (!run_trial(&trial))
        fail_msg("seed %d: %s", current_seed, trial.fixture->error.message);
    assert_null(noted_fault.node);
    for (int i = 0; i < trial.node->output_count; i++)
        if (trial.node->outputs[i])
            compare(&trial, &trial.outputs[i], expected++, tolerance);
    free_all();
}

static struct trial trial_of(struct fixture *fixture, const struct value *result)
{
    if (fixture->builder.failed)
        fail_msg("seed %d: %s", current_seed, fixture->error.message);
    struct trial trial = {fixture, result->producer, cuda_own_kernel(result->producer),
                          .overwritten = NOT_IN_PLACE};
    if (!trial.kernel)
        fail_msg("seed %d: no kernel accepts this %s", current_seed, trial.node->op->name);
    return trial;
}

void kernel_check(struct fixture *fixture, struct value *result, const char *kernel,
                  double tolerance)
{
    struct trial trial = trial_of(fixture, result);
    const struct node *node = trial.node;
    assert_string_equal(trial.kernel->name, kernel);
    for (int i = 0; i < node->output_count && fixture->builder.graph->sink.input_count <= i; i++)
        if (node->outputs[i])
            graph_add_output(fixture->builder.graph, node->outputs[i]);
    struct tensor expected[FIXTURE_MAX_PORTS];
    fixture_run(fixture, NULL, NULL, expected);

    check_trial(trial, expected, tolerance);
    for (int i = 0; i < node->input_count; i++) {
        const struct tensor *x = node->inputs[i] ? &node->inputs[i]->tensor : NULL;
        trial.overwritten = i;
        if (x && trial.kernel->overwrites & INPUT(i) && x->dtype == expected[0].dtype &&
            shape_equal(&x->shape, &expected[0].shape))
            check_trial(trial, expected, tolerance);
    }
    trial.overwritten = NOT_IN_PLACE;
    trial.is_skewed = true;
    check_trial(trial, expected, tolerance);
}

bool kernel_try(struct fixture *fixture, struct value *result, struct launch_fault *fault)
{
    struct trial trial = trial_of(fixture, result);
    bool ok = run_trial(&trial);
    *fault = noted_fault;
    free_all();
    return ok;
}

void kernel_sweep(void **state)
{
    const struct kernel_sweep *sweep = *state;
    signal(SIGSEGV, SIG_DFL); /* cmocka would go on, with the shim in the middle of a launch */
    free_all();
    for (current_seed = 0; current_seed < sweep->count; current_seed++) {
        struct fixture fixture;
        fixture_start(&fixture, current_seed);
        sweep->function(&fixture, current_seed);
        fixture_end(&fixture);
    }
}
