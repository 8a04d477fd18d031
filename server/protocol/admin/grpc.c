/* gRPC's own methods, and those of them that tell of health. */
#include "server/protocol/admin/admin.h"

#include "server/protocol/message.h"

enum { HEALTH_SERVICE = 1, HEALTH_STATUS = 1 }; /* the numbers of fields */
enum { SERVING = 1, NOT_SERVING, SERVICE_UNKNOWN };

static bool write_health(struct exchange *exchange)
{
    struct span name = wire_string(message_of(exchange), HEALTH_SERVICE);
    bool is_known = !name.size || reflection_has_service(exchange, name);
    if (!is_known && exchange->target.route->form != CALL_WATCH)
        return error_fail(&exchange->error, ERROR_NOT_FOUND,
                          "there is no service '%.*s'; the empty name is the server's",
                          SPAN_QUOTE(name));
    bool is_ready = service_check_ready(exchange->front->service, &(struct error){0});
    wire_put_integer(&(struct wire_writer){&exchange->out}, HEALTH_STATUS,
                     !is_known  ? SERVICE_UNKNOWN
                     : is_ready ? SERVING
                                : NOT_SERVING);
    return true;
}

static const struct route ROUTES[] = {
    {"POST", "/grpc.health.v1.Health/Check", ROUTE_PUBLIC, write_health},
    {"POST", "/grpc.health.v1.Health/Watch", ROUTE_PUBLIC, write_health, .form = CALL_WATCH},
    {"POST", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", ROUTE_SERVER,
     write_reflection, .form = CALL_STREAM},
    {"POST", "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", ROUTE_SERVER,
     write_reflection, .form = CALL_STREAM},
    {0},
};

const struct protocol ADMIN_GRPC_PROTOCOL = {ROUTES};
