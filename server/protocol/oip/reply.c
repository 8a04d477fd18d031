/* The reply of /v2/models/NAME/infer: JSON, and after it the outputs that are binary. */
#include "server/protocol/oip/oip.h"

#include "server/common/json/number.h"
#include "server/common/utf8.h"
#include "server/processing/results/results.h"
#include "server/protocol/codec/writer.h"

#include <inttypes.h>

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

/* This protocol's JSON has no form for other bytes. */
static bool check_text(struct exchange *exchange, const char *name, const struct tensor *tensor)
{
    for (int64_t i = 0; tensor->dtype == DTYPE_BYTES && i < tensor_count(tensor); i++)
        if (!utf8_is_valid(((const struct span *)tensor->data)[i]))
            return exchange_fail(exchange,
                                 "element %" PRId64 " of output '%s' is not UTF-8, so JSON cannot "
                                 "hold it; ask for it with the parameter \"binary_data\"",
                                 i, name);
    return true;
}

static bool write_output(struct exchange *exchange, const struct wanted_output *wanted,
                         const struct tensor *sent)
{
    struct text *out = &exchange->out;
    const char *name = inference_pipeline(&exchange->inference)->ports[wanted->value].name;
    text_puts(out, "{\"name\":");
    write_string(out, name);
    text_puts(out, ",\"datatype\":");
    write_string(out, dtype_name(sent->dtype));
    text_puts(out, ",\"shape\":");
    write_shape(out, &sent->shape);
    if (wanted->is_binary) {
        text_puts(out, ",\"parameters\":{\"binary_data_size\":");
        write_integer(out, (int64_t)binary_size(sent));
        text_puts(out, "}}");
        return true;
    }
    if (!check_text(exchange, name, sent))
        return false;
    text_puts(out, ",\"data\":");
    write_tensor(out, &(struct tensor){sent->dtype, {1, {tensor_count(sent)}}, sent->data});
    text_puts(out, "}");
    return true;
}

static bool write_json(struct exchange *exchange, const struct tensor *sent)
{
    const struct v2_state *state = v2_state(exchange);
    const struct servable *servable = exchange->inference.servable;
    struct text *out = &exchange->out;
    text_puts(out, "{");
    if (state->id) {
        write_key(out, "id");
        write_string(out, state->id);
        text_puts(out, ",");
    }
    write_key(out, "model_name");
    write_string(out, servable->name);
    text_puts(out, ",\"model_version\":\"");
    write_integer(out, servable->version);
    text_puts(out, "\",\"outputs\":[");
    for (int i = 0; i < state->wanted_count; i++) {
        write_comma(out, i);
        if (!write_output(exchange, &state->wanted[i], &sent[i]))
            return false;
    }
    text_puts(out, "]}\n");
    return true;
}

/*
 * A client that names one coding has chosen it. Most HTTP libraries offer a list unasked, and for
 * those a reply is compressed only where that gains much: not if it is small, or binary.
 */
static enum coding choose_coding(const struct exchange *exchange, bool is_binary)
{
    enum { SMALL_REPLY_BYTES = 1024 };
    const char *accepted = exchange_header(exchange, "Accept-Encoding");
    if (!accepted ||
        (strchr(accepted, ',') && (is_binary || exchange->out.length < SMALL_REPLY_BYTES)))
        return CODING_IDENTITY;
    return coding_accepted(accepted);
}

static bool compress(struct exchange *exchange, enum coding coding)
{
    struct text plain = exchange->out;
    if (coding == CODING_IDENTITY || plain.failed)
        return true;
    exchange->out = (struct text){.account = plain.account};
    bool ok = compression_deflate((struct span){plain.data, plain.length}, coding, &exchange->out,
                                  &exchange->error);
    text_free(&plain);
    reply_add_header(exchange, "Content-Encoding", coding_name(coding));
    return ok;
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

bool v2_write_outputs(struct exchange *exchange)
{
    const struct v2_state *state = v2_state(exchange);
    size_t binary_bytes;
    struct tensor *sent = v2_gather_outputs(exchange, &binary_bytes);
    if (!sent || !write_json(exchange, sent))
        return false;
    enum coding coding = choose_coding(exchange, binary_bytes > 0);
    if (binary_bytes == 0)
        return compress(exchange, coding);
    reply_add_count(exchange, JSON_LENGTH_HEADER, (int64_t)exchange->out.length);
    exchange->content_type = "application/octet-stream";
    int count = 0;
    for (int i = 0; i < state->wanted_count; i++)
        if (state->wanted[i].is_binary)
            sent[count++] = sent[i];
    return binary_write(exchange, sent, count, coding != CODING_IDENTITY) &&
           compress(exchange, coding);
}
