#include "server/processing/findings/findings.h"

int findings_result(const struct binding *binding, const char *name, enum dtype dtype)
{
    return pipeline_add_fact(binding->pipeline, binding->arena, WHOLE_PIPELINE,
                             (struct port){name, dtype, {RANK_UNKNOWN}});
}

int findings_option(const struct binding *binding, const char *name, enum dtype dtype)
{
    return pipeline_add_fact(binding->pipeline, binding->arena, WHOLE_PIPELINE,
                             (struct port){name, dtype, {RANK_UNKNOWN}, .is_optional = true});
}

void findings_add_step(const struct binding *binding, struct pipeline_step step,
                       const struct error *problem)
{
    step.stage = STAGE_WRITE;
    if (problem) {
        text_printf(binding->warnings, "%s\n", problem->message);
        pipeline_add_refusal(binding->pipeline, binding->arena, step, problem->message);
    } else {
        pipeline_add_step(binding->pipeline, binding->arena, step);
    }
}

bool findings_are_made(const struct pipeline *pipeline)
{
    int counts = pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_FOUND_COUNTS);
    return counts != NO_VALUE && !pipeline_maker(pipeline, counts, step_refuse);
}

bool findings_start(struct tensor *out, int64_t item_count, const struct work *work)
{
    out[FOUND_COUNTS] =
        (struct tensor){DTYPE_I64, {1, {item_count}}, arena_new(work->arena, int64_t, item_count)};
    out[FOUND_LABELS] = (struct tensor){DTYPE_BYTES, {1}};
    return out[FOUND_COUNTS].data || error_no_memory(work->error);
}

bool findings_add(struct tensor *out, int64_t item, struct span label, const struct work *work)
{
    ((int64_t *)out[FOUND_COUNTS].data)[item]++;
    return label.data ? findings_append(&out[FOUND_LABELS], &label, work)
                      : error_no_memory(work->error);
}

bool findings_append(struct tensor *list, const void *row, const struct work *work)
{
    size_t row_bytes = shape_span(&list->shape, 1, list->shape.rank) * dtype_size(list->dtype);
    size_t count = list->shape.dims[0]++;
    if (!(list->data = arena_grow(work->arena, list->data, count, row_bytes)))
        return error_no_memory(work->error);
    memcpy((char *)list->data + count * row_bytes, row, row_bytes);
    return true;
}
