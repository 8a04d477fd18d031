/* A model that has been loaded: what it is, which inputs it takes, and running it. */
#include "engine/model.h"

#include "engine/runtime/executor.h"
#include "engine/runtime/levels.h"

#include <stdlib.h>

void model_free(struct model *model)
{
    if (!model)
        return;
    model_free(model->loose);
    program_release(model->program);
    if (model->graph)
        graph_release(model->graph);
    arena_free(&model->arena);
    free(model);
}

const struct model_info *model_info(const struct model *model)
{
    return &model->info;
}

int model_node_count(const struct model *model)
{
    return model->program->unit_count;
}

struct node_info model_node(const struct model *model, int index)
{
    const struct unit *unit = &model->program->units[index];
    return unit_info(unit, unit->kernel);
}

void model_print(const struct model *model, struct text *text)
{
    program_print(model->program, text);
}

struct plan_counts model_plan_counts(const struct model *model)
{
    return program_plan_counts(model->program);
}

bool model_check_input(const struct model *model, int index, const struct tensor *tensor,
                       struct error *error)
{
    const struct port *port = &model->info.inputs[index];
    if (tensor->dtype == DTYPE_NONE && port->is_optional)
        return true;
    if (tensor->dtype == port->dtype && shape_is_valid(&tensor->shape) &&
        tensor_fits(tensor, &model->graph->inputs[index]->tensor))
        return true;
    return error_fail(error, ERROR_INVALID, "input '%s' must be %s %s, but is %s %s", port->name,
                      dtype_name(port->dtype), shape_string(&port->shape),
                      dtype_name(tensor->dtype), shape_string(&tensor->shape));
}

bool model_confirm_levels(const struct model *model, const struct image_levels *levels,
                          const struct shape *shape)
{
    return levels_confirm(model->program, levels, shape);
}

static bool check_inputs(const struct model *model, const struct tensor *inputs,
                         const struct image_levels *levels, struct error *error)
{
    for (int i = 0; i < model->info.input_count; i++) {
        struct tensor input = inputs[i];
        if (levels && levels->input == i)
            input.dtype = model->info.inputs[i].dtype;
        if (!model_check_input(model, i, &input, error))
            return false;
    }
    return true;
}

bool model_takes_other_shapes(const struct model *model, const struct tensor *inputs)
{
    return model->loose && check_inputs(model->loose, inputs, NULL, &(struct error){0});
}

bool executor_run(struct executor *executor, const struct model *model, const struct tensor *inputs,
                  struct tensor *outputs, const struct run_options *options, struct error *error)
{
    __auto_type run = options->levels ? executor_run_on_levels : executor_run_program;
    if (check_inputs(model, inputs, options->levels, error))
        return run(executor, model->program, inputs, outputs, options, error);
    if (!model->loose || !check_inputs(model->loose, inputs, options->levels, &(struct error){0}))
        return false;
    if (run(executor, model->loose->program, inputs, outputs, options, error))
        return true;
    /* The declared shape says more than the node at which another came to grief. */
    if (error->code == ERROR_INVALID)
        check_inputs(model, inputs, options->levels, error);
    return false;
}
