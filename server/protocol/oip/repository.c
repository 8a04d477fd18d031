/* Triton's repository extension: the index, and orders to load and unload. */
#include "server/protocol/oip/oip.h"

#include "server/protocol/orders.h"

#include <inttypes.h>

static const char *const STATES[] = {
    [VERSION_LOADING] = "LOADING",
    [VERSION_READY] = "READY",
    [VERSION_FAILED] = "UNAVAILABLE",
    [VERSION_UNLOADED] = "UNAVAILABLE",
};

/* The body is empty, or an object. `read` is given the value of `key`, if there is one. */
static bool read_member(struct exchange *exchange, const char *key,
                        void (*read)(struct scanner *scanner, void *result), void *result)
{
    if (!span_trim(body_bytes(&exchange->body)).size)
        return true;
    struct scanner scanner = exchange_scan(exchange, body_head(&exchange->body));
    struct span found;
    for (scan_object(&scanner, "the body"); scan_member(&scanner, &found);) {
        if (!span_is(found, key))
            scan_skip(&scanner);
        else if (!scan_null(&scanner))
            read(&scanner, result);
    }
    return scan_finish(&scanner);
}

static void read_ready(struct scanner *scanner, void *only_ready)
{
    scan_bool(scanner, "'ready'", only_ready);
}

json_t *v2_describe_index(struct exchange *exchange, bool only_ready)
{
    struct repository_index index;
    struct string_list others;
    struct repository *repository = exchange->front->service->repository;
    if (!repository_list(repository, NULL, &exchange->arena, &index, &exchange->error) ||
        !repository_list_others(repository, &exchange->arena, &others, &exchange->error))
        return NULL;
    json_t *list = json_array();
    for (const struct version_status *status = index.versions;
         status < index.versions + index.count; status++) {
        const char *reason = status->state == VERSION_UNLOADED ? "unloaded" : status->error_message;
        if (!only_ready || status->state == VERSION_READY)
            json_list_add(&list, json_pack("{ss so ss ss}", "name", status->name, "version",
                                           json_sprintf("%" PRId64, status->version), "state",
                                           STATES[status->state], "reason", reason));
    }
    for (int i = 0; i < others.count && !only_ready; i++)
        json_list_add(&list, json_pack("{ss}", "name", others.items[i]));
    return list;
}

bool v2_write_index(struct exchange *exchange)
{
    bool only_ready = false;
    return read_member(exchange, "ready", read_ready, &only_ready) &&
           reply_json(exchange, v2_describe_index(exchange, only_ready));
}

/* ---- Orders ---------------------------------------------------------------------------------- */

bool v2_check_order_parameter(struct exchange *exchange, struct span key)
{
    return !(span_is(key, "config") || span_starts(key, "file:")) ||
           exchange_fail(exchange,
                         "a request cannot supply '%.*s'; put the files in the repository",
                         SPAN_QUOTE(key));
}

static void read_parameters(struct scanner *scanner, void *context)
{
    struct repository_order *order = context;
    struct span key;
    for (scan_object(scanner, "'parameters'"); scan_member(scanner, &key);) {
        if (span_is(key, "unload_dependents"))
            scan_bool(scanner, "'unload_dependents'", &order->takes_members);
        else if (v2_check_order_parameter(order->context, key))
            scan_skip(scanner);
    }
}

static bool write_nothing(struct exchange *exchange)
{
    return reply_json(exchange, json_object());
}

static bool place_order(struct exchange *exchange, bool unload)
{
    struct repository_order order = {.unload = unload, .context = exchange};
    return read_member(exchange, "parameters", read_parameters, &order) &&
           route_decode(exchange, exchange->target.name, &order.name) &&
           orders_place(exchange, &order, write_nothing);
}

bool v2_order_load(struct exchange *exchange)
{
    return place_order(exchange, false);
}

bool v2_order_unload(struct exchange *exchange)
{
    return place_order(exchange, true);
}
