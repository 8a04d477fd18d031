/* The methods of inference.proto. All but the inferences answer with what REST's routes do. */
#include "server/protocol/oip/oip.h"

#include "server/protocol/message.h"
#include "server/protocol/oip/inference.pb-c.h"
#include "server/protocol/orders.h"

/* The numbers of fields. */
enum { ANSWER = 1, REPOSITORY_NAME = 1, INDEX_READY = 2, ORDER_MODEL = 2, ORDER_PARAMETERS = 3 };
enum { PARAMETER_BOOL = 1 };

static bool write_truth(struct exchange *exchange, bool truth)
{
    wire_put_integer(&(struct wire_writer){&exchange->out}, ANSWER, truth);
    return true;
}

static bool write_live(struct exchange *exchange)
{
    return write_truth(exchange, true);
}

static bool write_ready(struct exchange *exchange)
{
    return write_truth(exchange, service_check_ready(exchange->front->service, &(struct error){0}));
}

static bool write_model_ready(struct exchange *exchange)
{
    return v2_grpc_select(exchange) && write_truth(exchange, exchange_find_model(exchange));
}

/* Whole, or as the value of `key`. */
static bool reply(struct exchange *exchange, const ProtobufCMessageDescriptor *type,
                  const char *key, json_t *description)
{
    return message_reply_json(exchange, type,
                              key ? json_pack("{so}", key, description) : description);
}

static bool write_server(struct exchange *exchange)
{
    return reply(exchange, &inference__server_metadata_response__descriptor, NULL,
                 v2_describe_server());
}

static bool write_metadata(struct exchange *exchange)
{
    return reply(exchange, &inference__model_metadata_response__descriptor, NULL,
                 v2_describe_model(exchange));
}

static bool write_config(struct exchange *exchange)
{
    return reply(exchange, &inference__model_config_response__descriptor, "config",
                 v2_describe_config(exchange));
}

/* With no name, of all models. */
static bool write_statistics(struct exchange *exchange)
{
    return v2_grpc_select(exchange) &&
           (!exchange->target.name.size || exchange_find_model(exchange)) &&
           reply(exchange, &inference__model_statistics_response__descriptor, NULL,
                 v2_describe_statistics(exchange));
}

static bool check_repository(struct exchange *exchange)
{
    return !wire_string(message_of(exchange), REPOSITORY_NAME).size ||
           error_fail(&exchange->error, ERROR_UNSUPPORTED,
                      "repositories have no names; leave 'repository_name' empty");
}

static bool write_index(struct exchange *exchange)
{
    bool only_ready = wire_find(message_of(exchange), WIRE_VARINT(INDEX_READY)).integer;
    return check_repository(exchange) &&
           reply(exchange, &inference__repository_index_response__descriptor, "models",
                 v2_describe_index(exchange, only_ready));
}

static bool write_nothing(struct exchange *exchange)
{
    (void)exchange;
    return true;
}

static bool place_order(struct exchange *exchange, bool unload)
{
    struct repository_order order = {.unload = unload};
    struct wire request = message_of(exchange), entry;
    for (struct wire rest = request; wire_next_of(&rest, ORDER_PARAMETERS, &entry);) {
        struct span key = wire_string(entry, MAP_KEY);
        if (span_is(key, "unload_dependents"))
            order.takes_members =
                wire_find(wire_message(entry, MAP_VALUE), WIRE_VARINT(PARAMETER_BOOL)).integer;
        else if (!v2_check_order_parameter(exchange, key))
            return false;
    }
    struct span name = wire_string(request, ORDER_MODEL);
    return (name.size || exchange_fail(exchange, "the request names no model")) &&
           check_repository(exchange) && route_decode(exchange, name, &order.name) &&
           message_is_sound(exchange) && orders_place(exchange, &order, write_nothing);
}

static bool order_load(struct exchange *exchange)
{
    return place_order(exchange, false);
}

static bool order_unload(struct exchange *exchange)
{
    return place_order(exchange, true);
}

#define METHOD(name) "POST", "/inference.GRPCInferenceService/" name

static const struct route ROUTES[] = {
    {METHOD("ModelInfer"), ROUTE_INFERENCE, v2_grpc_write_outputs, v2_grpc_read,
     .peek = v2_grpc_peek_at_schedule, .select = v2_grpc_select},
    {METHOD("ModelStreamInfer"), ROUTE_INFERENCE, v2_grpc_write_outputs, v2_grpc_read,
     .peek = v2_grpc_peek_at_schedule, .select = v2_grpc_select, .form = CALL_STREAM},
    {METHOD("ServerLive"), ROUTE_PUBLIC, write_live},
    {METHOD("ServerReady"), ROUTE_PUBLIC, write_ready},
    {METHOD("ServerMetadata"), ROUTE_SERVER, write_server},
    {METHOD("ModelReady"), ROUTE_SERVER, write_model_ready},
    {METHOD("ModelMetadata"), ROUTE_MODEL, write_metadata, .select = v2_grpc_select},
    {METHOD("ModelConfig"), ROUTE_MODEL, write_config, .select = v2_grpc_select},
    {METHOD("ModelStatistics"), ROUTE_SERVER, write_statistics},
    {METHOD("RepositoryIndex"), ROUTE_SERVER, write_index},
    {METHOD("RepositoryModelLoad"), ROUTE_LATER, order_load},
    {METHOD("RepositoryModelUnload"), ROUTE_LATER, order_unload},
    {0},
};

const struct protocol OIP_GRPC_PROTOCOL = {ROUTES, sizeof(struct v2_state), v2_release,
                                           v2_grpc_write_error};
