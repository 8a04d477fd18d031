/* The life of a call: admission, its body, and the choice of where it runs. */
#include "server/protocol/protocol.h"

#include "server/common/header.h"
#include "server/protocol/inference.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdalign.h>
#include <stdlib.h>

enum {
    /* A body without tensors is parsed on a network thread, and so has a limit of its own. */
    MAX_PLAIN_BODY_BYTES = 1 << 20,

    /* Room for a body is taken in steps, so that a length that is only claimed costs little. */
    FIRST_BODY_BYTES = 1 << 20,
    BODY_GROWTH = 8,
};

static bool takes_tensors(const struct call *call)
{
    const struct route *route = call->target.route;
    return route && (route->kind == ROUTE_INPUTS || route->kind == ROUTE_INFERENCE);
}

static bool is_preflight(const struct call *call)
{
    return call->target.route && strcmp(call->request.method, "OPTIONS") == 0;
}

struct call *call_create(struct api *api, const struct api_request *request)
{
    struct call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    int64_t now_ns = clock_now_ns();
    *call = (struct call){
        .api = api,
        .settings = api->service->settings,
        .request = *request,
        .target = route_find(request->path),
        .json_bytes = -1,
        .content_type = "application/json",
        .created_ns = now_ns,
        .lap_ns = now_ns,
    };
    return call;
}

bool call_is_public(const struct call *call)
{
    return is_preflight(call) || (call->target.route && call->target.route->kind == ROUTE_PUBLIC);
}

void *call_alloc(struct call *call, size_t count, size_t item_bytes)
{
    void *items = arena_alloc_zeroed(&call->arena, count, item_bytes);
    if (!items)
        error_no_memory(&call->error);
    return items;
}

void call_lap(struct call *call, enum stage stage)
{
    int64_t now_ns = clock_now_ns();
    if (stage < STAGE_COUNT)
        call->record.stage_ns[stage] += now_ns - call->lap_ns;
    call->lap_ns = now_ns;
}

/* ---- Limits ---------------------------------------------------------------------------------- */

static int64_t max_body_bytes(const struct call *call)
{
    return min_i64(call->settings->max_body_bytes,
                   takes_tensors(call) ? INT64_MAX : MAX_PLAIN_BODY_BYTES);
}

static bool check_body_size(struct call *call, int64_t size_bytes)
{
    int64_t limit = max_body_bytes(call);
    return size_bytes <= limit ||
           error_fail(&call->error, ERROR_LIMIT, "the body is larger than %" PRId64 " bytes (%s)",
                      limit,
                      limit == call->settings->max_body_bytes ? "--max-body-bytes"
                                                              : "this route takes no tensors");
}

static bool fail_in_flight(struct call *call, bool is_too_large_alone)
{
    int64_t limit = call->settings->max_inflight_bytes;
    if (is_too_large_alone)
        return error_fail(&call->error, ERROR_LIMIT,
                          "the request needs more than %" PRId64 " bytes (--max-inflight-bytes)",
                          limit);
    call_refuse(call, REFUSAL_BYTES_IN_FLIGHT,
                "requests would hold more than %" PRId64 " bytes (--max-inflight-bytes); try again",
                limit);
    return false;
}

/* Whether `size_bytes` more may be held, beside `inflight_bytes` that are. */
static bool check_room(struct call *call, int64_t inflight_bytes, int64_t size_bytes)
{
    int64_t limit = call->settings->max_inflight_bytes;
    return size_bytes == 0 || size_bytes <= limit - inflight_bytes ||
           fail_in_flight(call, size_bytes > limit - call->held_bytes);
}

int64_t call_room(const struct call *call)
{
    return max_i64(call->settings->max_inflight_bytes - call->api->inflight_bytes, 0);
}

/* The whole need is not known. If others hold little, a second try would hardly go better. */
bool call_fail_no_room(struct call *call)
{
    int64_t others_bytes = call->api->inflight_bytes - call->held_bytes;
    return fail_in_flight(call, others_bytes < call->settings->max_inflight_bytes / 8);
}

void call_release(struct call *call, size_t size_bytes)
{
    atomic_fetch_sub(&call->api->inflight_bytes, size_bytes);
    call->held_bytes -= size_bytes;
}

bool call_hold(struct call *call, size_t size_bytes)
{
    int64_t before = atomic_load(&call->api->inflight_bytes);
    do {
        if (!check_room(call, before, size_bytes))
            return false;
    } while (
        !atomic_compare_exchange_weak(&call->api->inflight_bytes, &before, before + size_bytes));
    call->held_bytes += size_bytes;
    return true;
}

/* ---- Admission ------------------------------------------------------------------------------- */

static bool check_route(struct call *call)
{
    const struct route *route = call->target.route;
    const char *method = call->request.method;
    if (!route)
        return error_fail(&call->error, ERROR_NOT_FOUND,
                          "there is no route %.200s; /openapi.json lists those that exist",
                          call->request.path);
    bool is_get = strcmp(route->method, "GET") == 0;
    if (strcmp(method, route->method) == 0 || (is_get && strcmp(method, "HEAD") == 0))
        return true;
    reply_add_header(call, "Allow", is_get ? "GET, HEAD, OPTIONS" : "POST, OPTIONS");
    if (is_preflight(call))
        return true;
    bool lacks_verb = route->write == v1_write_status,
         lacks_infer = route->write == v2_write_metadata;
    return call_fail_as(call, 405, "this route takes %s, not %.20s%s", route->method, method,
                        lacks_verb    ? "; to run the model, add :predict to the path"
                        : lacks_infer ? "; to run the model, add /infer to the path"
                                      : "");
}

static bool find_model(struct call *call)
{
    if (call->target.route->kind != ROUTE_MODEL && !takes_tensors(call))
        return true;
    const char *name, *label;
    if (route_decode(call, call->target.name, &name) &&
        route_decode(call, call->target.label, &label))
        call->servable = repository_acquire(call->api->service->repository, name,
                                            call->target.version, label, &call->error);
    return call->servable != NULL;
}

static bool check_headers(struct call *call)
{
    const struct api_request *request = &call->request;
    if (request->content_encoding && *request->content_encoding)
        call->body_coding = coding_from_name(span_trim(span_of(request->content_encoding)));
    if (call->body_coding == CODING_UNKNOWN)
        return call_fail_as(call, 415, "the Content-Encoding must be gzip or deflate, not '%.40s'",
                            request->content_encoding);
    if (request->json_length && call->target.route->read == v2_read) {
        call->json_bytes = header_count(span_trim(span_of(request->json_length)));
        if (call->json_bytes < 0)
            return call_fail(call, JSON_LENGTH_HEADER " must be a count of bytes, not '%.40s'",
                             request->json_length);
    }
    return check_body_size(call, request->announced_bytes) &&
           check_room(call, atomic_load(&call->api->inflight_bytes), request->announced_bytes) &&
           (!takes_tensors(call) ||
            queue_has_room(call->servable->queue, request->announced_bytes, &call->error));
}

void call_admit(struct call *call)
{
    bool routed = check_route(call);
    if (routed && is_preflight(call))
        reply_succeed(call);
    else if (!routed || !find_model(call) || !check_headers(call))
        reply_fail(call);
}

/* ---- The body -------------------------------------------------------------------------------- */

/* Starts a body with the padding that aligns what follows its JSON, so that it needs no copy. */
static void start_body(struct call *call, struct text *body, size_t size_bytes)
{
    static const char padding[alignof(max_align_t)];
    call->body_offset = -(size_t)max_i64(call->json_bytes, 0) % sizeof padding;
    text_reserve(body, call->body_offset + size_bytes);
    text_append(body, padding, call->body_offset);
}

static bool append(struct call *call, const void *bytes, size_t size_bytes)
{
    struct text *body = &call->body;
    int64_t received = call_body(call).size;
    if (!check_body_size(call, received + size_bytes) || !call_hold(call, size_bytes))
        return false;
    int64_t expected = clamp_i64(call->request.announced_bytes - received, 0,
                                 max_i64(received * BODY_GROWTH, FIRST_BODY_BYTES));
    if (!body->data)
        start_body(call, body, expected);
    else if (body->capacity - body->length <= size_bytes)
        text_reserve(body, expected);
    text_append(body, bytes, size_bytes);
    return !body->failed || error_no_memory(&call->error);
}

void call_append(struct call *call, const void *bytes, size_t size_bytes)
{
    if (call->reply.status || append(call, bytes, size_bytes))
        return;
    reply_fail(call);
    text_free(&call->body);
    call_release(call, call->held_bytes);
}

struct span call_body(const struct call *call)
{
    if (!call->body.data)
        return span_of("");
    return span_after((struct span){call->body.data, call->body.length}, call->body_offset);
}

bool call_unpack_body(struct call *call)
{
    struct span packed = call_body(call);
    if (call->body_coding == CODING_IDENTITY || !packed.size)
        return true;
    struct text body = {0};
    start_body(call, &body, 0);
    int64_t limit = min_i64(max_body_bytes(call), call_room(call));
    bool ok = compression_inflate(packed, limit, &body, &call->error);
    if (!ok && call->error.code == ERROR_LIMIT && limit < max_body_bytes(call))
        call_fail_no_room(call);
    text_free(&call->body);
    call->body = body;
    return ok && call_hold(call, max_i64((int64_t)body.length - (int64_t)packed.size, 0));
}

struct span call_json(const struct call *call)
{
    struct span json = call_body(call);
    if (call->json_bytes >= 0)
        json.size = min_i64(json.size, call->json_bytes);
    return json;
}

struct scanner call_scan(struct call *call)
{
    return scan_start(call_json(call), (int)call->settings->max_json_depth, &call->arena,
                      &call->error);
}

/* ---- Running --------------------------------------------------------------------------------- */

void call_finish(struct call *call, bool ok)
{
    task_end(&call->task);
    if (ok)
        reply_succeed(call);
    else
        reply_fail(call);
    call->hooks.done(call->hooks.context);
}

static void finish_order(struct repository_order *order)
{
    struct call *call = order->context;
    call_finish(call, call->target.route->write(call));
}

void call_start(struct call *call, const struct call_hooks *hooks)
{
    call->hooks = *hooks;
    call_lap(call, STAGE_READ);
    const struct route *route = call->target.route;
    if (call->reply.status) {
        hooks->done(hooks->context);
    } else if (takes_tensors(call)) {
        inference_start(call);
    } else if (!call_unpack_body(call) || (route->read && !route->read(call))) {
        call_finish(call, false);
    } else if (route->kind == ROUTE_ORDER) {
        call->order.done = finish_order;
        call->order.context = call;
        repository_submit(call->api->service->repository, &call->order);
    } else {
        call_finish(call, route->write(call));
    }
}

const struct api_reply *call_reply(const struct call *call)
{
    return &call->reply;
}

const struct tensor *call_inputs(const struct call *call)
{
    return call->task.inputs;
}

static void record(struct call *call)
{
    call_lap(call, call->hooks.done ? STAGE_WRITE : STAGE_READ);
    call->record.duration_ns = call->lap_ns - call->created_ns;
    call->record.status =
        call->client_left || !call->reply.status ? STATUS_CLIENT_LEFT : call->reply.status;
    series_record_request(call_series(call), &call->record);
}

struct series *call_series(const struct call *call)
{
    return call->servable ? call->servable->series : metrics_unmatched(call->api->service->metrics);
}

void call_free(struct call *call)
{
    if (!call)
        return;
    if (takes_tensors(call) && !is_preflight(call))
        record(call);
    for (int i = 0; call->inputs && i < call->servable->info->input_count; i++)
        tensor_reader_free(&call->inputs[i].reader);
    call_release(call, call->held_bytes);
    servable_release(call->servable);
    text_free(&call->body);
    profile_free(call->profile);
    text_free(&call->out);
    arena_free(&call->arena);
    free(call);
}

static void wake(void *semaphore)
{
    sem_post(semaphore);
}

struct call *api_answer(struct api *api, const struct api_request *request, const void *body,
                        size_t body_bytes)
{
    struct call *call = call_create(api, request);
    if (!call)
        return NULL;
    sem_t done;
    sem_init(&done, 0, 0);
    call_admit(call);
    call_append(call, body, body_bytes);
    call_start(call, &(struct call_hooks){wake, .context = &done});
    while (sem_wait(&done) != 0)
        continue;
    sem_destroy(&done);
    return call;
}
