/* Triton's repository extension: the index, and orders to load and unload. */
#include "server/protocol/protocol.h"

#include <inttypes.h>

static const char *const STATES[] = {
    [VERSION_LOADING] = "LOADING",
    [VERSION_READY] = "READY",
    [VERSION_FAILED] = "UNAVAILABLE",
    [VERSION_UNLOADED] = "UNAVAILABLE",
};

/* The body is empty, or an object. `read` is given the value of `key`, if there is one. */
static bool read_member(struct call *call, const char *key,
                        void (*read)(struct scanner *scanner, void *result), void *result)
{
    if (!span_trim(call_body(call)).size)
        return true;
    struct scanner scanner = call_scan(call);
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

bool v2_write_index(struct call *call)
{
    bool only_ready = false;
    struct repository_index index;
    if (!read_member(call, "ready", read_ready, &only_ready) ||
        !repository_list(call->api->service->repository, NULL, &call->arena, &index, &call->error))
        return false;
    json_t *list = json_array();
    for (const struct version_status *status = index.versions;
         status < index.versions + index.count; status++) {
        const char *reason = status->state == VERSION_UNLOADED ? "unloaded" : status->error_message;
        if (!only_ready || status->state == VERSION_READY)
            json_list_add(&list, json_pack("{ss so ss ss}", "name", status->name, "version",
                                           json_sprintf("%" PRId64, status->version), "state",
                                           STATES[status->state], "reason", reason));
    }
    return reply_json(call, list);
}

static void refuse_overrides(struct scanner *scanner, void *call)
{
    struct span key;
    for (scan_object(scanner, "'parameters'"); scan_member(scanner, &key); scan_skip(scanner))
        if (span_is(key, "config") || span_starts(key, "file:"))
            call_fail((struct call *)call,
                      "a request cannot supply '%.*s'; put the files in the repository",
                      SPAN_QUOTE(key));
}

bool v2_read_load(struct call *call)
{
    if (!call->settings->allow_model_control)
        return call_fail_as(call, 403,
                            "loading and unloading are off; start with --allow-model-control");
    return read_member(call, "parameters", refuse_overrides, call) &&
           route_decode(call, call->target.name, &call->order.name);
}

bool v2_read_unload(struct call *call)
{
    call->order.unload = true;
    return v2_read_load(call);
}

bool v2_write_order(struct call *call)
{
    call->error = call->order.error;
    if (call->error.code == ERROR_NONE)
        return reply_json(call, json_object());
    /* Whatever stopped a model from loading, the server is well. */
    if (call->error.code != ERROR_NOT_FOUND && call->error.code != ERROR_BUSY)
        call->error_status = 400;
    return false;
}
