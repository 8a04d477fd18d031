#include "server/processing/pipeline.h"

bool work_allocate(const struct work *work, struct tensor *out, enum dtype dtype,
                   struct shape shape)
{
    *out = (struct tensor){dtype, shape,
                           arena_alloc(work->arena, shape_count(&shape), dtype_size(dtype))};
    return out->data || error_no_memory(work->error);
}

static int add_value(struct pipeline *pipeline, struct arena *arena, const struct port *port)
{
    int value = pipeline->value_count++;
    pipeline->ports = arena_grow(arena, pipeline->ports, value, sizeof *pipeline->ports);
    pipeline->links = arena_grow(arena, pipeline->links, value, sizeof *pipeline->links);
    pipeline->ports[value] = *port;
    pipeline->links[value] = (struct value_links){NO_STEP, NO_VALUE, NO_VALUE};
    return value;
}

static struct names add_ports(struct pipeline *pipeline, struct arena *arena,
                              const struct port *ports, int count)
{
    for (int i = 0; i < count; i++)
        add_value(pipeline, arena, &ports[i]);
    return names_index(count ? &ports->name : NULL, count, sizeof *ports, arena);
}

struct pipeline pipeline_start(const struct model_info *info, struct arena *arena)
{
    struct pipeline pipeline = {.first_fact = NO_VALUE, .is_tabular = info->is_tabular};
    pipeline.inputs = add_ports(&pipeline, arena, info->inputs, info->input_count);
    pipeline.outputs = add_ports(&pipeline, arena, info->outputs, info->output_count);
    pipeline.fixed_inputs =
        names_index(info->fixed_inputs, info->fixed_input_count, sizeof(char *), arena);
    return pipeline;
}

int pipeline_add_fact(struct pipeline *pipeline, struct arena *arena, int about, struct port port)
{
    int value = add_value(pipeline, arena, &port);
    int *first =
        about == WHOLE_PIPELINE ? &pipeline->first_fact : &pipeline->links[about].first_fact;
    pipeline->links[value].next_fact = *first;
    return *first = value;
}

void pipeline_add_step(struct pipeline *pipeline, struct arena *arena, struct pipeline_step step)
{
    step.inputs = arena_copy(arena, step.inputs, step.input_count * sizeof *step.inputs);
    step.outputs = arena_copy(arena, step.outputs, step.output_count * sizeof *step.outputs);
    for (int i = 0; i < step.output_count; i++)
        pipeline->links[step.outputs[i]].step = pipeline->step_count;
    pipeline->steps = arena_grow(arena, pipeline->steps, pipeline->step_count, sizeof step);
    pipeline->steps[pipeline->step_count++] = step;
}

bool step_refuse(const void *reason, const struct tensor *in, struct tensor *out,
                 const struct work *work)
{
    (void)in;
    (void)out;
    return error_fail(work->error, ERROR_INVALID, "%s", (const char *)reason);
}

void pipeline_add_refusal(struct pipeline *pipeline, struct arena *arena, struct pipeline_step step,
                          const char *reason)
{
    /* It still takes its options, so that a request with one learns the reason too. */
    int *options = arena_new(arena, int, step.input_count), count = 0;
    for (const int *input = step.inputs; input < step.inputs + step.input_count; input++)
        if (*input != NO_VALUE && pipeline->ports[*input].is_optional)
            options[count++] = *input;
    step.inputs = options;
    step.input_count = count;
    step.run = step_refuse;
    step.state = arena_printf(arena, "%s", reason);
    pipeline_add_step(pipeline, arena, step);
}

int pipeline_find_fact(const struct pipeline *pipeline, int about, const char *name)
{
    int fact = about == WHOLE_PIPELINE ? pipeline->first_fact : pipeline->links[about].first_fact;
    for (; fact != NO_VALUE; fact = pipeline->links[fact].next_fact) {
        const char *own = pipeline->ports[fact].name;
        if (*own == *name && strcmp(own, name) == 0)
            break;
    }
    return fact;
}

const struct pipeline_step *pipeline_maker(const struct pipeline *pipeline, int value,
                                           step_function *run)
{
    int step = value == NO_VALUE ? NO_STEP : pipeline->links[value].step;
    return step != NO_STEP && pipeline->steps[step].run == run ? &pipeline->steps[step] : NULL;
}
