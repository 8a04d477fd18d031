/* What REST and gRPC share of an inference: its inputs, and the outputs that it wants. */
#include "server/protocol/oip/oip.h"

#include "server/common/json/number.h"
#include "server/processing/results/results.h"
#include "server/protocol/outputs.h"

#include <inttypes.h>

/* ---- The request ----------------------------------------------------------------------------- */

struct input *v2_bind_input(struct exchange *exchange, struct span name, struct span datatype)
{
    struct input *input =
        inputs_claim(&v2_state(exchange)->inputs, name, span_is(datatype, "BYTES"));
    if (!input || input->reader.strings_are_files)
        return input;
    const char *own = dtype_name(input->port->dtype);
    if (span_is(datatype, own))
        return input;
    if (!datatype.size)
        input_fail(exchange, input, "it has no 'datatype'; the model takes %s", own);
    else
        input_fail(exchange, input, "the model takes %s, but the datatype is %.*s; convert it", own,
                   SPAN_QUOTE(datatype));
    return NULL;
}

static bool want(struct exchange *exchange, struct wanted_output output)
{
    struct inference *inference = &exchange->inference;
    const struct pipeline *pipeline = inference_pipeline(inference);
    struct wanted_output *kept = &v2_state(exchange)->wanted[v2_state(exchange)->wanted_count++];
    *kept = output;
    inference_want(inference, output.value);
    if (!output.class_count)
        return true;
    int top_k = pipeline_find_fact(pipeline, output.value, FACT_TOP_K);
    if (top_k == NO_VALUE)
        return exchange_fail(exchange, "output '%s' has no scores to classify by",
                             pipeline->ports[output.value].name);
    inference_want(inference, pipeline_find_fact(pipeline, output.value, FACT_TOP_CLASSES));
    return inference_give(inference, top_k,
                          &(struct tensor){DTYPE_I64, .data = &kept->class_count});
}

bool v2_want_output(struct exchange *exchange, struct span name, struct wanted_output output)
{
    return (output.value = outputs_want(exchange, name)) != NO_VALUE && want(exchange, output);
}

static bool want_usual(struct exchange *exchange, bool is_binary)
{
    int *values = exchange_new(exchange, int, outputs_max_count(exchange));
    for (int i = 0, count = values ? outputs_usual(exchange, values) : 0; i < count; i++)
        want(exchange, (struct wanted_output){values[i], is_binary});
    return values != NULL;
}

bool v2_begin_reading(struct exchange *exchange)
{
    struct v2_state *state = v2_state(exchange);
    state->wanted_count = 0;
    state->wanted = exchange_new(exchange, struct wanted_output, outputs_max_count(exchange));
    return state->wanted && inputs_start(&state->inputs, exchange);
}

bool v2_end_reading(struct exchange *exchange, bool wants_binary)
{
    struct v2_state *state = v2_state(exchange);
    return inputs_give(&state->inputs) && outputs_check(exchange, &state->inputs) &&
           (state->wanted_count > 0 || want_usual(exchange, wants_binary));
}

void v2_release(struct exchange *exchange)
{
    inputs_free(&v2_state(exchange)->inputs);
}

/* ---- The reply ------------------------------------------------------------------------------- */

static const struct tensor *fact_of(const struct exchange *exchange, int value, const char *name)
{
    const struct inference *inference = &exchange->inference;
    return &inference->values[pipeline_find_fact(inference_pipeline(inference), value, name)];
}

/* "3.300000:1:cat" */
static char *describe_class(struct arena *arena, const struct tensor *scores, int64_t index,
                            int64_t class, struct span label)
{
    const char *colon = label.data ? ":" : "", *name = label.data ? label.data : "";
    if (dtype_in(scores->dtype, DTYPES_FLOAT))
        return arena_printf(arena, "%f:%" PRId64 "%s%.*s", tensor_get(scores, index), class, colon,
                            (int)label.size, name);
    char score[NUMBER_MAX_BYTES];
    *number_write(score, scores->dtype, (char *)scores->data + index * dtype_size(scores->dtype)) =
        0;
    return arena_printf(arena, "%s:%" PRId64 "%s%.*s", score, class, colon, (int)label.size, name);
}

static bool describe_classes(struct exchange *exchange, int value, struct tensor *sent)
{
    const struct tensor *scores = fact_of(exchange, value, FACT_TOP_SCORES);
    const int64_t *classes = fact_of(exchange, value, FACT_TOP_CLASSES)->data;
    const struct span *labels = fact_of(exchange, value, FACT_TOP_LABELS)->data;
    int64_t count = tensor_count(scores);
    struct span *strings = exchange_new(exchange, struct span, count);
    *sent = (struct tensor){DTYPE_BYTES, scores->shape, strings};
    for (int64_t i = 0; strings && i < count; i++) {
        const char *string = describe_class(&exchange->arena, scores, i, classes[i], labels[i]);
        if (!string)
            return error_no_memory(&exchange->error);
        strings[i] = span_of(string);
    }
    return strings != NULL;
}

struct tensor *v2_gather_outputs(struct exchange *exchange, size_t *binary_bytes)
{
    const struct v2_state *state = v2_state(exchange);
    struct tensor *sent = exchange_new(exchange, struct tensor, state->wanted_count);
    *binary_bytes = 0;
    for (int i = 0; sent && i < state->wanted_count; i++) {
        const struct wanted_output *wanted = &state->wanted[i];
        sent[i] = exchange->inference.values[wanted->value];
        if (wanted->class_count && !describe_classes(exchange, wanted->value, &sent[i]))
            return NULL;
        *binary_bytes += wanted->is_binary ? binary_size(&sent[i]) : 0;
    }
    return sent;
}
