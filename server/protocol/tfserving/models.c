/* TensorFlow Serving's status and metadata. As in protobuf's JSON, a 64-bit number is a string. */
#include "server/protocol/tfserving/tfserving.h"

#include "server/common/utf8.h"
#include "server/protocol/outputs.h"

#include <inttypes.h>

static const char *const STATES[] = {
    [VERSION_LOADING] = "LOADING",
    [VERSION_READY] = "AVAILABLE",
    [VERSION_FAILED] = "END",
    [VERSION_UNLOADED] = "END",
};

static json_t *describe_version(const struct version_status *status)
{
    return json_pack("{so ss s{ss ss}}", "version", json_sprintf("%" PRId64, status->version),
                     "state", STATES[status->state], "status", "error_code",
                     OUTCOMES[status->error_code].grpc_code, "error_message",
                     status->error_message);
}

/* OpenAI's clients list models at the same path, and read "data": those that can be called. */
bool v1_write_list(struct exchange *exchange)
{
    struct repository_index index;
    if (!repository_list(exchange->front->service->repository, NULL, &exchange->arena, &index,
                         &exchange->error))
        return false;
    json_t *models = json_array(), *data = json_array();
    for (int i = 0; i < index.count;) {
        const char *name = index.versions[i].name;
        json_t *versions = json_array();
        bool is_served = false;
        for (; i < index.count && strcmp(index.versions[i].name, name) == 0; i++) {
            json_list_add(&versions, describe_version(&index.versions[i]));
            is_served |= index.versions[i].state == VERSION_READY;
        }
        if (is_served)
            json_list_add(&data, json_pack("{ss ss si ss}", "id", name, "object", "model",
                                           "created", 0, "owned_by", "inferd"));
        json_list_add(&models,
                      json_pack("{ss so}", "name", name, "model_version_status", versions));
    }
    return reply_json(exchange,
                      json_pack("{so ss so}", "models", models, "object", "list", "data", data));
}

/* The version that the path picks, or VERSION_LATEST if it picks none. */
static bool find_version(struct exchange *exchange, int64_t *version)
{
    if (exchange->target.label.data && !exchange_find_model(exchange))
        return false;
    const struct servable *servable = exchange->inference.servable;
    *version = servable ? servable->version : exchange->target.version;
    return true;
}

json_t *v1_describe_status(struct exchange *exchange)
{
    const char *name;
    int64_t version;
    struct repository_index index;
    if (!route_decode(exchange, exchange->target.name, &name) ||
        !find_version(exchange, &version) ||
        !repository_list(exchange->front->service->repository, name, &exchange->arena, &index,
                         &exchange->error))
        return NULL;
    json_t *versions = json_array();
    for (int i = 0; i < index.count; i++)
        if (version == VERSION_LATEST || version == index.versions[i].version)
            json_list_add(&versions, describe_version(&index.versions[i]));
    if (versions && json_array_size(versions) == 0 && version != VERSION_LATEST) {
        json_decref(versions);
        error_set(&exchange->error, ERROR_NOT_FOUND, "model '%s' has no version %" PRId64, name,
                  version);
        return NULL;
    }
    return json_pack("{so}", "model_version_status", versions);
}

bool v1_write_status(struct exchange *exchange)
{
    return reply_json(exchange, v1_describe_status(exchange));
}

static json_t *describe_shape(const struct port *port)
{
    json_t *dims = json_array();
    for (int axis = 0; axis < port->shape.rank; axis++) {
        json_t *size = json_sprintf("%" PRId64, port->shape.dims[axis]);
        json_t *name = utf8_json(port->dim_names[axis] ? port->dim_names[axis] : "");
        json_list_add(&dims, json_pack("{so so}", "size", size, "name", name));
    }
    return json_pack("{so sb}", "dim", dims, "unknown_rank", port->shape.rank == RANK_UNKNOWN);
}

static void add_port(json_t **json, const struct port *port, const char *tensor_name)
{
    json_t *key = utf8_json(port->name);
    const char *dtype = v1_type_name(V1_TYPES[port->dtype].number);
    json_object_add(json, json_string_value(key),
                    json_pack("{ss so so}", "dtype", dtype, "tensor_shape", describe_shape(port),
                              "name", utf8_json(tensor_name)));
    json_decref(key);
}

static json_t *describe_ports(struct port_list ports)
{
    json_t *json = json_object();
    for (const struct port *port = ports.items; port < ports.items + ports.count; port++)
        add_port(&json, port, port->name);
    return json;
}

static json_t *describe_declared(const struct declared_port *ports, int count)
{
    json_t *json = json_object();
    for (const struct declared_port *port = ports; port < ports + count; port++)
        add_port(&json, &(struct port){port->name, port->dtype, port->shape}, port->tensor_name);
    return json;
}

/* A SavedModel's is as its file declares it, and any other as it was loaded. */
static json_t *describe_signature(struct exchange *exchange, const struct signature *signature)
{
    const struct signature_info *info = signature->declared;
    struct port_list inputs, outputs;
    if (!info && !outputs_list_ports(exchange, &signature->pipeline, &inputs, &outputs))
        return NULL;
    return json_pack(
        "{so so so s{}}", "inputs",
        info ? describe_declared(info->inputs, info->input_count) : describe_ports(inputs),
        "outputs",
        info ? describe_declared(info->outputs, info->output_count) : describe_ports(outputs),
        "method_name", utf8_json(info ? info->method : "tensorflow/serving/predict"), "defaults");
}

json_t *v1_describe_signatures(struct exchange *exchange)
{
    const struct servable *servable = exchange->inference.servable;
    json_t *signatures = json_object();
    for (int i = 0; i < servable->signature_names.count; i++)
        json_object_add(&signatures, servable->signatures[i].name,
                        describe_signature(exchange, &servable->signatures[i]));
    return json_pack("{so}", "signature_def", signatures);
}

bool v1_write_metadata(struct exchange *exchange)
{
    const struct servable *servable = exchange->inference.servable;
    json_t *spec = json_pack("{ss ss so}", "name", servable->name, "signature_name", "", "version",
                             json_sprintf("%" PRId64, servable->version));
    json_t *json = json_pack("{so s{so}}", "model_spec", spec, "metadata", "signature_def",
                             v1_describe_signatures(exchange));
    /* A client of TensorFlow Serving may parse this as protobuf, which takes no other key. */
    if (!servable->signatures->declared)
        json_object_add(&json, "properties", json_pack("{ss}", "precision", servable->precision));
    return reply_json(exchange, json);
}
