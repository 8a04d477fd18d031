/* How an ensemble's values fit the inputs and outputs of its members. */
#include "server/repository/servable/ensemble.h"

#include "server/processing/image/step.h"
#include "server/processing/results/results.h"
#include "server/processing/shapes.h"
#include "server/processing/text/text.h"

int ensemble_find_port(const struct servable *member, const char *name, bool is_input,
                       struct error *error)
{
    const struct pipeline *pipeline = &member->signatures->pipeline;
    const struct names *names = is_input ? &pipeline->inputs : &pipeline->outputs;
    int index = names_find(names, span_of(name));
    if (index != NO_NAME)
        return is_input ? index : pipeline_output(pipeline, index);
    int fact = pipeline_find_fact(pipeline, WHOLE_PIPELINE, name);
    if (fact != NO_VALUE && (pipeline->links[fact].step == NO_STEP) == is_input)
        return fact;
    names_require(names, is_input ? "input" : "output", span_of(name), error);
    return NO_VALUE;
}

/* In place of the step that decodes an input's files. */
static bool pass_on(const void *state, const struct tensor *in, struct tensor *out,
                    const struct work *work)
{
    (void)state, (void)work;
    out[0] = *in;
    out[1] = (struct tensor){DTYPE_NONE}; /* the placement */
    return true;
}

static bool shapes_fit(const struct shape *a, const struct shape *b)
{
    return shapes_may_be_same(a, b) || (shape_is_one_number(a) && shape_is_one_number(b));
}

/* A member's port as its callers see it: one that runs row by row takes any number of rows. */
static struct port port_of(const struct servable *member, int value)
{
    const struct signature *signature = member->signatures;
    struct port port = signature->pipeline.ports[value];
    if (signature->batching->rule == ROWS_ONE_BY_ONE && port.shape.rank > 0)
        port.shape.dims[0] = -1;
    port.is_free_text |= port.dtype == DTYPE_BYTES && text_info_of(&signature->pipeline);
    return port;
}

/* What is still unknown of a value is taken from the first port that it meets. */
static bool join(struct port *value, const struct port *port, bool is_input, struct arena *arena,
                 struct error *error)
{
    value->dtype = value->dtype ?: port->dtype;
    if (value->shape.rank == RANK_UNKNOWN) {
        value->shape = port->shape;
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (port->dim_names[axis])
                value->dim_names[axis] = arena_printf(arena, "%s", port->dim_names[axis]);
    }
    value->is_free_text |= is_input && port->is_free_text;
    if (!is_input) {
        value->is_probability = port->is_probability;
        value->is_ranked = port->is_ranked;
        value->scale = port->scale;
        value->zero_point = port->zero_point;
    }
    return (value->dtype == port->dtype && shapes_fit(&value->shape, &port->shape)) ||
           error_fail(error, ERROR_INVALID, "its %s '%s' is %s %s, but '%s' is %s %s",
                      is_input ? "input" : "output", port->name, dtype_name(port->dtype),
                      shape_string(&port->shape), value->name, dtype_name(value->dtype),
                      shape_string(&value->shape));
}

/* Those that a step of the member's own can make, as a tokenizer does, need no wire. */
static bool check_fed(const struct member *member, const struct pipeline *pipeline,
                      struct error *error)
{
    bool has_fact = false;
    for (int i = 0; i < member->inputs.count; i++)
        has_fact |= names_find(&pipeline->inputs, span_of(member->inputs.items[i].port)) == NO_NAME;
    for (int input = 0; input < pipeline->inputs.count; input++) {
        const struct port *port = &pipeline->ports[input];
        bool is_fed = port->is_optional || (has_fact && pipeline->links[input].step != NO_STEP);
        for (int i = 0; i < member->inputs.count; i++)
            is_fed |= strcmp(member->inputs.items[i].port, port->name) == 0;
        if (!is_fed)
            return error_fail(error, ERROR_INVALID, "nothing is given to its input '%s'",
                              port->name);
    }
    return true;
}

static struct string_list copy_labels(struct string_list labels, struct arena *arena)
{
    const char **items = arena_new(arena, const char *, labels.count);
    for (int i = 0; i < labels.count; i++)
        items[i] = arena_printf(arena, "%s", labels.items[i]);
    return (struct string_list){labels.count, items};
}

static bool fit_member(struct ensemble *ensemble, const struct member *member,
                       const struct servable *servable, struct arena *arena, struct error *error)
{
    const struct pipeline *pipeline = &servable->signatures->pipeline;
    for (int i = 0; i < member->inputs.count + member->outputs.count; i++) {
        bool is_input = i < member->inputs.count;
        struct wiring wire =
            is_input ? member->inputs.items[i] : member->outputs.items[i - member->inputs.count];
        int own = ensemble_find_port(servable, wire.port, is_input, error);
        if (own == NO_VALUE)
            return false;
        struct port *value = &ensemble->ports[wire.value];
        bool takes_files = is_input && (image_transform_of(pipeline, own) ||
                                        pipeline_maker(pipeline, own, pass_on));
        ensemble->takes_files[wire.value] &= takes_files;
        int output = wire.value - ensemble->info.input_count;
        if (!is_input && output < ensemble->info.output_count)
            ensemble->labels[output] = copy_labels(results_top_labels(pipeline, own), arena);
        struct port port = port_of(servable, own);
        if (!(takes_files && value->dtype == DTYPE_BYTES) &&
            !join(value, &port, is_input, arena, error))
            return false;
    }
    return check_fed(member, pipeline, error);
}

bool ensemble_fit(struct ensemble *ensemble, struct servable *const *members, struct arena *arena,
                  struct error *error)
{
    struct model_info *info = &ensemble->info;
    ensemble->labels = arena_new(arena, struct string_list, info->output_count);
    ensemble->takes_files = arena_new(arena, bool, ensemble->value_count);
    for (int value = 0; value < info->input_count; value++)
        ensemble->takes_files[value] = true;
    info->batchable = true;
    info->batching_reason = "each member merges the requests of all its callers";
    for (int m = 0; m < ensemble->member_count; m++) {
        const struct member *member = &ensemble->members[m];
        if (!fit_member(ensemble, member, members[m], arena, error))
            return error_wrap(error, "member '%s'", member->model);
        if (info->batchable && members[m]->signatures->batching->rule == ROWS_WHOLE) {
            info->batchable = false;
            info->batching_reason =
                arena_printf(arena, "member '%s' runs each request by itself", member->model);
        }
    }
    return true;
}

void ensemble_pass_files(const struct ensemble *ensemble, struct pipeline *pipeline)
{
    for (int input = 0; input < pipeline->inputs.count; input++) {
        if (!ensemble->takes_files[input] ||
            pipeline_find_fact(pipeline, input, FACT_FILES) == NO_VALUE)
            continue;
        pipeline->steps[pipeline->links[input].step].run = pass_on;
    }
}
