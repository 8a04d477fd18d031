/* A call from the inside, for the handlers of the routes. */
#ifndef INFERD_PROTOCOL_PROTOCOL_H
#define INFERD_PROTOCOL_PROTOCOL_H

#include "server/inference/profile.h"
#include "server/processing/image/image.h"
#include "server/protocol/codec/compression.h"
#include "server/protocol/codec/tensor_reader.h"
#include "server/protocol/exchange.h"
#include "server/protocol/routes.h"

/* What a request has said of one of the model's inputs. */
struct input {
    const struct port *port;
    struct tensor *tensor; /* its dtype is DTYPE_NONE until it is given */
    struct tensor_reader reader;
    struct image_plan *images; /* once the reader's files are decoded, one for each */
    bool is_one_image;         /* it has no batch axis */
};

/* One output that a request asks for. */
struct wanted_output {
    int index;
    bool is_binary;
    int64_t class_count; /* 0 for the tensor itself */
};

struct call {
    struct api *api;
    const struct settings *settings;
    struct api_request request;
    struct target target;
    struct call_hooks hooks;
    struct arena arena;
    struct error error; /* why a handler returned false */
    int error_status;   /* for that error, if not the one that its code gives */

    struct text body; /* from `body_offset` on, which leaves the first binary tensor aligned */
    size_t body_offset;
    enum coding body_coding;
    int64_t json_bytes; /* of a body that has binary tensors after them; else -1 */
    int64_t held_bytes; /* its share of the bytes in flight */

    struct servable *servable; /* set if the route needs one */
    struct repository_order order;

    struct task task;
    struct input *inputs;   /* in the order of the model's ports */
    struct tensor *tensors; /* theirs */
    bool is_columnar;       /* /v1: the tensors came as "inputs" */
    const char *id;         /* /v2: echoed if it is set */
    int wanted_count;
    struct wanted_output *wanted;
    struct profile *profile;

    struct text out; /* the reply's body */
    const char *content_type;
    struct api_reply reply;

    int64_t created_ns, lap_ns;
    struct request_record record;
    bool client_left;
};

/* Ends a started call, with what was written if `ok` and else with its error. */
void call_finish(struct call *call, bool ok);

/* Adds the time since the last lap to a stage, or to none if that is STAGE_COUNT. */
void call_lap(struct call *call, enum stage stage);

/* Counts memory against --max-inflight-bytes, and stops counting it. */
bool call_hold(struct call *call, size_t size_bytes);
void call_release(struct call *call, size_t size_bytes);

/* What could be held now, as a bound on work of unknown size; and the failure of such work. */
int64_t call_room(const struct call *call);
bool call_fail_no_room(struct call *call);

/* Where the call is counted. */
struct series *call_series(const struct call *call);

/* Inflates the body, if it needs that. */
bool call_unpack_body(struct call *call);

/* The unpacked body, the JSON that starts it, and a scanner over that. */
struct span call_body(const struct call *call);
struct span call_json(const struct call *call);
struct scanner call_scan(struct call *call);

/* Zeroed memory from the arena. Where there is none, the error is set. */
#define call_new(call, type, count) ((type *)call_alloc(call, count, sizeof(type)))
void *call_alloc(struct call *call, size_t count, size_t item_bytes);

/* ---- The reply ------------------------------------------------------------------------------- */

/* Both strings must outlast the reply. A NULL value, from a failed allocation, is left out. */
void reply_add_header(struct call *call, const char *name, const char *value);

/* Writes `json`, and takes its reference. NULL means that memory ran out. */
bool reply_json(struct call *call, json_t *json);

/* These take the reference of `item`. On failure the container becomes NULL, and stays so. */
void json_list_add(json_t **list, json_t *item);
void json_object_add(json_t **object, const char *key, json_t *item);

/* Each completes the reply. The second drops what was written, and answers with the error. */
void reply_succeed(struct call *call);
void reply_fail(struct call *call);

#define call_fail(call, ...) error_fail(&(call)->error, ERROR_INVALID, __VA_ARGS__)

/* An error with a status of its own. */
#define call_fail_as(call, status, ...) \
    ((call)->error_status = (status), call_fail(call, __VA_ARGS__))

#endif
