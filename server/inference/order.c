#include "server/inference/order.h"

struct search {
    const struct pipeline *pipeline;
    const struct tensor *values;
    int *steps, *is_listed;
    int count;
    int missing; /* the value to blame: an input, if one is on the way */
};

static bool supply(struct search *search, int value);

static bool list_step(struct search *search, int index)
{
    const struct pipeline_step *step = &search->pipeline->steps[index];
    if (search->is_listed[index])
        return true;
    for (int i = 0; i < step->input_count; i++)
        if (!supply(search, step->inputs[i]))
            return false;
    search->is_listed[index] = true;
    search->steps[search->count++] = index;
    return true;
}

static bool supply(struct search *search, int value)
{
    const struct pipeline *pipeline = search->pipeline;
    int step = pipeline->links[value].step;
    if (search->values[value].dtype != DTYPE_NONE || (step != NO_STEP && list_step(search, step)) ||
        pipeline->ports[value].is_optional)
        return true;
    if (step == NO_STEP || value < pipeline->inputs.count)
        search->missing = value;
    return false;
}

bool steps_read(const struct pipeline *pipeline, const int *steps, int count, int value)
{
    for (int i = 0; i < count; i++) {
        const struct pipeline_step *step = &pipeline->steps[steps[i]];
        for (int k = 0; k < step->input_count; k++)
            if (step->inputs[k] == value)
                return true;
    }
    return false;
}

/* Such as how to cut texts, beside token ids: the client would believe that it had counted. */
static bool check_options(const struct search *search, struct error *error)
{
    const struct pipeline *pipeline = search->pipeline;
    for (int fact = pipeline->first_fact; fact != NO_VALUE; fact = pipeline->links[fact].next_fact)
        if (search->values[fact].dtype != DTYPE_NONE &&
            !steps_read(pipeline, search->steps, search->count, fact))
            return error_fail(error, ERROR_INVALID,
                              "'%s' has no effect on these inputs and outputs",
                              pipeline->ports[fact].name);
    return true;
}

int order_steps(const struct pipeline *pipeline, const struct tensor *values, const bool *is_wanted,
                int *steps, struct error *error)
{
    struct search search = {pipeline, values, steps, steps + pipeline->step_count};
    for (int value = 0; value < pipeline->value_count; value++) {
        if (!is_wanted[value] || supply(&search, value))
            continue;
        const struct port *port = &pipeline->ports[search.missing];
        error_set(error, ERROR_INVALID, "input '%s' is missing; it is %s %s", port->name,
                  dtype_name(port->dtype), shape_string(&port->shape));
        return -1;
    }
    return check_options(&search, error) ? search.count : -1;
}
