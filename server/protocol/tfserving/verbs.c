/* The replies of :predict, :classify, :regress and :preprocess. */
#include "server/protocol/codec/writer.h"
#include "server/protocol/ranking.h"
#include "server/protocol/uploads.h"

#include <inttypes.h>
#include <math.h>

enum { WHOLE_TENSOR = -1 };

/* The outputs, whole or one row of each. A lone one goes without its name. */
static void write_outputs(struct call *call, int64_t row)
{
    const struct model_info *info = call->servable->info;
    struct text *out = &call->out;
    bool named = info->output_count != 1;
    text_append(out, "{", named);
    for (int i = 0; i < info->output_count; i++) {
        write_comma(out, i);
        if (named)
            write_key(out, info->outputs[i].name);
        if (row == WHOLE_TENSOR)
            write_tensor(out, &call->task.outputs[i]);
        else
            write_row(out, &call->task.outputs[i], row);
    }
    text_append(out, "}", named);
}

/* How many rows every output has, or -1 if they do not agree. */
static int64_t common_row_count(const struct call *call)
{
    const struct tensor *outputs = call->task.outputs;
    int count = call->servable->info->output_count;
    for (int i = 0; i < count; i++)
        if (outputs[i].shape.rank == 0 || outputs[i].shape.dims[0] != outputs[0].shape.dims[0])
            return -1;
    return count ? outputs[0].shape.dims[0] : -1;
}

/* The number of rows that were sent. An image for an input with no batch axis is one. */
static int64_t sent_row_count(const struct call *call)
{
    if (call->servable->info->input_count == 0 || call->tensors[0].shape.rank == 0)
        return 1;
    return call->inputs[0].images ? input_image_count(&call->inputs[0])
                                  : call->tensors[0].shape.dims[0];
}

bool v1_write_predictions(struct call *call)
{
    struct text *out = &call->out;
    if (call->is_columnar) {
        text_puts(out, "{\"outputs\":");
        write_outputs(call, WHOLE_TENSOR);
        text_puts(out, "}\n");
        return true;
    }
    /* Outputs that have no rows in common, such as a detector's, all belong to a lone instance. */
    int64_t rows = common_row_count(call);
    if (rows != 1 && call->servable->info->input_count && call->inputs[0].is_one_image)
        rows = -1;
    if (rows < 0 && sent_row_count(call) != 1)
        return call_fail(call, "the model's outputs do not share a first axis, and so cannot be "
                               "split among 'instances'; send one at a time, or use 'inputs'");
    text_puts(out, "{\"predictions\":[");
    if (rows < 0)
        write_outputs(call, WHOLE_TENSOR);
    for (int64_t row = 0; row < rows && !out->failed; row++) {
        write_comma(out, row);
        write_outputs(call, row);
    }
    text_puts(out, "]}\n");
    return true;
}

/* ---- :classify and :regress ------------------------------------------------------------------ */

struct scores {
    const struct port *port;
    const struct tensor *tensor;
    int64_t row_count, width;
};

static struct scores find_scores(const struct call *call, int index)
{
    const struct tensor *tensor = &call->task.outputs[index];
    const struct shape *shape = &tensor->shape;
    int64_t sent = sent_row_count(call);
    bool has_rows = shape->rank > 1 || (shape->rank == 1 && shape->dims[0] == sent);
    return (struct scores){&call->servable->info->outputs[index], tensor,
                           has_rows ? shape->dims[0] : 1, shape_span(shape, has_rows, shape->rank)};
}

/* A model with no batch axis may have as many classes as its input has numbers or channels. */
static struct scores find_class_scores(const struct call *call)
{
    const struct servable *servable = call->servable;
    struct scores scores = find_scores(call, servable->classify.output);
    const struct shape *declared = &scores.port->shape;
    if (declared->rank == 1 && declared->dims[0] > 1 && scores.width == 1 &&
        (call->tensors[0].shape.rank == 1 || servable->labels.count == declared->dims[0])) {
        scores.width = scores.row_count;
        scores.row_count = 1;
    }
    return scores;
}

static double real_score(const struct scores *scores, double element)
{
    const struct port *port = scores->port;
    return port->scale ? (element - port->zero_point) * port->scale : element;
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static void apply_softmax(const struct scores *scores, int64_t row, struct rank *ranks, int64_t top)
{
    double highest = ranks[0].score, sum = 0;
    for (int64_t i = row * scores->width; i < (row + 1) * scores->width; i++)
        sum += exp(real_score(scores, tensor_get(scores->tensor, i)) - highest);
    for (int64_t i = 0; i < top; i++)
        ranks[i].score = exp(ranks[i].score - highest) / sum;
}

static void write_class(struct call *call, const struct rank *rank, int64_t class_count)
{
    const struct servable *servable = call->servable;
    const char *label =
        classify_label(&servable->classify, &servable->labels, rank->index, class_count);
    text_puts(&call->out, "[");
    if (label)
        write_string(&call->out, label);
    else
        text_printf(&call->out, "\"%" PRId64 "\"", rank->index);
    text_puts(&call->out, ",");
    write_number(&call->out, DTYPE_F32, &(float){(float)rank->score});
    text_puts(&call->out, "]");
}

/* The lone score of a model with two labels is the logit or the probability of the second. */
static bool rank_two_classes(struct call *call, const struct scores *scores, int64_t row,
                             struct rank *ranks)
{
    double score = real_score(scores, tensor_get(scores->tensor, row));
    bool is_logit = call->servable->classify.activation != SCORES_AS_THEY_ARE;
    if (!is_logit && !scores->port->is_probability && (score < 0 || score > 1))
        return call_fail(call,
                         "output '%s' is %g, which is no probability; set classify.activation to "
                         "\"sigmoid\", or use :predict",
                         scores->port->name, score);
    double second = is_logit ? sigmoid(score) : fmin(fmax(score, 0), 1);
    bool second_wins = second > 0.5;
    ranks[second_wins] = (struct rank){is_logit ? sigmoid(-score) : 1 - second, 0};
    ranks[!second_wins] = (struct rank){second, 1};
    return true;
}

static bool rank_row(struct call *call, const struct scores *scores, int64_t row, int64_t top,
                     struct rank *ranks)
{
    const struct servable *servable = call->servable;
    if (!check_scores(servable, servable->classify.output, scores->tensor, row, scores->width,
                      &call->error))
        return false;
    if (is_two_way_score(&servable->labels, scores->width))
        return rank_two_classes(call, scores, row, ranks);
    enum score_activation activation = servable->classify.activation;
    rank_scores(scores->tensor, row * scores->width, scores->width, top, ranks);
    for (int64_t i = 0; i < top; i++) {
        double score = real_score(scores, ranks[i].score);
        ranks[i].score = activation == SCORES_SIGMOID ? sigmoid(score) : score;
    }
    /* The softmax of a lone score would be 1, whatever the model said. */
    if (top && (activation == SCORES_SOFTMAX || (activation == SCORES_AUTO && scores->width > 1)))
        apply_softmax(scores, row, ranks, top);
    return true;
}

bool v1_write_classes(struct call *call)
{
    struct scores scores = find_class_scores(call);
    if (!has_one_class_axis(&scores.tensor->shape))
        return call_fail(call,
                         ":classify needs one list of scores for each row, but output '%s' has the "
                         "shape %s; use :predict",
                         scores.port->name, shape_string(&scores.tensor->shape));
    int64_t class_count =
        is_two_way_score(&call->servable->labels, scores.width) ? 2 : scores.width;
    int64_t top = min_i64(call->servable->classify.top_k, class_count);
    struct rank *ranks = call_new(call, struct rank, 2 * top);
    if (!ranks)
        return false;
    struct text *out = &call->out;
    text_puts(out, "{\"results\":[");
    for (int64_t row = 0; row < scores.row_count && !out->failed; row++) {
        if (!rank_row(call, &scores, row, top, ranks))
            return false;
        write_comma(out, row);
        text_puts(out, "[");
        for (int64_t i = 0; i < top; i++) {
            write_comma(out, i);
            write_class(call, &ranks[i], class_count);
        }
        text_puts(out, "]");
    }
    text_puts(out, "]}\n");
    return true;
}

bool v1_write_regression(struct call *call)
{
    struct scores scores = find_scores(call, call->servable->classify.regress_output);
    if (scores.width != 1)
        return call_fail(call,
                         ":regress needs one number for each example, but output '%s' has the "
                         "shape %s; use :predict",
                         scores.port->name, shape_string(&scores.tensor->shape));
    text_puts(&call->out, "{\"results\":");
    write_tensor(
        &call->out,
        &(struct tensor){scores.tensor->dtype, {1, {scores.row_count}}, scores.tensor->data});
    text_puts(&call->out, "}\n");
    return true;
}

/* ---- :preprocess ----------------------------------------------------------------------------- */

static void write_placement(struct text *out, const struct input *input,
                            const struct image_plan *plan)
{
    text_puts(out, "{\"input\":");
    write_string(out, input->port->name);
    text_printf(out, ",\"width\":%d,\"height\":%d,\"scale\":", plan->original.width,
                plan->original.height);
    write_tensor(out,
                 &(struct tensor){DTYPE_F64, {1, {2}}, (double[]){plan->scale_x, plan->scale_y}});
    text_printf(out, ",\"offset\":[%d,%d]}", plan->offset_x, plan->offset_y);
}

bool v1_write_inputs(struct call *call)
{
    int input_count = call->servable->info->input_count;
    struct text *out = &call->out;
    text_puts(out, "{\"inputs\":{");
    for (int i = 0, given = 0; i < input_count; i++) {
        if (call->tensors[i].dtype == DTYPE_NONE)
            continue;
        write_comma(out, given++);
        write_key(out, call->inputs[i].port->name);
        write_tensor(out, &call->tensors[i]);
    }
    text_puts(out, "},\"images\":[");
    int64_t written = 0;
    for (int i = 0; i < input_count; i++) {
        for (int64_t image = 0; image < input_image_count(&call->inputs[i]); image++) {
            write_comma(out, written++);
            write_placement(out, &call->inputs[i], &call->inputs[i].images[image]);
        }
    }
    text_puts(out, "]}\n");
    return true;
}
