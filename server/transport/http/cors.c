/* The headers that let a browser show a reply to a page from another origin. */
#include "server/transport/http/server.h"

void cors_add_headers(struct MHD_Response *response, const struct door *door, const char *origin,
                      bool is_preflight)
{
    bool is_open = strcmp(door->settings->cors_origin, "*") == 0;
    if (!is_open)
        MHD_add_response_header(response, "Vary", "Origin");
    if (!is_open && !(origin && door_allows_origin(door, origin)))
        return;
    MHD_add_response_header(response, "Access-Control-Allow-Origin", is_open ? "*" : origin);
    if (!is_preflight) {
        MHD_add_response_header(response, "Access-Control-Expose-Headers",
                                JSON_LENGTH_HEADER ", " VERSION_HEADER ", " TRUNCATED_HEADER
                                                   ", Retry-After, Server-Timing, X-Request-Id");
        return;
    }
    MHD_add_response_header(response, "Access-Control-Allow-Methods", "POST, GET");
    MHD_add_response_header(response, "Access-Control-Allow-Headers",
                            "Authorization, Content-Encoding, Content-Type, " JSON_LENGTH_HEADER
                            ", " ROUTING_KEY_HEADER ", " TRACE_HEADER ", tracestate, X-Request-Id");
    MHD_add_response_header(response, "Access-Control-Max-Age", "600");
}
