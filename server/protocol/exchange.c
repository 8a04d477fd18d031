/* The life of an exchange: its admission, its body, and handing it to its route. */
#include "server/protocol/protocol.h"

#include "server/protocol/message.h"

#include <stdlib.h>

enum {
    /* A body without tensors is parsed on a network thread, and so has a limit of its own. */
    MAX_PLAIN_BODY_BYTES = 1 << 20,

    /* A network thread looks through so much for the model's name, and leaves more to a worker. */
    MAX_SEARCHED_BYTES = 64 << 10,

    /* A small request's arena fits in this, which comes with the exchange. */
    SEED_BYTES = 3072,

    /* Less than this is not worth freeing while the reply is sent. */
    SMALL_WORK_BYTES = 64 << 10,
};

static bool is_inference(const struct exchange *exchange)
{
    return exchange->target.route && exchange->target.route->kind == ROUTE_INFERENCE;
}

static bool is_preflight(const struct exchange *exchange)
{
    return exchange->target.route && strcmp(exchange->head.method, "OPTIONS") == 0;
}

bool exchange_is_public(const struct exchange *exchange)
{
    const struct route *route = exchange->target.route;
    return is_preflight(exchange) || (route && route->kind == ROUTE_PUBLIC);
}

/* Only predictions have spans, as probes and scrapes would drown them. */
static void join_trace(struct exchange *exchange)
{
    const struct service *service = exchange->front->service;
    if (service->tracer || service->settings->access_log)
        exchange->trace = trace_read(exchange_header(exchange, TRACE_HEADER));
    if (service->tracer && is_inference(exchange))
        tracer_sample(service->tracer, &exchange->trace);
}

struct exchange *exchange_open(struct front *front, const struct request_head *head)
{
    struct target target =
        head->is_grpc ? route_find_method(head->path) : route_find(front, head->path);
    size_t state_bytes = target.protocol->state_bytes;
    struct exchange *exchange = malloc(sizeof *exchange + state_bytes + SEED_BYTES);
    if (!exchange)
        return NULL;
    *exchange = (struct exchange){front, *head, target, .content_type = "application/json"};
    memset(exchange->state, 0, state_bytes);
    arena_seed(&exchange->arena, (char *)exchange->state + state_bytes, SEED_BYTES);
    inference_init(&exchange->inference, front->service, &exchange->arena, &exchange->error);

    int64_t limit = front->service->settings->max_body_bytes;
    bool is_plain = !is_inference(exchange) && limit > MAX_PLAIN_BODY_BYTES;
    exchange->body = (struct body){head->announced_bytes, is_plain ? MAX_PLAIN_BODY_BYTES : limit,
                                   is_plain ? "this route takes no tensors" : "--max-body-bytes",
                                   .head_bytes = -1, .stored.account = &exchange->account};
    join_trace(exchange);
    if (head->is_grpc)
        message_prepare_body(exchange);
    /* An operator must be able to see a server that is full. */
    if (is_inference(exchange))
        exchange->arena.account = exchange->out.account = exchange->reply.headers.account =
            &exchange->account;
    return exchange;
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    const struct request_head *head = &exchange->head;
    return head->header ? head->header(head->peer, name) : NULL;
}

void *exchange_alloc(struct exchange *exchange, size_t count, size_t item_bytes)
{
    void *items = arena_alloc_zeroed(&exchange->arena, count, item_bytes);
    if (!items)
        error_no_memory(&exchange->error);
    return items;
}

bool exchange_keep(struct exchange *exchange, struct text *text, struct span *kept)
{
    kept->data =
        text->failed ? NULL : arena_copy(&exchange->arena, text_string(text), text->length);
    kept->size = text->length;
    text_free(text);
    return kept->data || error_no_memory(&exchange->error);
}

bool exchange_unpack(struct exchange *exchange)
{
    if (body_unpack(&exchange->body, &exchange->error))
        return true;
    if (exchange->error.code == ERROR_INVALID)
        exchange->reply.grpc_status = GRPC_INTERNAL;
    return false;
}

struct scanner exchange_scan(struct exchange *exchange, struct span json)
{
    return scan_start(json, (int)exchange->front->service->settings->max_json_depth,
                      &exchange->arena, &exchange->error);
}

/* ---- Admission ------------------------------------------------------------------------------- */

static bool check_route(struct exchange *exchange)
{
    const struct route *route = exchange->target.route;
    const char *method = exchange->head.method;
    if (!route && exchange->head.is_grpc)
        return error_fail(&exchange->error, ERROR_UNSUPPORTED,
                          "there is no method %.200s; reflection lists those that exist",
                          exchange->head.path);
    if (!route)
        return error_fail(&exchange->error, ERROR_NOT_FOUND,
                          "there is no route %.200s; /openapi.json lists those that exist",
                          exchange->head.path);
    bool is_get = strcmp(route->method, "GET") == 0;
    if (strcmp(method, route->method) == 0 || (is_get && strcmp(method, "HEAD") == 0))
        return true;
    reply_add_header(exchange, "Allow", is_get ? "GET, HEAD, OPTIONS" : "POST, OPTIONS");
    const char *advice = route->wrong_method_advice;
    return is_preflight(exchange) ||
           error_fail(&exchange->error, ERROR_WRONG_METHOD, "this route takes %s, not %.20s%s%s",
                      route->method, method, advice ? "; " : "", advice ? advice : "");
}

static bool has_model(const struct route *route)
{
    return route->kind == ROUTE_INFERENCE || route->kind == ROUTE_MODEL;
}

static bool has_model_in_body(const struct route *route)
{
    return route->need || route->select;
}

static bool check_head(struct exchange *exchange)
{
    const struct route *route = exchange->target.route;
    const char *encoding = exchange_header(exchange, "Content-Encoding");
    if (encoding && *encoding)
        exchange->body.coding = coding_from_name(span_trim(span_of(encoding)));
    if (exchange->body.coding == CODING_UNKNOWN)
        return error_fail(&exchange->error, ERROR_MEDIA_TYPE,
                          "the Content-Encoding must be gzip or deflate, not '%.40s'", encoding);
    int64_t size_bytes = exchange->head.announced_bytes;
    return (!route->check_head || route->check_head(exchange)) &&
           body_check_size(&exchange->body, size_bytes, &exchange->error) &&
           (budget_has_room(exchange->body.stored.account, size_bytes) ||
            error_no_memory(&exchange->error)) &&
           (!is_inference(exchange) || inference_has_room(&exchange->inference, size_bytes));
}

void exchange_admit(struct exchange *exchange)
{
    bool ok = check_route(exchange);
    if (ok && is_preflight(exchange)) {
        reply_succeed(exchange);
        return;
    }
    bool has_model_in_path =
        ok && has_model(exchange->target.route) && !has_model_in_body(exchange->target.route);
    if (!ok || (has_model_in_path && !exchange_find_model(exchange)) || !check_head(exchange))
        reply_fail(exchange);
}

static int64_t missing_for(const struct exchange *exchange, int64_t size_bytes)
{
    struct account trial = {.held_bytes = exchange->account.held_bytes};
    if (budget_has_room(&trial, size_bytes))
        return 0;
    struct error reason;
    error_set_no_memory(&reason);
    return reason.code == ERROR_BUSY ? budget_missing_bytes(&trial, size_bytes) : 0;
}

int64_t exchange_missing_bytes(const struct exchange *exchange, int64_t size_bytes)
{
    if (exchange->reply.status || exchange_is_public(exchange) ||
        size_bytes > exchange->body.max_bytes)
        return 0;
    /* A body is charged a little ahead, and a small one is parsed before its thread can wait. */
    int64_t ample_bytes = size_bytes + size_bytes / 4 + SMALL_WORK_BYTES;
    if (ample_bytes <= budget_room_bytes())
        return 0;
    return missing_for(exchange, ample_bytes) ?: missing_for(exchange, size_bytes);
}

void exchange_append(struct exchange *exchange, const void *bytes, size_t size_bytes)
{
    /* No public path reads a body, and whoever has no key must hold no memory. */
    if (exchange_is_public(exchange) && !exchange->head.is_grpc)
        return;
    if (!exchange->reply.status &&
        !body_append(&exchange->body, bytes, size_bytes, &exchange->error))
        reply_fail(exchange);
    if (exchange->reply.status)
        text_free(&exchange->body.stored);
}

/* ---- Running --------------------------------------------------------------------------------- */

/* All but the reply. It may be called twice. */
static void free_work(struct exchange *exchange)
{
    const struct protocol *protocol = exchange->target.protocol;
    if (protocol->release)
        protocol->release(exchange);
    text_free(&exchange->body.stored);
    arena_free(&exchange->arena);
}

void exchange_finish(struct exchange *exchange, bool ok)
{
    if (message_is_sound(exchange) && ok)
        reply_succeed(exchange);
    else
        reply_fail(exchange);
    /* A client may take long to read. */
    if (!exchange->front->is_local && exchange->reply.tail_count == 0 &&
        exchange->account.held_bytes - (int64_t)exchange->out.length > SMALL_WORK_BYTES)
        free_work(exchange);
    exchange->hooks.done(exchange->hooks.context);
}

static void peek(void *context)
{
    struct exchange *exchange = context;
    if (exchange->target.route->peek && exchange->body.coding == CODING_IDENTITY)
        exchange->target.route->peek(exchange);
}

static bool open_model(void *exchange)
{
    return exchange_find_model(exchange);
}

static bool read_request(void *context)
{
    struct exchange *exchange = context;
    return exchange_unpack(exchange) && exchange->target.route->read(exchange) &&
           message_is_sound(exchange);
}

static bool write_answer(void *context)
{
    struct exchange *exchange = context;
    if (exchange->round == 0)
        reply_add_answer_headers(exchange);
    return exchange->target.route->write(exchange);
}

static void start_inference(struct exchange *exchange);

static void start_another_round(struct exchange *exchange)
{
    struct inference *inference = &exchange->inference, last = *inference;
    exchange->round++;
    exchange->wants_another_round = false;
    inference_init(inference, last.service, last.arena, last.error);
    inference_open_version(inference, last.servable, exchange->head.servable != NULL);
    inference_close(&last);
    inference->routing = last.routing;
    inference->first_ns = last.first_ns;
    start_inference(exchange);
}

static void end_inference(void *context, bool ok)
{
    struct exchange *exchange = context;
    if (ok && exchange->wants_another_round)
        start_another_round(exchange);
    else
        exchange_finish(exchange, ok);
}

static bool has_left(void *context)
{
    struct exchange *exchange = context;
    const struct exchange_hooks *hooks = &exchange->hooks;
    bool is_gone = hooks->has_left && hooks->has_left(hooks->context);
    exchange->client_left = is_gone;
    return is_gone;
}

static void start_inference(struct exchange *exchange)
{
    static const struct inference_hooks HOOKS = {peek,          read_request, write_answer,
                                                 end_inference, has_left,     open_model};
    const struct body *body = &exchange->body;
    size_t head_bytes = body->coding == CODING_IDENTITY ? body_head(body).size : SIZE_MAX;
    if (exchange->round > 0 || (exchange->head.is_grpc && !wire_is_brief(body_bytes(body))))
        head_bytes = SIZE_MAX;
    exchange->inference.deadline_ns = exchange->head.deadline_ns;
    if (has_model_in_body(exchange->target.route) && head_bytes <= MAX_SEARCHED_BYTES &&
        !exchange_find_model(exchange))
        exchange_finish(exchange, false);
    else
        inference_start(&exchange->inference, &HOOKS, exchange, body_bytes(body).size,
                        head_bytes <= QUICK_READ_BYTES);
}

void exchange_start(struct exchange *exchange, const struct exchange_hooks *hooks)
{
    const struct route *route = exchange->target.route;
    exchange->hooks = *hooks;
    inference_lap(&exchange->inference, STAGE_READ);
    if (exchange->reply.status) {
        hooks->done(hooks->context);
    } else if (is_inference(exchange)) {
        start_inference(exchange);
    } else {
        bool is_later = route->kind == ROUTE_LATER;
        bool ok = exchange_unpack(exchange) &&
                  (!has_model_in_body(route) || exchange_find_model(exchange)) &&
                  route->write(exchange);
        if (!ok || !is_later)
            exchange_finish(exchange, ok);
    }
}

/* ---- The end --------------------------------------------------------------------------------- */

const struct reply *exchange_reply(const struct exchange *exchange)
{
    return &exchange->reply;
}

int64_t exchange_held_bytes(const struct exchange *exchange)
{
    return exchange->account.held_bytes;
}

const struct pipeline *exchange_pipeline(const struct exchange *exchange)
{
    return inference_pipeline(&exchange->inference);
}

const struct tensor *exchange_values(const struct exchange *exchange)
{
    return exchange->inference.values;
}

/* Ends the last stage, and returns the status that counts. */
static int end_stages(struct exchange *exchange)
{
    inference_lap(&exchange->inference, exchange->hooks.done ? STAGE_WRITE : STAGE_READ);
    bool is_answered = exchange->reply.status && !exchange->client_left;
    return is_answered ? exchange->reply.status : STATUS_CLIENT_LEFT;
}

struct summary exchange_summarize(struct exchange *exchange)
{
    const struct inference *inference = &exchange->inference;
    const struct route *route = exchange->target.route;
    int status = end_stages(exchange);
    struct summary summary = {
        .trace = exchange->trace,
        .route = route ? route->pattern : NULL,
        .is_grpc = exchange->head.is_grpc,
        .status = status,
        .grpc_status = status == STATUS_CLIENT_LEFT ? GRPC_CANCELLED : exchange->reply.grpc_status,
        .error = exchange->reply.error,
        .model = inference->servable ? inference->servable->name : NULL,
        .version = inference->servable ? inference->servable->version : 0,
        .is_prediction = is_inference(exchange),
        .batch_rows = inference->state.task.batch_rows,
        .first_ns = inference->first_ns,
        .last_ns = inference->state.lap_ns};
    memcpy(summary.stage_ns, inference->stage_ns, sizeof summary.stage_ns);
    return summary;
}

static void record(struct exchange *exchange)
{
    struct tracer *tracer = exchange->front->service->tracer;
    const struct route *route = exchange->target.route;
    inference_record(&exchange->inference, end_stages(exchange), route ? route->pattern : NULL,
                     exchange->head.is_grpc);
    if (tracer && exchange->trace.is_sampled && !exchange->front->is_local) {
        struct summary summary = exchange_summarize(exchange);
        tracer_record(tracer, &summary);
    }
}

void exchange_free(struct exchange *exchange)
{
    if (!exchange)
        return;
    if (is_inference(exchange) && !is_preflight(exchange))
        record(exchange);
    free_work(exchange);
    inference_close(&exchange->inference);
    text_free(&exchange->out);
    text_free(&exchange->reply.headers);
    free(exchange);
}
