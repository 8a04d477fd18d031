/* What each verb wants of an inference, and how it writes that. */
#include "server/protocol/tfserving/tfserving.h"

#include "server/processing/image/step.h"
#include "server/processing/results/results.h"
#include "server/protocol/classes.h"
#include "server/protocol/codec/profile_report.h"
#include "server/protocol/codec/writer.h"
#include "server/protocol/outputs.h"
#include "server/protocol/texts.h"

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

/* The query of every verb, after its own keys. It must not seem to take those of another. */
static const struct field COMMON_QUERY[] = {
    {"outputs", FIELD_REFUSED, .reason = "goes with :predict"},
    {"top_k", FIELD_REFUSED, .reason = "goes with :classify"},
    {NULL, FIELD_MORE, .fields = EMBEDDING_FIELDS},
    {0},
};

/* ---- :predict -------------------------------------------------------------------------------- */

static bool want_output(struct exchange *exchange, struct span name)
{
    struct v1_state *state = v1_state(exchange);
    int value = outputs_want(exchange, name);
    if (value != NO_VALUE)
        state->outputs[state->output_count++] = value;
    return value != NO_VALUE;
}

/* `list` has commas between its names, unless it is all one name. */
static bool want_outputs(struct exchange *exchange, struct span list)
{
    struct v1_state *state = v1_state(exchange);
    if (!(state->outputs = exchange_new(exchange, int, outputs_max_count(exchange))))
        return false;
    state->output_count = list.data ? 0 : outputs_usual(exchange, state->outputs);
    for (int i = 0; i < state->output_count; i++)
        inference_want(&exchange->inference, state->outputs[i]);
    if (!list.data)
        return true;
    bool is_one_name = names_find(&pipeline_of(exchange)->outputs, list) != NO_NAME;
    for (const char *comma; !is_one_name && (comma = memchr(list.data, ',', list.size));) {
        struct span name = {list.data, comma - list.data};
        if (!want_output(exchange, span_trim(name)))
            return false;
        list = span_after(list, name.size + 1);
    }
    return want_output(exchange, is_one_name ? list : span_trim(list));
}

static bool read_for_outputs(struct exchange *exchange, const struct field *more)
{
    struct span list = {NULL};
    const struct field query[] = {
        {"outputs", FIELD_STRING, &list}, {NULL, FIELD_MORE, .fields = more}, {0}};
    return v1_read_tensors(exchange, NULL) && fields_read_query(exchange, query) &&
           want_outputs(exchange, list) && outputs_check(exchange, &v1_state(exchange)->inputs);
}

bool v1_read_predict(struct exchange *exchange)
{
    return read_for_outputs(exchange, COMMON_QUERY);
}

static const struct tensor *output_of(struct exchange *exchange, int index)
{
    return &exchange->inference.values[v1_state(exchange)->outputs[index]];
}

/* The outputs, whole or one row of each. A lone one goes without its name. */
static void write_outputs(struct exchange *exchange, int64_t row)
{
    const struct v1_state *state = v1_state(exchange);
    struct text *out = &exchange->out;
    bool named = state->output_count != 1;
    text_append(out, "{", named);
    for (int i = 0; i < state->output_count; i++) {
        const struct tensor *output = output_of(exchange, i);
        const char *name = pipeline_of(exchange)->ports[state->outputs[i]].name;
        write_comma(out, i);
        if (named)
            write_key(out, name);
        /* By that ending, a model tells TensorFlow Serving that its strings are no text. */
        write_row(out, output, row,
                  output->dtype == DTYPE_BYTES && fnmatch("*_bytes", name, 0) == 0);
    }
    text_append(out, "}", named);
}

/* How many rows every output has, or -1 if they do not agree. */
static int64_t common_row_count(struct exchange *exchange)
{
    int64_t rows = output_of(exchange, 0)->shape.dims[0];
    for (int i = 0; i < v1_state(exchange)->output_count; i++)
        if (output_of(exchange, i)->shape.rank == 0 ||
            output_of(exchange, i)->shape.dims[0] != rows)
            return -1;
    return rows;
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
    for (int i = 0; i < v1_state(exchange)->output_count; i++)
        write_make_room(out, output_of(exchange, i));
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
    static const struct field OWN[] = {{"top_k", FIELD_COUNT, .fact = FACT_TOP_K}, {0}};
    static const struct field QUERY[] = {
        {NULL, FIELD_MORE, .fields = OWN}, {NULL, FIELD_MORE, .fields = COMMON_QUERY}, {0}};
    if (v1_sees_examples(exchange))
        return v1_read_examples(exchange, EXAMPLES_CLASSIFY);
    return v1_read_tensors(exchange, OWN) && classes_want(exchange) &&
           fields_read_query(exchange, QUERY);
}

bool v1_write_classes(struct exchange *exchange)
{
    struct example_results results;
    if (!v1_state(exchange)->has_examples) {
        const struct tensor *labels = inference_fact(&exchange->inference, FACT_LABELS);
        write_make_room(&exchange->out, labels);
        results =
            (struct example_results){labels->shape.dims[0], labels->shape.dims[1], labels->data,
                                     inference_fact(&exchange->inference, FACT_SCORES)->data};
    } else if (!examples_take(exchange, EXAMPLES_CLASSIFY, &results)) {
        return false;
    }
    v1_write_class_rows(&exchange->out, &results);
    return true;
}

bool v1_read_regress(struct exchange *exchange)
{
    if (v1_sees_examples(exchange))
        return v1_read_examples(exchange, EXAMPLES_REGRESS);
    if (!v1_read_tensors(exchange, NULL))
        return false;
    inference_want_fact(&exchange->inference, FACT_REGRESSION);
    return fields_read_query(exchange, COMMON_QUERY);
}

bool v1_write_regression(struct exchange *exchange)
{
    struct example_results results = {0};
    bool has_examples = v1_state(exchange)->has_examples;
    if (has_examples && !examples_take(exchange, EXAMPLES_REGRESS, &results))
        return false;
    struct tensor own = {DTYPE_F32, {1, {results.rows}}, (void *)results.scores};
    text_puts(&exchange->out, "{\"results\":");
    write_tensor(&exchange->out,
                 has_examples ? &own : inference_fact(&exchange->inference, FACT_REGRESSION));
    text_puts(&exchange->out, "}\n");
    return true;
}

/* ---- :preprocess ----------------------------------------------------------------------------- */

bool v1_read_preprocess(struct exchange *exchange)
{
    exchange->inference.is_dry_run = true;
    if (!v1_read_tensors(exchange, NULL) || !fields_read_query(exchange, COMMON_QUERY) ||
        !want_outputs(exchange, (struct span){NULL}))
        return false;
    for (int i = 0; i < pipeline_of(exchange)->inputs.count; i++) {
        int placement = pipeline_find_fact(pipeline_of(exchange), i, FACT_PLACEMENT);
        if (placement != NO_VALUE)
            inference_want(&exchange->inference, placement);
    }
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

bool v1_read_profile(struct exchange *exchange)
{
    int64_t format = 0;
    const struct field query[] = {
        {"format", FIELD_CHOICE, &format, .choices = CONFIG_NAMES("json", "trace")},
        {NULL, FIELD_MORE, .fields = COMMON_QUERY},
        {0},
    };
    return read_for_outputs(exchange, query) &&
           inference_profile(&exchange->inference, v1_state(exchange)->is_traced = format == 1);
}

bool v1_write_profile(struct exchange *exchange)
{
    struct profile *profile = exchange->inference.profile;
    return reply_json(exchange, v1_state(exchange)->is_traced ? profile_trace(profile)
                                                              : profile_json(profile));
}
