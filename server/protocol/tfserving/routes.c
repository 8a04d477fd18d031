#include "server/protocol/tfserving/tfserving.h"

#include "server/protocol/uploads.h"

static const struct route ROUTES[] = {
    {"POST", "/v1/models/{model}:predict", ROUTE_INFERENCE, v1_write_predictions, v1_read_predict},
    {"POST", "/v1/models/{model}:classify", ROUTE_INFERENCE, v1_write_classes, v1_read_classify},
    {"POST", "/v1/models/{model}:regress", ROUTE_INFERENCE, v1_write_regression, v1_read_regress},
    {"POST", "/v1/models/{model}:preprocess", ROUTE_INFERENCE, v1_write_inputs, v1_read_preprocess},
    {"POST", "/v1/models/{model}:profile", ROUTE_INFERENCE, v1_write_profile, v1_read_profile},
    {"GET", "/v1/models", ROUTE_SERVER, v1_write_list},
    {"GET", "/v1/models/{model}", ROUTE_SERVER, v1_write_status,
     .wrong_method_advice = "to run the model, add :predict to the path"},
    {"GET", "/v1/models/{model}/metadata", ROUTE_MODEL, v1_write_metadata},
    {0},
};

static void release(struct exchange *exchange)
{
    inputs_free(&v1_state(exchange)->inputs);
}

static void write_error(struct exchange *exchange)
{
    const char *drop_axis =
        v1_state(exchange)->is_columnar
            ? "there is one axis too many"
            : "there is one list too many: 'instances' is itself the batch axis";
    inputs_advise(exchange, &(struct shape_advice){"wrap the values in one more list", drop_axis,
                                                   "nest the lists as"});
    uploads_advise(exchange);
    reply_write_error(exchange);
}

const struct protocol TFSERVING_PROTOCOL = {ROUTES, sizeof(struct v1_state), release, write_error};
