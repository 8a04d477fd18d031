#include "server/scheduler/batching.h"

#include "server/scheduler/texts.h"

enum row_rule batching_rule_of(const struct model_info *info)
{
    bool has_one_row = info->input_count > 0;
    for (int i = 0; i < info->input_count; i++)
        has_one_row &= info->inputs[i].shape.rank > 0 && info->inputs[i].shape.dims[0] == 1;
    for (int i = 0; i < info->output_count; i++) {
        const struct shape *shape = &info->outputs[i].shape;
        has_one_row &= shape->rank > 0 && shape->dims[0] == 1;
    }
    return has_one_row ? ROWS_ONE_BY_ONE : info->batchable ? ROWS_MERGED : ROWS_WHOLE;
}

static bool has_declared_rows(const struct port *port, const struct shape *shape)
{
    bool fits = port->shape.rank == shape->rank;
    for (int axis = 1; fits && axis < shape->rank; axis++)
        fits = port->shape.dims[axis] < 0 || port->shape.dims[axis] == shape->dims[axis];
    return fits;
}

int64_t batching_count_rows(const struct batching *batching, const struct tensor *inputs)
{
    if (batching->rule == ROWS_WHOLE || batching->info->input_count == 0)
        return 0;
    bool has_elements = false;
    for (int i = 0; i < batching->info->input_count; i++) {
        const struct shape *shape = &inputs[i].shape;
        has_elements |= shape_count(shape) > 0;
        if (batching->info->shapes_are_advice &&
            !has_declared_rows(&batching->info->inputs[i], shape))
            return 0;
        if (shape->rank == 0 || shape->dims[0] != inputs[0].shape.dims[0] ||
            (batching_is_padded(batching, i) &&
             shape->dims[PADDED_AXIS] != batching_length_of(batching, inputs)))
            return 0;
    }
    /* Empty rows cost nothing to send, so there could be any number of parts to run. */
    return has_elements ? inputs[0].shape.dims[0] : 0;
}

int64_t batching_next_rows(const struct batching *batching, const struct task *task)
{
    if (task->texts.lengths)
        return task->state.texts.rows;
    return min_i64(task->state.rows - task->state.rows_done, batching->max_size);
}

bool batching_is_mergeable(const struct batching *batching, const struct task *task)
{
    const struct task_state *state = &task->state;
    if (task->texts.lengths &&
        (state->texts.rows < state->rows || state->texts.tokens >= batching->max_tokens))
        return false;
    return state->rows > 0 && state->rows < batching->max_size && !task->on_step;
}

bool batching_can_merge(const struct batching *batching, const struct task *a, const struct task *b)
{
    if (!batching_is_mergeable(batching, a) || !batching_is_mergeable(batching, b) ||
        a->levels != b->levels)
        return false;
    if (a->texts.lengths || b->texts.lengths)
        return a->texts.lengths && b->texts.lengths && texts_can_merge(batching, a, b);
    for (int i = 0; i < batching->info->input_count; i++) {
        const struct shape *x = &a->inputs[i].shape, *y = &b->inputs[i].shape;
        if (x->rank != y->rank)
            return false;
        for (int axis = 1; axis < x->rank; axis++) {
            int bucket = axis == PADDED_AXIS && batching_is_padded(batching, i)
                             ? batching->padding->bucket
                             : 1;
            if (div_up(x->dims[axis], bucket) != div_up(y->dims[axis], bucket))
                return false;
        }
    }
    return true;
}

/* Far above what another order of summation gives, and far below the effect of ignoring a mask. */
double batching_tolerance(enum precision precision)
{
    return precision == PRECISION_FP32 ? 2e-3 : 2e-2;
}

const struct gpu *model_first_gpu(const struct model *model)
{
    for (int i = 0; i < model_node_count(model); i++)
        if (model_node(model, i).gpu)
            return model_node(model, i).gpu;
    return NULL;
}
