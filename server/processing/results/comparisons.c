#include "server/processing/results/comparisons.h"

#include "server/processing/results/ranking.h"
#include "server/processing/results/results.h"
#include "server/processing/text/embedding.h"

#include <math.h>

/* The order is that of the logits, since a sigmoid rounds all large ones to 1. */
static bool rank_rows(const void *port, const struct tensor *in, struct tensor *out,
                      const struct work *work)
{
    struct scores scores = {port, in, 1, tensor_count(in)};
    int64_t top = in[1].dtype == DTYPE_NONE ? scores.width
                                            : clamp_i64(tensor_get_int(&in[1], 0), 1, scores.width);
    bool is_squashed = !scores.port->is_probability &&
                       (in[2].dtype == DTYPE_NONE || tensor_get_int(&in[2], 0) == SCORES_SIGMOID);
    struct rank *ranks = arena_alloc(work->arena, 2 * top, sizeof *ranks);
    if (!ranks)
        return error_no_memory(work->error);
    if (!work_allocate(work, &out[0], DTYPE_I64, (struct shape){1, {top}}) ||
        !work_allocate(work, &out[1], DTYPE_F32, (struct shape){1, {top}}) ||
        !rank_row(&scores, 0, top, ranks, work))
        return false;
    for (int64_t i = 0; i < top; i++) {
        double score = real_score(&scores, ranks[i].score);
        ((int64_t *)out[0].data)[i] = ranks[i].index;
        ((float *)out[1].data)[i] = (float)(is_squashed ? sigmoid(score) : score);
    }
    return true;
}

static double dot(const float *a, const float *b, int64_t width)
{
    double sum = 0;
    for (int64_t i = 0; i < width; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static bool compare_with_first(const void *state, const struct tensor *in, struct tensor *out,
                               const struct work *work)
{
    (void)state;
    int64_t count = in->shape.dims[0] - 1, width = in->shape.dims[1];
    const float *first = in->data, *other = first;
    if (!work_allocate(work, out, DTYPE_F32, (struct shape){1, {count}}))
        return false;
    double first_square = dot(first, first, width);
    for (int64_t i = 0; i < count; i++) {
        other += width;
        double lengths = sqrt(first_square * dot(other, other, width));
        ((float *)out->data)[i] = lengths == 0 ? 0 : (float)(dot(first, other, width) / lengths);
    }
    return true;
}

static int add_fact(const struct binding *binding, const char *name, enum dtype dtype)
{
    return pipeline_add_fact(binding->pipeline, binding->arena, WHOLE_PIPELINE,
                             (struct port){name, dtype, {1, {-1}}});
}

void bind_relevance(const struct binding *binding, int scores)
{
    struct pipeline *pipeline = binding->pipeline;
    int inputs[] = {scores, pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TOP_K),
                    pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_ACTIVATION)};
    int outputs[] = {add_fact(binding, FACT_RANKING, DTYPE_I64),
                     add_fact(binding, FACT_RELEVANCE, DTYPE_F32)};
    const struct port *port = arena_copy(binding->arena, &pipeline->ports[scores], sizeof *port);
    pipeline_add_step(pipeline, binding->arena,
                      (struct pipeline_step){3, 2, inputs, outputs, .run = rank_rows, port,
                                             .stage = STAGE_WRITE});
}

void bind_similarities(const struct binding *binding)
{
    int vectors = pipeline_find_fact(binding->pipeline, WHOLE_PIPELINE, FACT_EMBEDDING);
    if (vectors == NO_VALUE)
        return;
    int cosines = add_fact(binding, FACT_SIMILARITIES, DTYPE_F32);
    pipeline_add_step(binding->pipeline, binding->arena,
                      (struct pipeline_step){1, 1, &vectors, &cosines, .run = compare_with_first,
                                             .stage = STAGE_WRITE});
}
