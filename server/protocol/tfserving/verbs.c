/* What each verb wants of an inference, and how it writes that. */
#include "server/protocol/tfserving/tfserving.h"

#include "server/processing/image/step.h"
#include "server/processing/results/results.h"
#include "server/protocol/codec/profile_report.h"
#include "server/protocol/codec/writer.h"

#include <fnmatch.h>

static const struct pipeline *pipeline_of(const struct exchange *exchange)
{
    return inference_pipeline(&exchange->inference);
}

/* NULL if it was not made. */
static const struct tensor *fact_of(const struct exchange *exchange, int about, const char *name)
{
    int value = pipeline_find_fact(pipeline_of(exchange), about, name);
    const struct tensor *values = exchange->inference.values;
    return value != NO_VALUE && values[value].dtype != DTYPE_NONE ? &values[value] : NULL;
}

/* False if the pipeline has no such fact. */
static bool want_fact(struct exchange *exchange, int about, const char *name)
{
    int value = pipeline_find_fact(pipeline_of(exchange), about, name);
    if (value != NO_VALUE)
        inference_want(&exchange->inference, value);
    return value != NO_VALUE;
}

/* ---- :predict -------------------------------------------------------------------------------- */

bool v1_read_predict(struct exchange *exchange)
{
    if (!v1_read_tensors(exchange))
        return false;
    const struct pipeline *pipeline = pipeline_of(exchange);
    for (int i = 0; i < pipeline->outputs.count; i++)
        inference_want(&exchange->inference, pipeline_output(pipeline, i));
    return true;
}

static const struct tensor *outputs_of(const struct exchange *exchange)
{
    return &exchange->inference.values[pipeline_output(pipeline_of(exchange), 0)];
}

/* The outputs, whole or one row of each. A lone one goes without its name. */
static void write_outputs(struct exchange *exchange, int64_t row)
{
    const struct names *names = &pipeline_of(exchange)->outputs;
    struct text *out = &exchange->out;
    bool named = names->count != 1;
    text_append(out, "{", named);
    for (int i = 0; i < names->count; i++) {
        const struct tensor *output = &outputs_of(exchange)[i];
        write_comma(out, i);
        if (named)
            write_key(out, names->items[i]);
        /* By that ending, a model tells TensorFlow Serving that its strings are no text. */
        write_row(out, output, row,
                  output->dtype == DTYPE_BYTES && fnmatch("*_bytes", names->items[i], 0) == 0);
    }
    text_append(out, "}", named);
}

/* How many rows every output has, or -1 if they do not agree. */
static int64_t common_row_count(const struct exchange *exchange)
{
    const struct tensor *outputs = outputs_of(exchange);
    for (int i = 0; i < pipeline_of(exchange)->outputs.count; i++)
        if (outputs[i].shape.rank == 0 || outputs[i].shape.dims[0] != outputs[0].shape.dims[0])
            return -1;
    return outputs[0].shape.dims[0];
}

static bool is_one_image_without_rows(const struct exchange *exchange)
{
    const struct pipeline *pipeline = pipeline_of(exchange);
    const struct image_transform *transform =
        pipeline->inputs.count ? image_transform_of(pipeline, 0) : NULL;
    return transform && !transform->has_batch_axis && fact_of(exchange, 0, FACT_FILES);
}

bool v1_write_predictions(struct exchange *exchange)
{
    struct text *out = &exchange->out;
    for (int i = 0; i < pipeline_of(exchange)->outputs.count; i++)
        write_make_room(out, &outputs_of(exchange)[i]);
    if (v1_state(exchange)->is_columnar) {
        text_puts(out, "{\"outputs\":");
        write_outputs(exchange, WHOLE_TENSOR);
        text_puts(out, "}\n");
        return true;
    }
    /* Outputs that have no rows in common, such as a detector's, all belong to a lone instance. */
    int64_t rows = common_row_count(exchange);
    if (rows != 1 && is_one_image_without_rows(exchange))
        rows = -1;
    if (rows < 0 && inference_item_count(&exchange->inference) != 1)
        return exchange_fail(exchange,
                             "the model's outputs do not share a first axis, and so cannot be "
                             "split among 'instances'; send one at a time, or use 'inputs'");
    text_puts(out, "{\"predictions\":[");
    if (rows < 0)
        write_outputs(exchange, WHOLE_TENSOR);
    for (int64_t row = 0; row < rows && !out->failed; row++) {
        write_comma(out, row);
        write_outputs(exchange, row);
    }
    text_puts(out, "]}\n");
    return true;
}

/* ---- :classify and :regress ------------------------------------------------------------------ */

bool v1_read_classify(struct exchange *exchange)
{
    return v1_read_tensors(exchange) &&
           ((want_fact(exchange, WHOLE_PIPELINE, FACT_LABELS) &&
             want_fact(exchange, WHOLE_PIPELINE, FACT_SCORES)) ||
            exchange_fail(exchange, "the model gives no scores to classify by; use :predict"));
}

bool v1_write_classes(struct exchange *exchange)
{
    const struct tensor *labels = fact_of(exchange, WHOLE_PIPELINE, FACT_LABELS);
    const struct span *label = labels->data;
    const float *score = fact_of(exchange, WHOLE_PIPELINE, FACT_SCORES)->data;
    struct text *out = &exchange->out;
    write_make_room(out, labels);
    text_puts(out, "{\"results\":[");
    for (int64_t row = 0; row < labels->shape.dims[0] && !out->failed; row++) {
        write_comma(out, row);
        text_puts(out, "[");
        for (int64_t i = 0; i < labels->shape.dims[1]; i++) {
            text_puts(out, i ? ",[" : "[");
            write_text(out, *label++);
            text_puts(out, ",");
            write_number(out, DTYPE_F32, score++);
            text_puts(out, "]");
        }
        text_puts(out, "]");
    }
    text_puts(out, "]}\n");
    return true;
}

bool v1_read_regress(struct exchange *exchange)
{
    return v1_read_tensors(exchange) && want_fact(exchange, WHOLE_PIPELINE, FACT_REGRESSION);
}

bool v1_write_regression(struct exchange *exchange)
{
    text_puts(&exchange->out, "{\"results\":");
    write_tensor(&exchange->out, fact_of(exchange, WHOLE_PIPELINE, FACT_REGRESSION));
    text_puts(&exchange->out, "}\n");
    return true;
}

/* ---- :preprocess ----------------------------------------------------------------------------- */

bool v1_read_preprocess(struct exchange *exchange)
{
    exchange->inference.is_dry_run = true;
    if (!v1_read_predict(exchange))
        return false;
    for (int i = 0; i < pipeline_of(exchange)->inputs.count; i++)
        want_fact(exchange, i, FACT_PLACEMENT);
    return true;
}

static void write_placement(struct text *out, const char *input, const double *placed)
{
    text_puts(out, "{\"input\":");
    write_string(out, input);
    text_printf(out, ",\"width\":%.0f,\"height\":%.0f,\"scale\":", placed[PLACED_WIDTH],
                placed[PLACED_HEIGHT]);
    write_tensor(out, &(struct tensor){DTYPE_F64, {1, {2}}, (void *)&placed[PLACED_SCALE_X]});
    text_printf(out, ",\"offset\":[%.0f,%.0f]}", placed[PLACED_OFFSET_X], placed[PLACED_OFFSET_Y]);
}

bool v1_write_inputs(struct exchange *exchange)
{
    const struct names *names = &pipeline_of(exchange)->inputs;
    const struct tensor *inputs = exchange->inference.values;
    struct text *out = &exchange->out;
    text_puts(out, "{\"inputs\":{");
    for (int i = 0, written = 0; i < names->count; i++) {
        if (inputs[i].dtype == DTYPE_NONE)
            continue;
        write_comma(out, written++);
        write_key(out, names->items[i]);
        write_tensor(out, &inputs[i]);
    }
    text_puts(out, "},\"images\":[");
    int64_t written = 0;
    for (int i = 0; i < names->count; i++) {
        const struct tensor *placement = fact_of(exchange, i, FACT_PLACEMENT);
        for (int64_t image = 0; placement && image < placement->shape.dims[0]; image++) {
            write_comma(out, written++);
            write_placement(out, names->items[i], (double *)placement->data + image * PLACED_COUNT);
        }
    }
    text_puts(out, "]}\n");
    return true;
}

/* ---- :profile -------------------------------------------------------------------------------- */

static bool wants_trace(const struct exchange *exchange)
{
    const char *format = exchange_parameter(exchange, "format");
    return format && strcmp(format, "trace") == 0;
}

bool v1_read_profile(struct exchange *exchange)
{
    const char *format = exchange_parameter(exchange, "format");
    if (format && !wants_trace(exchange) && strcmp(format, "json") != 0)
        return exchange_fail(exchange, "the format must be json or trace, not '%.40s'", format);
    return inference_profile(&exchange->inference, wants_trace(exchange)) &&
           v1_read_predict(exchange);
}

bool v1_write_profile(struct exchange *exchange)
{
    struct profile *profile = exchange->inference.profile;
    return reply_json(exchange,
                      wants_trace(exchange) ? profile_trace(profile) : profile_json(profile));
}
