/*
 * A request and its reply, as a transport sees them. Nothing here knows of sockets. One thread at a
 * time takes an exchange through these:
 *
 *     exchange_open      when its headers have come
 *     exchange_admit     or exchange_refuse
 *     exchange_append    for each piece of its body
 *     exchange_start     when that is whole; the reply is ready when `done` is called
 *     exchange_free      always
 *
 * One that fails at any step has its reply from then on, and the later steps do nothing.
 */
#ifndef INFERD_PROTOCOL_EXCHANGE_H
#define INFERD_PROTOCOL_EXCHANGE_H

#include "server/common/outcome.h"
#include "server/inference/service.h"

/* What the exchanges of one transport share. Zero the last two. */
struct front {
    struct service *service;

    /* The caller reports failures itself, so none is logged. It may ask for the values. */
    bool is_local;
    bool is_measured;   /* even a request that brings its version counts in the metrics */
    bool only_monitors; /* it has no routes but those of health and metrics */

    _Atomic int64_t log_second, log_count; /* a flood of refusals must not flood the log */
};

/* Logs and counts a slow client that was cut off with no exchange open. */
void front_cut_off(struct front *front, const char *reason);

/* Is given one parameter of the query, still percent-encoded. */
typedef void parameter_visitor(void *context, const char *key, const char *value);

/* `method` is borrowed until exchange_free, and all else until the exchange has its reply. */
struct request_head {
    const char *method;
    const char *path;        /* still percent-encoded, and without the query */
    int64_t announced_bytes; /* of the body, or 0 */

    /* Either may be NULL. Any thread may call them. */
    const char *(*header)(void *peer, const char *name); /* its value, or NULL */
    void (*each_parameter)(void *peer, parameter_visitor *visit, void *context);
    void *peer;

    bool is_grpc;        /* the path is a method's, and each body is one message with no prefix */
    int64_t deadline_ns; /* the client's own, or 0 */

    /* If set, it answers whatever model the path names, and need not be served yet. */
    struct servable *servable;
};

/* The headers that the protocols read or write beyond the usual, for a browser to be told of. */
#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"
#define TIMING_HEADER "Server-Timing"
#define VERSION_HEADER "Inferd-Version"
#define ROUTING_KEY_HEADER "Inferd-Routing-Key"
#define TRACE_HEADER "traceparent"
#define TRUNCATED_HEADER "Inferd-Truncated"

/* How the messages of a gRPC call become exchanges. */
enum call_form {
    CALL_UNARY,
    CALL_STREAM, /* one each. An error that has a body is a message too, and the call goes on */
    CALL_WATCH,  /* the only one is asked again and again, and each new reply is sent */
};

struct method_info {
    bool is_known, is_public;
    enum call_form form;
};

struct method_info exchange_find_method(const char *path);

/* A public method's message may be this long, since whoever has no key must hold no memory. */
enum { MAX_PUBLIC_MESSAGE_BYTES = 1024 };

enum { MAX_REPLY_TAILS = 16 };

struct reply {
    int status;        /* 0 until there is a reply */
    const char *error; /* the message, if the status is not 200 */
    enum grpc_status grpc_status;
    struct span body;

    /* The rest of the body: large tensors, which are sent from where they lie. Never if local. */
    const struct span *tails;
    int tail_count;

    struct text headers; /* a name and a value for each, with a NUL byte after both */
};

static inline int64_t reply_body_bytes(const struct reply *reply)
{
    size_t size_bytes = reply->body.size;
    for (int i = 0; i < reply->tail_count; i++)
        size_bytes += reply->tails[i].size;
    return (int64_t)size_bytes;
}

struct reply_header {
    const char *name, *value;
};

/* Moves a zeroed `header` to the first, or on to the next. False at the end. */
bool reply_next_header(const struct reply *reply, struct reply_header *header);

struct exchange_hooks {
    /* Called once, on any thread, perhaps before exchange_start returns. It may free it. */
    void (*done)(void *context);

    /* If set, asked now and then, on any thread, while the request waits or runs. */
    bool (*has_left)(void *context);
    void *context;
};

struct exchange;

/* NULL if there is no memory. */
struct exchange *exchange_open(struct front *front, const struct request_head *head);

/* A health check, a CORS preflight or the status page: it needs no key, and is never refused. */
bool exchange_is_public(const struct exchange *exchange);

/* Finds the model, and checks the limits that the headers already show. */
void exchange_admit(struct exchange *exchange);

/* Answers with the status that goes with `reason`, and logs and counts it. */
COLD void exchange_refuse(struct exchange *exchange, enum refusal reason, const char *format, ...)
    PRINTF_LIKE(3);

/* Logs and counts a slow client that was cut off, whether or not there is a reply by now. */
void exchange_cut_off(struct exchange *exchange, const char *reason);

/* What others must give back for it to take so much more of its body; 0 if that would not help. */
int64_t exchange_missing_bytes(const struct exchange *exchange, int64_t size_bytes);

void exchange_append(struct exchange *exchange, const void *bytes, size_t size_bytes);
void exchange_start(struct exchange *exchange, const struct exchange_hooks *hooks);

/* Both are valid until exchange_free. Call neither between exchange_start and `done`. */
const struct reply *exchange_reply(const struct exchange *exchange);
int64_t exchange_held_bytes(const struct exchange *exchange); /* against the budget */

/* For a local front: the values of a successful inference, by their place in its pipeline. */
const struct pipeline *exchange_pipeline(const struct exchange *exchange);
const struct tensor *exchange_values(const struct exchange *exchange);

/* As if it ended now. What it points to lasts until exchange_free. Call it only after `done`. */
struct summary exchange_summarize(struct exchange *exchange);

/* Records it in the metrics and the traces. Not between exchange_start and `done`. Accepts NULL. */
void exchange_free(struct exchange *exchange);

#endif
