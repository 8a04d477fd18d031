/* The methods of serving.proto, and those of them that run no model. */
#include "server/protocol/tfserving/grpc.h"

#include "server/protocol/codec/wire_json.h"
#include "server/protocol/orders.h"
#include "server/protocol/tfserving/serving.pb-c.h"

#include <inttypes.h>

/* The numbers of fields. */
enum { SPEC_NAME = 1, SPEC_VERSION, SPEC_SIGNATURE, SPEC_LABEL, WRAPPED = 1 };
enum { METADATA_FIELDS = 2, METADATA_SPEC = 1, METADATA, ANY_URL = 1, ANY_VALUE };
enum { RELOAD_CONFIG = 1, RELOAD_STATUS = 1 };

/* ---- ModelSpec ------------------------------------------------------------------------------- */

bool v1_grpc_select_from(struct exchange *exchange, struct wire holder)
{
    struct target *target = &exchange->target;
    struct wire spec = wire_message(holder, REQUEST_SPEC);
    if (spec.rest.size > QUICK_READ_BYTES)
        return exchange_fail(exchange, "'model_spec' is longer than %d bytes", QUICK_READ_BYTES);
    target->name = wire_string(spec, SPEC_NAME);
    /* The two are a oneof. A version that is there, but empty, is 0. */
    for (struct wire_field field; wire_next(&spec, &field);) {
        if (field.key == WIRE_BYTES(SPEC_VERSION)) {
            target->version = (int64_t)wire_find(field.content, WIRE_VARINT(WRAPPED)).integer;
            target->label = (struct span){NULL};
            if (target->version < 0)
                return error_fail(&exchange->error, ERROR_NOT_FOUND, "there is no version %" PRId64,
                                  target->version);
        } else if (field.key == WIRE_BYTES(SPEC_LABEL)) {
            target->version = VERSION_LATEST;
            target->label = field.content.rest;
        }
    }
    return target->name.size || exchange_fail(exchange, "'model_spec' names no model");
}

static bool select_model(struct exchange *exchange)
{
    return v1_grpc_select_from(exchange, message_of(exchange));
}

bool v1_grpc_choose(struct exchange *exchange, struct wire holder)
{
    struct inference *inference = &exchange->inference;
    struct span name = wire_string(wire_message(holder, REQUEST_SPEC), SPEC_SIGNATURE);
    if (inference_choose(inference,
                         name.size ? name : span_of(inference->servable->signatures->name)))
        return inputs_start(&v1_state(exchange)->inputs, exchange);
    if (exchange->error.code == ERROR_INVALID)
        exchange->reply.grpc_status = GRPC_FAILED_PRECONDITION;
    return false;
}

static void put_spec(struct wire_writer *writer, int number, const struct servable *servable,
                     const struct signature *signature)
{
    struct wire_mark spec = wire_open(writer, number);
    wire_put_string(writer, SPEC_NAME, servable->name);
    struct wire_mark version = wire_open(writer, SPEC_VERSION);
    wire_put_integer(writer, WRAPPED, servable->version);
    wire_close(writer, version);
    if (signature)
        wire_put_text(writer, SPEC_SIGNATURE, span_of(signature->name));
    wire_close(writer, spec);
}

void v1_grpc_put_spec(struct exchange *exchange, struct wire_writer *writer, int number)
{
    put_spec(writer, number, exchange->inference.servable, exchange->inference.signature);
}

/* ---- Metadata and status --------------------------------------------------------------------- */

static bool check_metadata_fields(struct exchange *exchange)
{
    bool is_asked = false;
    struct wire field;
    for (struct wire request = message_of(exchange);
         wire_next_of(&request, METADATA_FIELDS, &field); is_asked = true)
        if (!span_is(field.rest, "signature_def"))
            return exchange_fail(exchange, "the only 'metadata_field' is signature_def, not '%.*s'",
                                 SPAN_QUOTE(field.rest));
    return is_asked || exchange_fail(exchange, "'metadata_field' must list signature_def");
}

static bool write_metadata(struct exchange *exchange)
{
    if (!check_metadata_fields(exchange))
        return false;
    struct wire_writer writer = {&exchange->out};
    put_spec(&writer, METADATA_SPEC, exchange->inference.servable, NULL);
    struct wire_mark entry = wire_open(&writer, METADATA);
    wire_put_string(&writer, MAP_KEY, "signature_def");
    struct wire_mark any = wire_open(&writer, MAP_VALUE);
    wire_put_string(&writer, ANY_URL, "type.googleapis.com/tensorflow.serving.SignatureDefMap");
    struct wire_mark value = wire_open(&writer, ANY_VALUE);
    bool ok = message_reply_json(exchange, &tensorflow__serving__signature_def_map__descriptor,
                                 v1_describe_signatures(exchange));
    wire_close(&writer, value);
    wire_close(&writer, any);
    wire_close(&writer, entry);
    return ok;
}

static bool write_status(struct exchange *exchange)
{
    return select_model(exchange) &&
           message_reply_json(exchange, &tensorflow__serving__get_model_status_response__descriptor,
                              v1_describe_status(exchange));
}

static bool write_reloaded(struct exchange *exchange)
{
    wire_put_string(&(struct wire_writer){&exchange->out}, RELOAD_STATUS, "");
    return true;
}

static bool order_reload(struct exchange *exchange)
{
    if (!orders_are_allowed(exchange))
        return false;
    json_t *config = v1_state(exchange)->config =
        wire_read_json(wire_message(message_of(exchange), RELOAD_CONFIG),
                       &tensorflow__serving__model_server_config__descriptor);
    if (!config)
        return error_no_memory(&exchange->error);
    if (!json_object_get(config, "model_config_list"))
        return exchange_fail(exchange, "'config' must have a 'model_config_list'");
    return message_is_sound(exchange) &&
           orders_place(exchange, &(struct repository_order){.models = config}, write_reloaded);
}

#define PREDICTION(name) "POST", "/tensorflow.serving.PredictionService/" name
#define MODEL(name) "POST", "/tensorflow.serving.ModelService/" name

static const struct route ROUTES[] = {
    {PREDICTION("Predict"), ROUTE_INFERENCE, v1_grpc_write_predictions, v1_grpc_read_predict,
     .select = select_model},
    {PREDICTION("Classify"), ROUTE_INFERENCE, v1_grpc_write_classes, v1_grpc_read_classify,
     .select = select_model},
    {PREDICTION("Regress"), ROUTE_INFERENCE, v1_grpc_write_regression, v1_grpc_read_regress,
     .select = select_model},
    {PREDICTION("MultiInference"), ROUTE_INFERENCE, v1_grpc_write_task, v1_grpc_read_task,
     .select = v1_grpc_select_tasks},
    {PREDICTION("GetModelMetadata"), ROUTE_MODEL, write_metadata, .select = select_model},
    {MODEL("GetModelStatus"), ROUTE_SERVER, write_status},
    {MODEL("HandleReloadConfigRequest"), ROUTE_LATER, order_reload},
    {0},
};

static void release(struct exchange *exchange)
{
    struct v1_state *state = v1_state(exchange);
    inputs_free(&state->inputs);
    json_decref(state->config);
    state->config = NULL;
}

static void advise(struct exchange *exchange)
{
    inputs_advise(exchange, &FLAT_SHAPE_ADVICE);
}

const struct protocol TFSERVING_GRPC_PROTOCOL = {ROUTES, sizeof(struct v1_state), release, advise};
