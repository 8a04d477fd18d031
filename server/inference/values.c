/* What the hooks say of a request: its signature, its schedule, and the values given and wanted. */
#include "server/inference/core.h"
#include "server/processing/shapes.h"

bool inference_forget_values(struct inference *inference)
{
    const struct pipeline *pipeline = inference_pipeline(inference);
    struct inference_state *state = &inference->state;
    return ((inference->values =
                 arena_new(inference->arena, struct tensor, pipeline->value_count)) &&
            (state->is_wanted = arena_new(inference->arena, bool, pipeline->value_count)) &&
            (state->steps = arena_new(inference->arena, int, 2 * (size_t)pipeline->step_count))) ||
           error_no_memory(inference->error);
}

bool inference_may_read(struct inference *inference, size_t size_bytes)
{
    inference->state.is_deferred |= inference->state.is_hurried && size_bytes > QUICK_READ_BYTES;
    return !inference->state.is_deferred ||
           error_fail(inference->error, ERROR_BUSY, "it must be read on a worker");
}

void inference_set_schedule(struct inference *inference, uint64_t priority, int64_t timeout_us)
{
    struct inference_state *state = &inference->state;
    state->task.priority = priority;
    if (timeout_us > 0 && timeout_us < (state->task.deadline_ns - state->start_ns) / 1000)
        state->task.deadline_ns = state->start_ns + timeout_us * 1000;
}

bool inference_choose(struct inference *inference, struct span name)
{
    const struct servable *servable = inference->servable;
    int index = names_require(&servable->signature_names, "signature", name, inference->error);
    if (index == NO_NAME || inference->signature == &servable->signatures[index])
        return index != NO_NAME;
    const struct signature *signature = &servable->signatures[index];
    if (signature->refusal)
        return error_fail(inference->error, ERROR_UNSUPPORTED, "signature '%s' is not served: %s",
                          signature->name, signature->refusal);
    inference->signature = signature;
    return inference_forget_values(inference);
}

bool inference_give(struct inference *inference, int value, const struct tensor *tensor)
{
    const struct pipeline *pipeline = inference_pipeline(inference);
    const struct port *port = &pipeline->ports[value];
    if (tensor->dtype == DTYPE_BYTES && port->dtype != DTYPE_BYTES)
        value = pipeline_find_fact(pipeline, value, FACT_FILES);
    if (value == NO_VALUE)
        return error_fail(inference->error, ERROR_INVALID, "input '%s' must be %s, but is BYTES",
                          port->name, dtype_name(port->dtype));
    port = &pipeline->ports[value];
    inference->values[value] = *tensor;
    if (shape_is_one_number(&port->shape) && shape_is_one_number(&tensor->shape))
        inference->values[value].shape = port->shape;
    return true;
}

void inference_want(struct inference *inference, int value)
{
    inference->state.is_wanted[value] = true;
}

static int find_fact(const struct inference *inference, const char *name)
{
    return pipeline_find_fact(inference_pipeline(inference), WHOLE_PIPELINE, name);
}

bool inference_has_fact(const struct inference *inference, const char *name)
{
    return find_fact(inference, name) != NO_VALUE;
}

const struct tensor *inference_fact(const struct inference *inference, const char *name)
{
    int value = find_fact(inference, name);
    const struct tensor *values = inference->values;
    return value != NO_VALUE && values[value].dtype != DTYPE_NONE ? &values[value] : NULL;
}

void inference_want_fact(struct inference *inference, const char *name)
{
    inference_want(inference, find_fact(inference, name));
}

bool inference_give_fact(struct inference *inference, const char *name, const struct tensor *tensor)
{
    return inference_give(inference, find_fact(inference, name), tensor);
}

bool inference_give_scalar(struct inference *inference, const char *name, enum dtype dtype,
                           const void *element)
{
    int value = find_fact(inference, name);
    struct tensor scalar = {inference_pipeline(inference)->ports[value].dtype};
    if (!(scalar.data = arena_alloc(inference->arena, 1, dtype_size(scalar.dtype))))
        return error_no_memory(inference->error);
    if (scalar.dtype == dtype)
        memcpy(scalar.data, element, dtype_size(dtype));
    else
        tensor_set(&scalar, 0, tensor_get(&(struct tensor){dtype, .data = (void *)element}, 0));
    return inference_give(inference, value, &scalar);
}

static void keep_node_time(void *context, const struct step_profile *step)
{
    const struct inference *inference = context;
    profile_step(inference->profile, step);
}

bool inference_profile(struct inference *inference, bool is_traced)
{
    if (inference->signature->ensemble)
        return error_fail(inference->error, ERROR_INVALID,
                          "a pipeline has no graph to profile; profile each of its members");
    profile_free(inference->profile);
    inference->profile = profile_create(inference->service->scheduler, is_traced);
    inference->state.task.on_step = keep_node_time;
    return inference->profile || error_no_memory(inference->error);
}

int64_t inference_item_count(const struct inference *inference)
{
    const struct pipeline *pipeline = inference_pipeline(inference);
    if (pipeline->inputs.count == 0)
        return 1;
    int files = pipeline_find_fact(pipeline, 0, FACT_FILES);
    if (files != NO_VALUE && inference->values[files].dtype != DTYPE_NONE)
        return tensor_count(&inference->values[files]);
    return inference->values->shape.rank > 0 ? inference->values->shape.dims[0] : 1;
}
