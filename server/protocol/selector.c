/* Finds the model of an exchange: in its path, or for a route with a need, in its query or body. */
#include "server/protocol/fields.h"

#include "server/common/header.h"

/* Takes "/KIND/PART" off the end of a name, and returns PART; or else NULL. */
static const char *take_suffix(char *name, const char *kind)
{
    char *part = strrchr(name, '/');
    size_t length = strlen(kind);
    if (!part || (size_t)(part - name) < length || strncmp(part - length, kind, length) != 0)
        return NULL;
    part[-(ptrdiff_t)length] = '\0';
    return part + 1;
}

/* As in a path, but not escaped, and perhaps after the name of its owner on a hub. */
static bool read_selector(struct exchange *exchange, struct span text, struct selector *selector)
{
    char *name = arena_copy(&exchange->arena, text.data, text.size);
    if (!name)
        return error_no_memory(&exchange->error);
    bool is_whole = strlen(name) == text.size;
    const char *version = take_suffix(name, "/versions");
    selector->label = version ? NULL : take_suffix(name, "/labels");
    const char *slash = strrchr(name, '/');
    selector->name = slash ? slash + 1 : name;
    return (is_whole && (!version || (selector->version = header_count(span_of(version))) >= 0)) ||
           error_fail(&exchange->error, ERROR_NOT_FOUND, "'%.*s' cannot be a model",
                      SPAN_QUOTE(text));
}

static bool find_in_body(struct exchange *exchange, struct span *name)
{
    struct scanner scanner = exchange_scan(exchange, body_bytes(&exchange->body));
    struct span key;
    /* The route's own reading has more to say of any other body. */
    if (scan_peek(&scanner) != '{')
        return scan_ok(&scanner);
    for (scan_object(&scanner, "the body"); scan_member(&scanner, &key); scan_skip(&scanner))
        if (span_is(key, "model"))
            return scan_null(&scanner) || scan_string(&scanner, "'model'", name);
    return scan_ok(&scanner);
}

static bool find_for_need(struct exchange *exchange, const struct need *need)
{
    struct span in_body = {NULL}, in_query = {NULL};
    if (!exchange_unpack(exchange) || !find_in_body(exchange, &in_body) ||
        !fields_read_query(exchange, (struct field[]){{"model", FIELD_STRING, &in_query}, {0}}))
        return false;
    if (in_body.size && in_query.size && !span_equal(in_body, in_query))
        return exchange_fail(exchange, "the body names model '%.*s', but the query names '%.*s'",
                             SPAN_QUOTE(in_body), SPAN_QUOTE(in_query));
    struct span name = in_body.size ? in_body : in_query;
    struct selector selector = {.version = VERSION_LATEST};
    return (!name.size || read_selector(exchange, name, &selector)) &&
           inference_open_for(&exchange->inference, need, &selector);
}

static const char *find_routing_key(const void *exchange)
{
    return exchange_header(exchange, ROUTING_KEY_HEADER);
}

bool exchange_find_model(struct exchange *exchange)
{
    struct inference *inference = &exchange->inference;
    if (exchange->head.servable) {
        inference_open_version(inference, exchange->head.servable, !exchange->front->is_measured);
        return true;
    }
    inference->routing = (struct routing){exchange->target.route->kind == ROUTE_INFERENCE,
                                          find_routing_key, exchange};
    if (exchange->target.route->need)
        return find_for_need(exchange, exchange->target.route->need);
    handler *select = exchange->target.route->select;
    if (select && !(exchange_unpack(exchange) && select(exchange)))
        return false;
    if (!exchange->target.name.size)
        return exchange_fail(exchange, "the request names no model");
    struct selector selector = {.version = exchange->target.version};
    return route_decode(exchange, exchange->target.name, &selector.name) &&
           route_decode(exchange, exchange->target.label, &selector.label) &&
           inference_open(inference, &selector);
}
