#include "server/protocol/oip/oip.h"

#include "server/protocol/uploads.h"

/* A model that is named "stats" has its metadata under /versions. */
static const struct route ROUTES[] = {
    {"POST", "/v2/models/{model}/infer", ROUTE_INFERENCE, v2_write_outputs, v2_read, v2_check_head,
     v2_peek_at_schedule},
    {"GET", "/v2", ROUTE_SERVER, v2_write_server},
    {"GET", "/v2/models/stats", ROUTE_SERVER, v2_write_statistics},
    {"GET", "/v2/models/{model}", ROUTE_MODEL, v2_write_metadata,
     .wrong_method_advice = "to run the model, add /infer to the path"},
    {"GET", "/v2/models/{model}/ready", ROUTE_MODEL, v2_write_model_ready},
    {"GET", "/v2/models/{model}/config", ROUTE_MODEL, v2_write_config},
    {"GET", "/v2/models/{model}/stats", ROUTE_MODEL, v2_write_statistics},
    {"POST", "/v2/repository/index", ROUTE_SERVER, v2_write_index},
    {"POST", "/v2/repository/models/{name}/load", ROUTE_LATER, v2_order_load},
    {"POST", "/v2/repository/models/{name}/unload", ROUTE_LATER, v2_order_unload},
    {0},
};

static void write_error(struct exchange *exchange)
{
    inputs_advise(exchange, &FLAT_SHAPE_ADVICE);
    uploads_advise(exchange);
    reply_write_error(exchange);
}

const struct protocol OIP_PROTOCOL = {ROUTES, sizeof(struct v2_state), v2_release, write_error};
