/* cudnnBackendExecute, for a convolution and a chain of sums and Relus after it. */
#include "engine/base/map.h"
#include "engine/base/numbers.h"
#include "tests/gpu/nvidia/descriptors.h"
#include "tests/gpu/nvidia/machine.h"
#include "tests/gpu/shim/shim.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

/* ---- Plans ----------------------------------------------------------------------------------- */

enum { MOST_TENSORS = 8, MOST_POINTWISE = 3 };

struct operand {
    int64_t uid, alignment_bytes;
    enum dtype dtype;
    bool is_virtual;
    struct shape shape; /* N, C, then space */
    int64_t strides[MAX_RANK];
};

/* Never freed, so that work can tell if its plan was destroyed. */
static struct plan {
    _Atomic(descriptor) described; /* NULL once it is */
    struct plan *next;
    uint64_t identity;
    bool has_tensor_cores;
    int64_t workspace_bytes;

    struct operand tensors[MOST_TENSORS];
    int tensor_count, x, w, y;
    int64_t pads[MAX_RANK], steps[MAX_RANK], dilations[MAX_RANK];
    int addends[MOST_POINTWISE], pointwise_count; /* -1 is a Relu */
} * plans;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int tensor_with(const struct plan *plan, int64_t uid)
{
    int index = 0;
    while (index < plan->tensor_count && plan->tensors[index].uid != uid)
        index++;
    return index;
}

static int read_tensor(struct plan *plan, descriptor operation, cudnnBackendAttributeName_t name)
{
    descriptor tensor = descriptor_link(operation, name);
    struct operand operand = {0};
    operand.dtype = descriptor_dtype(tensor);
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, &operand.uid);
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &operand.alignment_bytes);
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL, &operand.is_virtual);
    descriptor_recall(tensor, CUDNN_ATTR_TENSOR_STRIDES, operand.strides);
    operand.shape.rank =
        (int)descriptor_recall(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, operand.shape.dims);
    int index = tensor_with(plan, operand.uid);
    plan->tensors[index] = operand;
    plan->tensor_count += index == plan->tensor_count;
    return index;
}

static bool has_number(descriptor from, cudnnBackendAttributeName_t name, int32_t expected)
{
    int32_t found;
    return descriptor_recall(from, name, &found) && found == expected;
}

static bool has_factor(descriptor from, cudnnBackendAttributeName_t name, float expected)
{
    float found;
    return descriptor_recall(from, name, &found) && found == expected;
}

static void read_convolution(struct plan *plan, descriptor operation)
{
    descriptor window =
        descriptor_link(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    require(has_number(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION) &&
                has_number(window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT) &&
                has_factor(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1) &&
                has_factor(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0),
            "the convolution is a plain cross-correlation with FP32 sums");
    plan->x = read_tensor(plan, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X);
    plan->w = read_tensor(plan, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W);
    plan->y = read_tensor(plan, operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y);
    descriptor_recall(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, plan->pads + 2);
    descriptor_recall(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, plan->steps + 2);
    descriptor_recall(window, CUDNN_ATTR_CONVOLUTION_DILATIONS, plan->dilations + 2);
}

static void read_pointwise(struct plan *plan, descriptor operation)
{
    descriptor function = descriptor_link(operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    bool is_sum = has_number(function, CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_ADD);
    require(read_tensor(plan, operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC) == plan->y &&
                has_factor(operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1) &&
                (is_sum
                     ? has_factor(operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1)
                     : has_number(function, CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_RELU_FWD)),
            "what follows is a chain of plain sums and Relus");
    plan->addends[plan->pointwise_count++] =
        is_sum ? read_tensor(plan, operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC) : -1;
    plan->y = read_tensor(plan, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
}

static int64_t get(descriptor from, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values)
{
    int64_t count = 0;
    ASK(cudnnBackendGetAttribute(from, name, type, most, &count, values));
    return count;
}

static void read_engine(struct plan *plan, descriptor configuration)
{
    descriptor engine, knobs[16];
    ASK(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        COUNT_OF(notes), notes);
    while (count-- > 0)
        plan->has_tensor_cores |= notes[count] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;

    int64_t numbers[1 + COUNT_OF(knobs)] = {0};
    get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, numbers);
    cudnnBackendDestroyDescriptor(engine);
    for (int i = 0; i < COUNT_OF(knobs); i++)
        ASK(cudnnBackendCreateDescriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, &knobs[i]));
    count = get(configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                COUNT_OF(knobs), knobs);
    for (int i = 0; i < COUNT_OF(knobs); i++) {
        if (i < count)
            get(knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &numbers[1 + i]);
        cudnnBackendDestroyDescriptor(knobs[i]);
    }
    plan->identity = hash_bytes(numbers, sizeof numbers);
}

static struct plan *read_plan(descriptor described)
{
    struct plan *plan = calloc(1, sizeof *plan);
    descriptor operations[1 + MOST_POINTWISE];
    int64_t count =
        descriptor_recall(descriptor_graph(described), CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
    require(plan && count > 0, "a plan's graph lives as long as it does");
    for (int64_t i = 0; i < count; i++)
        (i == 0 ? read_convolution : read_pointwise)(plan, operations[i]);
    read_engine(plan, descriptor_link(described, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
    get(described, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
        &plan->workspace_bytes);
    plan->described = described;
    machine.live_plans++;
    pthread_mutex_lock(&lock);
    plan->next = plans;
    plans = plan;
    pthread_mutex_unlock(&lock);
    return plan;
}

static struct plan *find_plan(descriptor described)
{
    pthread_mutex_lock(&lock);
    struct plan *plan = plans;
    while (plan && plan->described != described)
        plan = plan->next;
    pthread_mutex_unlock(&lock);
    return plan;
}

void descriptor_destroyed(descriptor destroyed)
{
    bool is_plan = descriptor_link(destroyed, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    struct plan *plan = is_plan ? find_plan(destroyed) : NULL;
    if (plan) {
        plan->described = NULL;
        machine.live_plans--;
    }
}

/* ---- Running --------------------------------------------------------------------------------- */

struct execution {
    const struct plan *plan;
    void *data[MOST_TENSORS];
};

/* Along an axis of length 1, a tensor is broadcast. */
static int64_t index_in(const struct operand *tensor, const int64_t *place)
{
    int64_t index = 0;
    for (int i = 0; i < tensor->shape.rank; i++)
        index += tensor->shape.dims[i] == 1 ? 0 : place[i] * tensor->strides[i];
    return index;
}

/* Steps through the axes from `first` on. False, and back at the start, after the last place. */
static bool advance(const struct shape *shape, int first, int64_t *place)
{
    for (int i = shape->rank - 1; i >= first; place[i--] = 0)
        if (++place[i] < shape->dims[i])
            return true;
    return false;
}

static double convolve(const struct execution *run, const int64_t *output)
{
    const struct plan *plan = run->plan;
    const struct operand *x = &plan->tensors[plan->x], *w = &plan->tensors[plan->w];
    int64_t channels = w->shape.dims[1], filters = w->shape.dims[0] * channels / x->shape.dims[1];
    int64_t tap[MAX_RANK] = {output[1]},
            input[MAX_RANK] = {output[0], output[1] / filters * channels};
    double sum = 0;
    do {
        bool is_inside = true;
        for (int i = 2; i < x->shape.rank; i++) {
            input[i] = output[i] * plan->steps[i] + tap[i] * plan->dilations[i] - plan->pads[i];
            is_inside &= input[i] >= 0 && input[i] < x->shape.dims[i];
        }
        int64_t in_x = index_in(x, input), in_w = index_in(w, tap);
        for (int64_t c = 0; is_inside && c < channels; c++)
            sum += element_get(run->data[plan->x], x->dtype, in_x + c * x->strides[1],
                               plan->has_tensor_cores) *
                   element_get(run->data[plan->w], w->dtype, in_w + c * w->strides[1],
                               plan->has_tensor_cores);
    } while (advance(&w->shape, 2, tap));
    return sum;
}

static void run_plan(const void *closure)
{
    const struct execution *run = closure;
    const struct plan *plan = run->plan;
    require(plan->described, "a plan lives as long as the work and the graphs that use it");
    const struct operand *y = &plan->tensors[plan->y];
    int64_t place[MAX_RANK] = {0};
    do {
        double value = convolve(run, place);
        if (place[0] == y->shape.dims[0] - 1 &&
            is_faulty(machine.faults.convolution, y->shape.dims[0], plan->identity))
            value += 1;
        for (int i = 0; i < plan->pointwise_count; i++) {
            int addend = plan->addends[i];
            value = addend < 0
                        ? relu_of_algorithm(value, plan->identity)
                        : value + element_get(run->data[addend], plan->tensors[addend].dtype,
                                              index_in(&plan->tensors[addend], place), false);
        }
        element_set(run->data[plan->y], y->dtype, index_in(y, place), value);
    } while (advance(&y->shape, 0, place));
    spend_on_algorithm(plan->identity);
}

static void bind(struct execution *run, descriptor pack)
{
    const struct plan *plan = run->plan;
    int64_t uids[MOST_TENSORS];
    void *addresses[MOST_TENSORS], *workspace = NULL;
    int64_t count = descriptor_recall(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids);
    descriptor_recall(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses);
    descriptor_recall(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &workspace);
    require_on_device(workspace, plan->workspace_bytes);
    for (int64_t i = 0; i < count; i++) {
        require(tensor_with(plan, uids[i]) < plan->tensor_count, "an id names a tensor");
        run->data[tensor_with(plan, uids[i])] = addresses[i];
    }
    for (int i = 0; i < plan->tensor_count; i++) {
        const struct operand *tensor = &plan->tensors[i];
        if (tensor->is_virtual)
            continue;
        require_on_device(run->data[i], shape_count(&tensor->shape) * dtype_size(tensor->dtype));
        require((uintptr_t)run->data[i] % tensor->alignment_bytes == 0,
                "a tensor is aligned as it was described");
    }
}

REPLACES(cudnnBackendExecute);
cudnnStatus_t STAND_IN(cudnnBackendExecute)(cudnnHandle_t handle, descriptor described,
                                            descriptor pack)
{
    if (attention_is_planned(described))
        return attention_execute(handle, described, pack);
    struct execution run = {find_plan(described)};
    if (!run.plan)
        run.plan = read_plan(described);
    if (machine.skips_convolving)
        return CUDNN_STATUS_SUCCESS;
    bind(&run, pack);
    return host_enqueue(handle->stream, run_plan, &run, sizeof run) ? CUDNN_STATUS_EXECUTION_FAILED
                                                                    : CUDNN_STATUS_SUCCESS;
}
