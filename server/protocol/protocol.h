/* A protocol is a table of routes, whose handlers turn bytes into values and back. */
#ifndef INFERD_PROTOCOL_PROTOCOL_H
#define INFERD_PROTOCOL_PROTOCOL_H

#include "server/common/json/build.h"
#include "server/inference/choice.h"
#include "server/protocol/codec/body.h"
#include "server/protocol/exchange.h"

/* Returns false with the exchange's error set. */
typedef bool handler(struct exchange *exchange);

enum route_kind {
    ROUTE_PUBLIC,    /* `write` answers at once, and needs no key */
    ROUTE_SERVER,    /* `write` answers at once */
    ROUTE_MODEL,     /* the same, with the inference opened on the request's model */
    ROUTE_INFERENCE, /* `read` gives and wants values, and `write` answers on a worker */
    ROUTE_LATER,     /* `write` starts work that ends in exchange_finish, unless it fails at once */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that a row reads best */
struct route {
    const char *method;

    /* {name} is a model's name. {model} is one with, perhaps, a version or a label after it. */
    const char *pattern;
    enum route_kind kind;
    handler *write, *read;

    /* The rest is optional. */
    handler *check_head;                     /* before the body is stored */
    void (*peek)(struct exchange *exchange); /* as in struct inference_hooks */
    const char *wrong_method_advice;

    /* For a pattern with no model: that is "model" in the body, or the one that fits this. */
    const struct need *need;

    /* For a gRPC method: sets the target's model from the message. */
    handler *select;
    enum call_form form;
};

struct protocol {
    const struct route *routes; /* ends with a zeroed one; the first that matches counts */

    /* The size of exchange->state, which starts zeroed. `release` frees what that points to. */
    size_t state_bytes;
    void (*release)(struct exchange *exchange);

    /* If set, appends the body of an error. It may first add its own advice to the message. */
    void (*write_error)(struct exchange *exchange);
};

extern const struct protocol TFSERVING_PROTOCOL, OIP_PROTOCOL, ADMIN_PROTOCOL;
extern const struct protocol HUGGINGFACE_PROTOCOL, OPENAI_PROTOCOL, COHERE_PROTOCOL, TEI_PROTOCOL;
extern const struct protocol TFSERVING_GRPC_PROTOCOL, OIP_GRPC_PROTOCOL, ADMIN_GRPC_PROTOCOL;

/* What a path names. The name and the label are still percent-encoded, unless a message did. */
struct target {
    const struct protocol *protocol;
    const struct route *route; /* NULL if the path is unknown; it may be for another method */
    struct span name, label;   /* their data is NULL if there is none */
    int64_t version;           /* or VERSION_LATEST */
};

/* A part of a multipart body that is no file. */
struct form_value {
    struct span key, value;
    const struct form_value *next;
};

struct exchange {
    struct front *front;
    struct request_head head;
    struct target target;
    struct exchange_hooks hooks;

    struct account account; /* of the arena, the body and `out` */
    struct arena arena;
    struct error error; /* why a handler returned false */

    struct body body;
    const struct form_value *form_values;
    struct inference inference;

    struct text out;          /* the reply's body */
    const char *content_type; /* of that; JSON unless a handler says otherwise */
    struct reply reply;

    bool is_garbled; /* its message is no protobuf, whatever a handler made of it */

    /* `write` may ask for another inference, on the same version. It then counts as one request. */
    int round;
    bool wants_another_round;

    struct trace trace;
    atomic_bool client_left;
    max_align_t state[]; /* the protocol's own */
};

/* ---- exchange.c ------------------------------------------------------------------------------ */

/* NULL if the request has none of that name. */
const char *exchange_header(const struct exchange *exchange, const char *name);

/* Inflates the body, unless there is no need. */
bool exchange_unpack(struct exchange *exchange);

/* A scanner over JSON in the body. */
struct scanner exchange_scan(struct exchange *exchange, struct span json);

/* Ends a started exchange, with what was written if `ok` and else with its error. */
void exchange_finish(struct exchange *exchange, bool ok);

/* Zeroed memory from the arena. Where there is none, the error is set. */
#define exchange_new(exchange, type, count) ((type *)exchange_alloc(exchange, count, sizeof(type)))
void *exchange_alloc(struct exchange *exchange, size_t count, size_t item_bytes);

/* Moves a text's bytes into the arena, and frees it. False if either lacked memory. */
bool exchange_keep(struct exchange *exchange, struct text *text, struct span *kept);

#define exchange_fail(exchange, ...) error_fail(&(exchange)->error, ERROR_INVALID, __VA_ARGS__)

/* ---- selector.c ------------------------------------------------------------------------------ */

/* Opens the inference on the request's model. One that no path names takes the whole body. */
bool exchange_find_model(struct exchange *exchange);

/* ---- routes.c -------------------------------------------------------------------------------- */

struct target route_find(const struct front *front, const char *path);
struct target route_find_method(const char *path); /* of gRPC */

/* Undoes percent-encoding, which gRPC has none of, into the arena, with a NUL byte after it. */
bool route_unescape(struct exchange *exchange, struct span part, struct span *plain);

/* The same for a name. NULL for a part that is absent. False if it cannot be a name. */
bool route_decode(struct exchange *exchange, struct span part, const char **name);

/* ---- reply.c --------------------------------------------------------------------------------- */

void reply_add_header(struct exchange *exchange, const char *name, const char *value);
void reply_add_count(struct exchange *exchange, const char *name, int64_t count);

/* Those of every inference: its times, its version, and how many texts were cut. */
void reply_add_answer_headers(struct exchange *exchange);

/* Writes `json`, and takes its reference. NULL fails: with no error set, memory ran out. */
bool reply_json(struct exchange *exchange, json_t *json);

/* Whether tensors of that size are best sent from where they lie, as tails. */
bool reply_suits_tails(const struct exchange *exchange, size_t size_bytes);

/* Completes the reply with what was written. */
void reply_succeed(struct exchange *exchange);

/* ---- failure.c ------------------------------------------------------------------------------- */

/* Drops what was written, and completes the reply with the error. */
COLD void reply_fail(struct exchange *exchange);

/* {"error": "..."} */
void reply_write_error(struct exchange *exchange);

#endif
