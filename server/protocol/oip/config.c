/* A model's ports and configuration, as Triton shows them. */
#include "server/protocol/oip/oip.h"

#include "server/common/utf8.h"
#include "server/processing/image/step.h"
#include "server/protocol/outputs.h"
#include "server/repository/peers/layer.h"
#include "server/repository/servable/ensemble.h"

static const json_t *file_of(const struct exchange *exchange)
{
    return exchange->inference.servable->triton_config;
}

static bool is_tritons(const struct exchange *exchange)
{
    return exchange->front->service->settings->peer.kind == PEER_TRITON;
}

static bool is_onnx(const struct exchange *exchange)
{
    return exchange->inference.signature->batching->info->platform == model_main_format()->platform;
}

const char *v2_platform(const struct exchange *exchange)
{
    const char *said = string_at(file_of(exchange), "platform");
    return *said ? said
           : is_tritons(exchange) && is_onnx(exchange)
               ? "onnxruntime_onnx"
               : exchange->inference.signature->batching->info->platform;
}

static int64_t max_batch_size(const struct exchange *exchange)
{
    const json_t *said = json_object_get(file_of(exchange), "max_batch_size");
    return said ? json_integer_value(said)
                : signature_max_batch_size(exchange->inference.signature);
}

/* ---- Ports ----------------------------------------------------------------------------------- */

/* A port's entry in config.pbtxt, or NULL. */
static json_t *entry_of(const struct exchange *exchange, const struct port *port, bool is_input)
{
    return json_object_get(json_object_get(file_of(exchange), is_input ? "input" : "output"),
                           port->name);
}

json_t *v2_describe_shape(const struct exchange *exchange, const struct port *port, bool is_input,
                          bool is_whole)
{
    json_t *said = json_object_get(entry_of(exchange, port, is_input), "dims");
    bool has_rows = max_batch_size(exchange) > 0;
    /* The protocol has no way to say that a rank is unknown. */
    if (!json_array_size(said) && port->shape.rank == RANK_UNKNOWN)
        return json_pack("[i]", -1);
    json_t *dims = json_array();
    if (json_array_size(said) && has_rows && is_whole)
        json_list_add(&dims, json_integer(-1));
    for (size_t i = 0; i < json_array_size(said); i++)
        json_list_add(&dims, json_incref(json_array_get(said, i)));
    for (int axis = has_rows && !is_whole; !json_array_size(said) && axis < port->shape.rank;
         axis++)
        json_list_add(&dims, json_integer(port->shape.dims[axis]));
    return dims;
}

static const char *format_of(const struct pipeline *pipeline, int input)
{
    if (input >= pipeline->inputs.count)
        return "FORMAT_NONE";
    const struct image_transform *transform = image_transform_of(pipeline, input);
    switch (transform ? transform->config.layout : image_layout_of(&pipeline->ports[input])) {
    case IMAGE_NCHW:
    case IMAGE_CHW: return "FORMAT_NCHW";
    case IMAGE_NHWC:
    case IMAGE_HWC: return "FORMAT_NHWC";
    default: return "FORMAT_NONE";
    }
}

static json_t *configure_ports(const struct exchange *exchange, struct port_list ports,
                               bool are_inputs)
{
    const struct pipeline *pipeline = inference_pipeline(&exchange->inference);
    json_t *list = json_array();
    for (int i = 0; i < ports.count; i++) {
        const struct port *port = &ports.items[i];
        const json_t *entry = entry_of(exchange, port, are_inputs);
        const char *type = port->dtype == DTYPE_BYTES ? "STRING" : dtype_name(port->dtype);
        const char *format = json_string_value(json_object_get(entry, "format"));
        json_list_add(&list,
                      json_pack("{so ss+ so ss* so* sO* sO*}", "name", utf8_json(port->name),
                                "data_type", "TYPE_", type, "dims",
                                v2_describe_shape(exchange, port, are_inputs, false), "format",
                                are_inputs ? format ?: format_of(pipeline, i) : NULL, "optional",
                                port->is_optional ? json_true() : NULL, "reshape",
                                json_object_get(entry, "reshape"), "label_filename",
                                json_object_get(entry, "label_filename")));
    }
    return list;
}

/* ---- The rest -------------------------------------------------------------------------------- */

static json_t *describe_batching(const struct exchange *exchange)
{
    const struct batching *batching = exchange->inference.signature->batching;
    json_t *said = json_object_get(file_of(exchange), "dynamic_batching");
    json_t *block = said ? json_copy(said) : json_object();
    if (said || batching->max_wait_us)
        json_object_add(&block, "max_queue_delay_microseconds",
                        json_integer(batching->max_wait_us));
    return block;
}

static json_t *describe_wires(const struct ensemble *ensemble, struct wires wires)
{
    json_t *map = json_object();
    for (const struct wiring *wire = wires.items; wire < wires.items + wires.count; wire++)
        json_object_add(&map, wire->port, json_string(ensemble->ports[wire->value].name));
    return map;
}

static json_t *describe_ensemble(const struct ensemble *ensemble)
{
    json_t *steps = json_array();
    for (int m = 0; m < ensemble->member_count; m++) {
        const struct member *member = &ensemble->members[m];
        json_list_add(&steps, json_pack("{ss sI so so}", "model_name", member->model,
                                        "model_version", (json_int_t)member->version, "input_map",
                                        describe_wires(ensemble, member->inputs), "output_map",
                                        describe_wires(ensemble, member->outputs)));
    }
    return json_pack("{so}", "step", steps);
}

/*
 * Ultralytics's client reads its class names from the parameter "metadata", as a Python literal.
 * If the config has none, those of the model's file will do, and JSON of strings is such a literal.
 */
static json_t *describe_parameters(const struct exchange *exchange)
{
    const struct model_info *info = exchange->inference.signature->batching->info;
    json_t *said = json_object_get(file_of(exchange), "parameters");
    json_t *parameters = said ? json_copy(said) : json_object(), *entries = json_object();
    for (int i = 0; i < info->metadata_count; i++)
        if (utf8_is_valid(span_of(info->metadata[i].key)))
            json_object_add(&entries, info->metadata[i].key, utf8_json(info->metadata[i].value));
    if (!json_object_get(said, "metadata") && json_object_get(entries, "names") &&
        json_object_get(entries, "stride")) {
        char *literal = json_dumps(entries, 0);
        json_object_add(&parameters, "metadata", json_pack("{ss}", "string_value", literal));
        json_free_string(literal);
    }
    json_decref(entries);
    return parameters;
}

json_t *v2_describe_config(struct exchange *exchange)
{
    const struct signature *signature = exchange->inference.signature;
    struct port_list inputs, outputs;
    if (!outputs_list_ports(exchange, &signature->pipeline, &inputs, &outputs))
        return NULL;
    const char *backend = is_tritons(exchange) && is_onnx(exchange) ? "onnxruntime" : "inferd";
    json_t *config = json_pack(
        "{ss ss ss sI so so so}", "name", exchange->inference.servable->name, "platform",
        v2_platform(exchange), "backend",
        json_string_value(json_object_get(file_of(exchange), "backend")) ?: backend,
        "max_batch_size", (json_int_t)max_batch_size(exchange), "input",
        configure_ports(exchange, inputs, true), "output",
        configure_ports(exchange, outputs, false), "parameters", describe_parameters(exchange));
    if (signature->ensemble)
        json_object_add(&config, "ensemble_scheduling", describe_ensemble(signature->ensemble));
    else if (max_batch_size(exchange) > 0 && signature_max_batch_size(signature) > 0)
        json_object_add(&config, "dynamic_batching", describe_batching(exchange));
    for (const char *const *key = CONFIG_NAMES("version_policy", "default_model_filename",
                                               "instance_group", "model_warmup");
         *key; key++)
        if (json_object_get(file_of(exchange), *key))
            json_object_add(&config, *key, json_incref(json_object_get(file_of(exchange), *key)));
    return config;
}

bool v2_write_config(struct exchange *exchange)
{
    return reply_json(exchange, v2_describe_config(exchange));
}
