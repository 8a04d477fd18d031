/* The table of routes, and their handlers. */
#ifndef INFERD_PROTOCOL_ROUTES_H
#define INFERD_PROTOCOL_ROUTES_H

#include "engine/engine.h"

#include <stdint.h>

struct call;

/* Returns false with the call's error set. */
typedef bool call_handler(struct call *call);

enum route_kind {
    ROUTE_PUBLIC,    /* `write` answers at once, and needs no key */
    ROUTE_SERVER,    /* `write` answers at once */
    ROUTE_MODEL,     /* the same, given the call's servable */
    ROUTE_INPUTS,    /* `read` gathers the model's inputs, and `write` answers on a worker */
    ROUTE_INFERENCE, /* the same, and the model runs in between */
    ROUTE_ORDER,     /* `read` fills in an order, and `write` answers once it is carried out */
};

struct route {
    const char *method;

    /* {name} is a model's name. {model} is one with, perhaps, a version or a label after it. */
    const char *pattern;
    enum route_kind kind;
    call_handler *write, *read;
};

/* What a path names. The name and the label are still percent-encoded. */
struct target {
    const struct route *route; /* NULL if the path is unknown; it may be for another method */
    struct span name, label;   /* their data is NULL if there is none */
    int64_t version;           /* or VERSION_LATEST */
};

struct target route_find(const char *path);

/* Decodes into the arena. NULL for a part that is absent. False if it cannot be a name. */
bool route_decode(struct call *call, struct span part, const char **name);

call_handler write_live, write_ready, write_metrics, write_openapi;
call_handler write_page, write_page_file, write_status;

call_handler v1_write_list, v1_write_status, v1_write_metadata;
call_handler v1_read, v1_write_predictions, v1_write_classes, v1_write_regression;
call_handler v1_write_inputs;
call_handler v1_read_profile, v1_write_profile;

call_handler v2_write_server, v2_write_model_ready, v2_write_metadata, v2_write_config;
call_handler v2_write_statistics, v2_write_index;
call_handler v2_read_load, v2_read_unload, v2_write_order;
call_handler v2_read, v2_write_outputs;

/* Sets the priority and the deadline ahead of the parse, if the start of the JSON has them. */
void v2_peek_at_schedule(struct call *call);

#endif
