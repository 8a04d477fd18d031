/* The headers of a reply, and its completion. */
#include "server/protocol/protocol.h"

#include "server/common/json/number.h"
#include "server/processing/text/text.h"
#include "server/protocol/codec/wire_writer.h"

void reply_add_header(struct exchange *exchange, const char *name, const char *value)
{
    text_append(&exchange->reply.headers, name, strlen(name) + 1);
    text_append(&exchange->reply.headers, value, strlen(value) + 1);
}

void reply_add_count(struct exchange *exchange, const char *name, int64_t count)
{
    char digits[NUMBER_MAX_BYTES];
    *number_write(digits, DTYPE_I64, &count) = '\0';
    reply_add_header(exchange, name, digits);
}

/* To the microsecond, with no more decimals than it needs. */
static char *write_ms(char *at, int64_t duration_ns)
{
    int64_t ms = duration_ns / 1000000;
    unsigned us = (unsigned)(duration_ns - ms * 1000000) / 1000;
    if (ms < 10)
        *at++ = (char)('0' + ms);
    else
        at = number_write(at, DTYPE_I64, &ms);
    at[0] = '.';
    at[1] = (char)('0' + us / 100);
    at[2] = (char)('0' + us / 10 % 10);
    at[3] = (char)('0' + us % 10);
    return at + (at[3] != '0' ? 4 : at[2] != '0' ? 3 : 2);
}

static void add_server_timing(struct exchange *exchange)
{
    const int64_t *stage_ns = exchange->inference.stage_ns;
    char timing[STAGE_COUNT * (16 + NUMBER_MAX_BYTES)];
    char *at = write_ms(stpcpy(timing, "parse;dur="), stage_ns[STAGE_PARSE]);
    at = write_ms(stpcpy(at, ", decode;dur="), stage_ns[STAGE_DECODE]);
    at = write_ms(stpcpy(at, ", queue;dur="), stage_ns[STAGE_QUEUE]);
    *write_ms(stpcpy(at, ", compute;dur="), stage_ns[STAGE_COMPUTE]) = '\0';
    reply_add_header(exchange, TIMING_HEADER, timing);
}

void reply_add_answer_headers(struct exchange *exchange)
{
    add_server_timing(exchange);
    reply_add_count(exchange, VERSION_HEADER, exchange->inference.servable->version);
    const struct tensor *truncated = inference_fact(&exchange->inference, FACT_TRUNCATED);
    if (truncated && tensor_get_int(truncated, 0) > 0)
        reply_add_count(exchange, TRUNCATED_HEADER, tensor_get_int(truncated, 0));
}

bool reply_next_header(const struct reply *reply, struct reply_header *header)
{
    const struct text *all = &reply->headers;
    header->name = header->value ? strchr(header->value, '\0') + 1 : all->data;
    if (all->failed || !header->name || header->name == all->data + all->length)
        return false;
    header->value = strchr(header->name, '\0') + 1;
    return true;
}

static int append_json(const char *bytes, size_t size_bytes, void *text)
{
    text_append(text, bytes, size_bytes);
    return 0;
}

bool reply_json(struct exchange *exchange, json_t *json)
{
    if (!json && exchange->error.code)
        return false;
    size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(15);
    bool ok = json && json_dump_callback(json, append_json, &exchange->out, flags) == 0;
    json_decref(json);
    text_puts(&exchange->out, "\n");
    return ok || error_no_memory(&exchange->error);
}

/*
 * Tails keep all else that the request holds until the client has read them. So they must be most
 * of that, and memory must not be short.
 */
bool reply_suits_tails(const struct exchange *exchange, size_t size_bytes)
{
    return size_bytes >= LEAST_LOAN_BYTES &&
           (int64_t)size_bytes >= exchange->account.held_bytes / 2 &&
           (int64_t)size_bytes <= budget_room_bytes() && !exchange->front->is_local;
}

void reply_succeed(struct exchange *exchange)
{
    struct text *out = &exchange->out;
    if (out->length && !exchange->head.is_grpc)
        reply_add_header(exchange, "Content-Type", exchange->content_type);
    if (out->failed || exchange->reply.headers.failed) {
        error_no_memory(&exchange->error);
        reply_fail(exchange);
        return;
    }
    exchange->reply.status = OUTCOMES[ERROR_NONE].http_status;
    if (!exchange->reply.body.data)
        exchange->reply.body = (struct span){text_string(out), out->length};
}
