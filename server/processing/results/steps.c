/* The steps that make the facts of results.h. */
#include "server/processing/results/classifier.h"
#include "server/processing/results/comparisons.h"
#include "server/processing/results/ranking.h"
#include "server/processing/results/results.h"
#include "server/processing/text/text.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

struct result_step {
    const struct classifier *classifier; /* NULL for an output that the labels do not name */
    struct port port;
    bool lone_axis_is_classes; /* rather than rows, even if a request has as many of those */
    bool first_axis_is_rows;   /* whatever its length in one run */
    bool ranks_whole;
    bool has_verdicts; /* the step's last input is the model's own label for each row */
};

/* Gives `count` results the types of the first ones, and one shape. */
static bool allocate(struct tensor *out, const enum dtype *dtypes, int count, struct shape shape,
                     const struct work *work)
{
    for (int i = 0; i < count; i++)
        if (!work_allocate(work, &out[i], dtypes[i], shape))
            return false;
    return true;
}

static struct scores scores_of(const struct result_step *step, const struct tensor *tensor,
                               bool has_rows)
{
    const struct shape *shape = &tensor->shape;
    return (struct scores){&step->port, tensor, has_rows ? shape->dims[0] : 1,
                           shape_span(shape, has_rows, shape->rank)};
}

static struct scores scores_by_item(const struct result_step *step, const struct tensor *tensor,
                                    const struct work *work)
{
    const struct shape *shape = &tensor->shape;
    return scores_of(step, tensor,
                     shape->rank > 1 || (shape->rank == 1 && shape->dims[0] == work->item_count &&
                                         !step->lone_axis_is_classes));
}

/* ---- A model's own label, which may be a vote or a bar that its scores do not show ----------- */

enum { NO_CLASS = -1 };

/* Exporters put it just before the scores that the file names the classes of. */
static int find_verdicts(const struct pipeline *pipeline, int output)
{
    if (output == 0 || !pipeline->ports[pipeline_output(pipeline, output)].labels)
        return NO_VALUE;
    int value = pipeline_output(pipeline, output - 1);
    const struct port *port = &pipeline->ports[value];
    return dtype_in(port->dtype, DTYPES_INTEGER | DTYPES(BYTES)) && strcasestr(port->name, "label")
               ? value
               : NO_VALUE;
}

static int64_t class_of_verdict(const struct result_step *step, const struct scores *scores,
                                const struct tensor *verdicts, int64_t row)
{
    if (!step->has_verdicts || tensor_count(verdicts) != scores->row_count)
        return NO_CLASS;
    const struct port *port = &step->port;
    char numeral[24];
    if (verdicts->dtype != DTYPE_BYTES)
        snprintf(numeral, sizeof numeral, "%" PRId64, tensor_get_int(verdicts, row));
    struct span name = verdicts->dtype == DTYPE_BYTES ? ((const struct span *)verdicts->data)[row]
                                                      : span_of(numeral);
    for (int i = 0; i < port->label_count; i++)
        if (span_is(name, port->labels[i]))
            return i;
    return NO_CLASS;
}

/* The last of the ranks gives way if `first` is not among them. */
static void put_first(struct rank *ranks, int64_t count, struct rank first)
{
    int64_t place = 0;
    while (place < count - 1 && ranks[place].index != first.index)
        place++;
    memmove(ranks + 1, ranks, place * sizeof *ranks);
    ranks[0] = first;
}

/* Scores that put it below two or more others, and above none, are reversed and mean nothing. */
static bool follow_verdict(const struct scores *scores, int64_t row, int64_t verdict, int64_t top,
                           struct rank *ranks, struct error *error)
{
    if (verdict == NO_CLASS || verdict == ranks->index || verdict >= scores->width)
        return true;
    int64_t start = row * scores->width, better = 0;
    struct rank own = {tensor_get(scores->tensor, start + verdict), verdict};
    for (int64_t i = start; i < start + scores->width; i++)
        better += real_score(scores, tensor_get(scores->tensor, i)) > real_score(scores, own.score);
    put_first(ranks, top, own);
    return better < max_i64(scores->width - 1, 2) ||
           error_fail(error, ERROR_INVALID,
                      "output '%s' ranks the model's own label last in row %" PRId64
                      "; use :predict, or export with skl2onnx's option raw_scores",
                      scores->port->name, row);
}

/* ---- Probabilities --------------------------------------------------------------------------- */

static void apply_softmax(const struct scores *scores, int64_t row, double highest,
                          struct rank *ranks, int64_t top)
{
    double sum = 0;
    for (int64_t i = row * scores->width; i < (row + 1) * scores->width; i++)
        sum += exp(real_score(scores, tensor_get(scores->tensor, i)) - highest);
    for (int64_t i = 0; i < top; i++)
        ranks[i].score = exp(ranks[i].score - highest) / sum;
}

/* The lone score of a model with two labels is the logit or the probability of the second. */
static bool split_in_two(enum score_activation activation, const struct scores *scores,
                         struct rank *ranks, struct error *error)
{
    double score = real_score(scores, ranks->score);
    bool is_logit = activation != SCORES_AS_THEY_ARE;
    if (!is_logit && !scores->port->is_probability && (score < 0 || score > 1))
        return error_fail(error, ERROR_INVALID,
                          "output '%s' is %g, which is no probability; set classify.activation to "
                          "\"sigmoid\", or use :predict",
                          scores->port->name, score);
    double second = is_logit ? sigmoid(score) : fmin(fmax(score, 0), 1);
    bool second_wins = second > 0.5;
    ranks[second_wins] = (struct rank){is_logit ? sigmoid(-score) : 1 - second, 0};
    ranks[!second_wins] = (struct rank){second, 1};
    return true;
}

static bool find_probabilities(const struct classifier *classifier, const struct scores *scores,
                               int64_t row, int64_t verdict, int64_t top, struct rank *ranks,
                               const struct work *work)
{
    enum score_activation activation = classifier->activation;
    if (!rank_row(scores, row, top, ranks, work))
        return false;
    if (classifier_is_two_way(classifier, scores->width)) {
        bool ok = split_in_two(activation, scores, ranks, work->error);
        if (ok && ranks[1].index == verdict)
            put_first(ranks, 2, ranks[1]);
        return ok;
    }
    double highest = real_score(scores, ranks->score);
    if (!follow_verdict(scores, row, verdict, top, ranks, work->error))
        return false;
    for (int64_t i = 0; i < top; i++) {
        double score = real_score(scores, ranks[i].score);
        ranks[i].score = activation == SCORES_SIGMOID ? sigmoid(score) : score;
    }
    /* The softmax of a lone score would be 1, whatever the model said. */
    if (activation == SCORES_SOFTMAX || (activation == SCORES_AUTO && scores->width > 1))
        apply_softmax(scores, row, highest, ranks, top);
    return true;
}

/* The block's settings, under those of the request. Probabilities are never squashed again. */
static struct classifier settle(const struct result_step *step, const struct tensor *top_k,
                                const struct tensor *activation)
{
    struct classifier classifier = *step->classifier;
    if (top_k->dtype != DTYPE_NONE)
        classifier.top_k = (int)clamp_i64(tensor_get_int(top_k, 0), 0, INT_MAX);
    if (activation->dtype != DTYPE_NONE)
        classifier.activation = step->port.is_probability
                                    ? SCORES_AS_THEY_ARE
                                    : (enum score_activation)tensor_get_int(activation, 0);
    return classifier;
}

static bool classify(const void *state, const struct tensor *in, struct tensor *out,
                     const struct work *work)
{
    const struct result_step *step = state;
    const struct classifier settled = settle(step, &in[1], &in[2]), *classifier = &settled;
    if (!has_one_class_axis(&in->shape))
        return error_fail(
            work->error, ERROR_INVALID,
            ":classify needs one list of scores for each row, but output '%s' has the "
            "shape %s; use :predict",
            step->port.name, shape_string(&in->shape));
    struct scores scores = scores_by_item(step, in, work);
    int64_t class_count = classifier_is_two_way(classifier, scores.width) ? 2 : scores.width;
    int64_t top = min_i64(classifier->top_k, class_count);
    struct rank *ranks = arena_alloc(work->arena, 2 * top, sizeof *ranks);
    if (!ranks)
        return error_no_memory(work->error);
    if (!allocate(out, (enum dtype[]){DTYPE_BYTES, DTYPE_F32}, 2,
                  (struct shape){2, {scores.row_count, top}}, work))
        return false;
    struct span *label = out[0].data;
    float *score = out[1].data;
    for (int64_t row = 0; row < scores.row_count && top > 0; row++) {
        int64_t verdict = class_of_verdict(step, &scores, &in[3], row);
        if (!find_probabilities(classifier, &scores, row, verdict, top, ranks, work))
            return false;
        for (const struct rank *rank = ranks; rank < ranks + top; rank++) {
            const char *name = classifier_label(classifier, rank->index, class_count)
                                   ?: arena_printf(work->arena, "%" PRId64, rank->index);
            if (!name)
                return error_no_memory(work->error);
            *label++ = span_of(name);
            *score++ = (float)rank->score;
        }
    }
    return true;
}

/* ---- Scores as they are ---------------------------------------------------------------------- */

static bool regress(const void *state, const struct tensor *in, struct tensor *out,
                    const struct work *work)
{
    struct scores scores = scores_by_item(state, in, work);
    *out = (struct tensor){in->dtype, {1, {scores.row_count}}, in->data};
    if (in->dtype == DTYPE_BYTES)
        return error_fail(work->error, ERROR_INVALID, "output '%s' is no number; use :predict",
                          scores.port->name);
    return scores.width == 1 ||
           error_fail(work->error, ERROR_INVALID,
                      ":regress needs one number for each example, but output '%s' has the shape "
                      "%s; use :predict",
                      scores.port->name, shape_string(&in->shape));
}

static struct span find_label(const struct classifier *classifier, int64_t class, int64_t width)
{
    const char *label = !classifier ? NULL
                        : classifier_is_two_way(classifier, width)
                            ? classifier_label(classifier, 1, 2)
                            : classifier_label(classifier, class, width);
    return label ? span_of(label) : (struct span){NULL};
}

static bool take_top(const void *state, const struct tensor *in, struct tensor *out,
                     const struct work *work)
{
    const struct result_step *step = state;
    const struct shape *shape = &in->shape, *declared = &step->port.shape;
    bool has_rows = step->ranks_whole ? false
                    : step->first_axis_is_rows
                        ? shape->rank > 0
                        : shape->rank > 1 && (declared->rank == RANK_UNKNOWN ||
                                              declared->dims[0] != shape->dims[0]);
    struct scores scores = scores_of(step, in, has_rows);
    int64_t top = clamp_i64(tensor_get_int(&in[1], 0), 0, scores.width);
    struct rank *ranks = arena_alloc(work->arena, 2 * top, sizeof *ranks);
    if (!ranks)
        return error_no_memory(work->error);
    if (!allocate(out, (enum dtype[]){DTYPE_I64, DTYPE_BYTES, in->dtype}, 3,
                  has_rows ? (struct shape){2, {scores.row_count, top}} : (struct shape){1, {top}},
                  work))
        return false;
    size_t size = dtype_size(in->dtype);
    for (int64_t row = 0, at = 0; row < scores.row_count && top > 0; row++) {
        int64_t verdict = class_of_verdict(step, &scores, &in[2], row);
        if (!rank_row(&scores, row, top, ranks, work) ||
            !follow_verdict(&scores, row, verdict, top, ranks, work->error))
            return false;
        for (const struct rank *rank = ranks; rank < ranks + top; rank++, at++) {
            ((int64_t *)out[0].data)[at] = rank->index;
            ((struct span *)out[1].data)[at] =
                find_label(step->classifier, rank->index, scores.width);
            memcpy((char *)out[2].data + at * size,
                   (char *)in->data + (row * scores.width + rank->index) * size, size);
        }
    }
    return true;
}

/* ---- Binding --------------------------------------------------------------------------------- */

static int add_fact(const struct binding *binding, int about, const char *name, enum dtype dtype)
{
    return pipeline_add_fact(binding->pipeline, binding->arena, about,
                             (struct port){name, dtype, {RANK_UNKNOWN}});
}

static int add_option(const struct binding *binding, const char *name)
{
    return pipeline_add_fact(binding->pipeline, binding->arena, WHOLE_PIPELINE,
                             (struct port){name, DTYPE_I64, .is_optional = true});
}

static void add_step(const struct binding *binding, struct pipeline_step step,
                     struct result_step state)
{
    state.port = binding->pipeline->ports[step.inputs[0]];
    step.state = arena_copy(binding->arena, &state, sizeof state);
    step.stage = STAGE_WRITE;
    pipeline_add_step(binding->pipeline, binding->arena, step);
}

static void bind_top(const struct binding *binding, int output, const struct classifier *classifier)
{
    int value = pipeline_output(binding->pipeline, output);
    if (binding->output_labels && binding->output_labels[output].count) {
        struct classifier named = {.labels = binding->output_labels[output],
                                   .label_offset =
                                       classifier ? max_i64(classifier->label_offset, 0) : 0};
        classifier = arena_copy(binding->arena, &named, sizeof named);
    }
    enum dtype dtype = binding->pipeline->ports[value].dtype;
    int verdicts = find_verdicts(binding->pipeline, output);
    bool has_verdicts = verdicts != NO_VALUE;
    int inputs[] = {value, add_fact(binding, value, FACT_TOP_K, DTYPE_I64), verdicts};
    int outputs[] = {add_fact(binding, value, FACT_TOP_CLASSES, DTYPE_I64),
                     add_fact(binding, value, FACT_TOP_LABELS, DTYPE_BYTES),
                     add_fact(binding, value, FACT_TOP_SCORES, dtype)};
    add_step(binding, (struct pipeline_step){2 + has_verdicts, 3, inputs, outputs, .run = take_top},
             (struct result_step){classifier, .first_axis_is_rows = binding->has_rows,
                                  .ranks_whole = binding->ranks_whole,
                                  .has_verdicts = has_verdicts});
}

static void refuse_ranked(const struct binding *binding, struct pipeline_step step,
                          const struct classifier *classifier)
{
    struct pipeline *pipeline = binding->pipeline;
    const char *reason =
        arena_printf(binding->arena, RANKED_REASON, pipeline->ports[step.inputs[0]].name);
    if (classifier->labels.count && !task_has_findings(pipeline->task))
        text_printf(binding->warnings, "the labels name nothing: %s\n", reason);
    step.stage = STAGE_WRITE;
    pipeline_add_refusal(pipeline, binding->arena, step, reason);
}

static void bind_classes(const struct binding *binding, const struct classifier *classifier)
{
    const struct pipeline *pipeline = binding->pipeline;
    int value = pipeline_output(pipeline, classifier->output);
    /* A model with no batch axis may have as many classes as its input has numbers or channels. */
    struct shape shape = pipeline->ports[value].shape;
    bool is_unbatched =
        shape.rank == 1 && shape.dims[0] > 1 &&
        (pipeline->ports->shape.rank == 1 || classifier->labels.count == shape.dims[0]);
    int verdicts = find_verdicts(pipeline, classifier->output);
    bool has_verdicts = verdicts != NO_VALUE;
    int inputs[] = {value, add_option(binding, FACT_TOP_K), add_option(binding, FACT_ACTIVATION),
                    verdicts};
    int outputs[] = {add_fact(binding, WHOLE_PIPELINE, FACT_LABELS, DTYPE_BYTES),
                     add_fact(binding, WHOLE_PIPELINE, FACT_SCORES, DTYPE_F32)};
    struct pipeline_step step = {3 + has_verdicts, 2, inputs, outputs, .run = classify};
    if (pipeline->ports[value].is_ranked) {
        refuse_ranked(binding, step, classifier);
        return;
    }
    add_step(binding, step,
             (struct result_step){classifier, .lone_axis_is_classes = is_unbatched,
                                  .has_verdicts = has_verdicts});
    if (pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TEXTS) != NO_VALUE &&
        count_scores(&pipeline->ports[value]) == 1 && !classifier_is_two_way(classifier, 1))
        bind_relevance(binding, value);
}

static bool bind(struct config_value block, const struct binding *binding)
{
    const struct pipeline *pipeline = binding->pipeline;
    struct classifier *classifier = arena_new(binding->arena, struct classifier, 1);
    if (!classifier_read(block, classifier, binding->error) ||
        !classifier_bind(block, classifier, binding))
        return false;
    for (int i = 0; i < pipeline->outputs.count; i++) {
        const struct port *port = &pipeline->ports[pipeline_output(pipeline, i)];
        if (port->dtype == DTYPE_BYTES)
            continue;
        bind_top(binding, i, i == classifier->output && !port->is_ranked ? classifier : NULL);
        if (i == classifier->output)
            bind_classes(binding, classifier);
    }
    int value = pipeline_output(pipeline, classifier->regress_output);
    int regression =
        add_fact(binding, WHOLE_PIPELINE, FACT_REGRESSION, pipeline->ports[value].dtype);
    add_step(binding, (struct pipeline_step){1, 1, &value, &regression, .run = regress},
             (struct result_step){0});
    bind_similarities(binding);
    binding->pipeline->task = results_find_task(pipeline);
    return true;
}

static bool check(struct config_value block, struct error *error)
{
    return classifier_read(block, &(struct classifier){0}, error);
}

const struct processor CLASSIFY_PROCESSOR = {"classify", check, bind};

static const struct result_step *classifying_step(const struct pipeline *pipeline)
{
    const struct pipeline_step *step = pipeline_maker(
        pipeline, pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_LABELS), classify);
    return step ? step->state : NULL;
}

bool results_have_classes(const struct pipeline *pipeline)
{
    const struct result_step *step = classifying_step(pipeline);
    /* A free axis of a text's scores is its tokens, as in those of an answer's start. */
    bool takes_text = pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TEXTS) != NO_VALUE;
    return step &&
           (takes_text ? count_scores(&step->port) > 0 : has_one_class_axis(&step->port.shape));
}

struct string_list results_labels(const struct pipeline *pipeline)
{
    const struct result_step *step = classifying_step(pipeline);
    return step ? step->classifier->labels : (struct string_list){0};
}

struct string_list results_top_labels(const struct pipeline *pipeline, int value)
{
    const struct pipeline_step *top =
        pipeline_maker(pipeline, pipeline_find_fact(pipeline, value, FACT_TOP_LABELS), take_top);
    const struct result_step *step = top ? top->state : NULL;
    const struct classifier *classifier = step ? step->classifier : NULL;
    return classifier && classifier_label(classifier, 0, max_i64(count_scores(&step->port), 1))
               ? classifier->labels
               : (struct string_list){0};
}

bool results_have_named_classes(const struct pipeline *pipeline)
{
    return results_have_classes(pipeline) && results_labels(pipeline).count > 0;
}
