/*
 * The two protocols, from a parsed request to its reply. Nothing here knows of sockets.
 *
 * A request is a call, which one thread at a time takes through these steps:
 *
 *     call_create    when its headers have come
 *     call_admit     or call_refuse
 *     call_append    for each piece of its body
 *     call_start     when that is whole; the reply is ready when `done` is called
 *     call_free      always
 *
 * A call that fails at any step has its reply from then on, and the later steps do nothing.
 */
#ifndef INFERD_PROTOCOL_EXCHANGE_H
#define INFERD_PROTOCOL_EXCHANGE_H

#include "server/inference/service.h"

/* What all calls share. Set the first two, and zero the rest. */
struct api {
    struct service *service;
    bool is_quiet; /* the caller reports failures itself, so none is logged */

    _Atomic int64_t inflight_bytes;
    _Atomic int64_t log_second, log_count; /* a flood of refusals must not flood the log */
};

/*
 * Strings are borrowed until the call has its reply, and `method` until call_free. All but the
 * first two may be NULL.
 */
struct api_request {
    const char *method;
    const char *path;   /* still percent-encoded, and without the query */
    const char *format; /* the query's parameter of that name */

    const char *content_type, *content_encoding, *accept_encoding;
    const char *json_length; /* Inference-Header-Content-Length */
    int64_t announced_bytes; /* Content-Length, or 0 */
};

#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

enum {
    MAX_REPLY_HEADERS = 6,
    STATUS_CLIENT_LEFT = 499, /* never sent: it is for logs and metrics */
};

struct api_reply {
    int status;        /* 0 until there is a reply */
    const char *error; /* the message, if the status is not 200 */
    const char *body;
    size_t body_bytes;
    int header_count;
    struct {
        const char *name, *value;
    } headers[MAX_REPLY_HEADERS];
};

struct call_hooks {
    /* Called once, on any thread, perhaps before call_start returns. It may free the call. */
    void (*done)(void *context);

    /* If set, asked on a worker before it starts on a call that has had to wait. */
    bool (*has_left)(void *context);
    void *context;
};

struct call;

/* NULL if there is no memory. */
struct call *call_create(struct api *api, const struct api_request *request);

/* A health check, a CORS preflight or the status page: it needs no key, and is never refused. */
bool call_is_public(const struct call *call);

/* Finds the model, and checks the limits that the headers already show. */
void call_admit(struct call *call);

/* Answers with the status that goes with `reason`, and logs and counts it. */
void call_refuse(struct call *call, enum refusal reason, const char *format, ...) PRINTF_LIKE(3);

void call_append(struct call *call, const void *bytes, size_t size_bytes);
void call_start(struct call *call, const struct call_hooks *hooks);

/* Valid until call_free. Do not read it between call_start and `done`. */
const struct api_reply *call_reply(const struct call *call);

/* The tensors that a successful inference gave to its model. Valid until call_free. */
const struct tensor *call_inputs(const struct call *call);

/* Records the call in the metrics. Not between call_start and `done`. Accepts NULL. */
void call_free(struct call *call);

/* All the steps but the last, for a thread that may wait. NULL if there is no memory. */
struct call *api_answer(struct api *api, const struct api_request *request, const void *body,
                        size_t body_bytes);

#endif
