/* The reply of /v2/models/NAME/infer: JSON, and after it the outputs that are binary. */
#include "server/protocol/oip/oip.h"

#include "server/common/utf8.h"
#include "server/protocol/codec/writer.h"

#include <inttypes.h>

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
