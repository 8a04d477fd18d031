/* TensorFlow Serving's status and metadata. As in protobuf's JSON, a 64-bit number is a string. */
#include "server/common/utf8.h"
#include "server/protocol/protocol.h"

#include <inttypes.h>

static const char *const STATES[] = {
    [VERSION_LOADING] = "LOADING",
    [VERSION_READY] = "AVAILABLE",
    [VERSION_FAILED] = "END",
    [VERSION_UNLOADED] = "END",
};

static const char *const ERROR_CODES[] = {
    [ERROR_NONE] = "OK",
    [ERROR_INVALID] = "INVALID_ARGUMENT",
    [ERROR_UNSUPPORTED] = "UNIMPLEMENTED",
    [ERROR_NOT_FOUND] = "NOT_FOUND",
    [ERROR_LIMIT] = "RESOURCE_EXHAUSTED",
    [ERROR_BUSY] = "UNAVAILABLE",
    [ERROR_DEADLINE] = "DEADLINE_EXCEEDED",
    [ERROR_SYSTEM] = "INTERNAL",
    [ERROR_FATAL] = "UNAVAILABLE",
};

static const char *const TYPE_NAMES[] = {
    [DTYPE_F32] = "DT_FLOAT",     [DTYPE_F64] = "DT_DOUBLE", [DTYPE_F16] = "DT_HALF",
    [DTYPE_BF16] = "DT_BFLOAT16", [DTYPE_I8] = "DT_INT8",    [DTYPE_U8] = "DT_UINT8",
    [DTYPE_I16] = "DT_INT16",     [DTYPE_U16] = "DT_UINT16", [DTYPE_I32] = "DT_INT32",
    [DTYPE_U32] = "DT_UINT32",    [DTYPE_I64] = "DT_INT64",  [DTYPE_U64] = "DT_UINT64",
    [DTYPE_BOOL] = "DT_BOOL",
};

static json_t *describe_version(const struct version_status *status)
{
    return json_pack("{so ss s{ss ss}}", "version", json_sprintf("%" PRId64, status->version),
                     "state", STATES[status->state], "status", "error_code",
                     ERROR_CODES[status->error_code], "error_message", status->error_message);
}

bool v1_write_list(struct call *call)
{
    struct repository_index index;
    if (!repository_list(call->api->service->repository, NULL, &call->arena, &index, &call->error))
        return false;
    json_t *models = json_array();
    for (int i = 0; i < index.count;) {
        const char *name = index.versions[i].name;
        json_t *versions = json_array();
        for (; i < index.count && strcmp(index.versions[i].name, name) == 0; i++)
            json_list_add(&versions, describe_version(&index.versions[i]));
        json_list_add(&models,
                      json_pack("{ss so}", "name", name, "model_version_status", versions));
    }
    return reply_json(call, json_pack("{so}", "models", models));
}

/* The version that the path picks, or VERSION_LATEST if it picks none. */
static bool find_version(struct call *call, const char *name, int64_t *version)
{
    const char *label;
    *version = call->target.version;
    if (!route_decode(call, call->target.label, &label))
        return false;
    if (!label)
        return true;
    call->servable =
        repository_acquire(call->api->service->repository, name, *version, label, &call->error);
    if (call->servable)
        *version = call->servable->version;
    return call->servable != NULL;
}

bool v1_write_status(struct call *call)
{
    const char *name;
    int64_t version;
    struct repository_index index;
    if (!route_decode(call, call->target.name, &name) || !find_version(call, name, &version) ||
        !repository_list(call->api->service->repository, name, &call->arena, &index, &call->error))
        return false;
    json_t *versions = json_array();
    for (int i = 0; i < index.count; i++)
        if (version == VERSION_LATEST || version == index.versions[i].version)
            json_list_add(&versions, describe_version(&index.versions[i]));
    if (versions && json_array_size(versions) == 0 && version != VERSION_LATEST) {
        json_decref(versions);
        return error_fail(&call->error, ERROR_NOT_FOUND, "model '%s' has no version %" PRId64, name,
                          version);
    }
    return reply_json(call, json_pack("{so}", "model_version_status", versions));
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

static json_t *describe_ports(const struct port *ports, int count)
{
    json_t *json = json_object();
    for (const struct port *port = ports; port < ports + count; port++) {
        json_t *name = utf8_json(port->name);
        const char *dtype =
            dtype_in(port->dtype, DTYPES_ALL) ? TYPE_NAMES[port->dtype] : "DT_INVALID";
        json_object_add(&json, json_string_value(name),
                        json_pack("{ss so sO}", "dtype", dtype, "tensor_shape",
                                  describe_shape(port), "name", name));
        json_decref(name);
    }
    return json;
}

bool v1_write_metadata(struct call *call)
{
    const struct servable *servable = call->servable;
    const struct model_info *info = servable->info;
    json_t *spec = json_pack("{ss ss so}", "name", servable->name, "signature_name", "", "version",
                             json_sprintf("%" PRId64, servable->version));
    json_t *signature =
        json_pack("{so so ss s{}}", "inputs", describe_ports(info->inputs, info->input_count),
                  "outputs", describe_ports(info->outputs, info->output_count), "method_name",
                  "tensorflow/serving/predict", "defaults");
    return reply_json(call, json_pack("{so s{s{s{so}}} s{ss}}", "model_spec", spec, "metadata",
                                      "signature_def", "signature_def", "serving_default",
                                      signature, "properties", "precision", servable->precision));
}
