/* The schema of config.pbtxt, and its backends. */
#include "server/repository/peers/triton.h"

static const char *const TYPES[] = {"TYPE_INVALID", "TYPE_BOOL",   "TYPE_UINT8", "TYPE_UINT16",
                                    "TYPE_UINT32",  "TYPE_UINT64", "TYPE_INT8",  "TYPE_INT16",
                                    "TYPE_INT32",   "TYPE_INT64",  "TYPE_FP16",  "TYPE_FP32",
                                    "TYPE_FP64",    "TYPE_STRING", "TYPE_BF16",  NULL};

static const char SHARED[] = "all models share a worker for each core, and a few for each GPU";
static const char TUNED[] = "inferd chooses how a graph is run; see \"precision\" in config.json";
static const char FOR_TENSORRT[] = "it is for TensorRT";

static const struct text_field RESHAPE[] = {{"shape", FIELD_INT64, REPEATED}, {0}};
static const struct text_field STRINGS[] = {{"key", FIELD_STRING}, {"value", FIELD_STRING}, {0}};

static const struct text_field INPUT[] = {
    {"name", FIELD_STRING},
    {"data_type", FIELD_ENUM, 0, TYPES},
    {"format", FIELD_ENUM, 0, CONFIG_NAMES("FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW")},
    {"dims", FIELD_INT64, REPEATED},
    {"reshape", FIELD_BLOCK, 0, RESHAPE},
    {"optional", FIELD_BOOL},
    {"allow_ragged_batch", FIELD_BOOL},
    {"is_shape_tensor", FIELD_ANY, .idle = FOR_TENSORRT},
    {"is_non_linear_format_io", FIELD_ANY, .idle = FOR_TENSORRT},
    {0},
};

static const struct text_field OUTPUT[] = {
    {"name", FIELD_STRING},
    {"data_type", FIELD_ENUM, 0, TYPES},
    {"dims", FIELD_INT64, REPEATED},
    {"reshape", FIELD_BLOCK, 0, RESHAPE},
    {"label_filename", FIELD_STRING},
    {"is_shape_tensor", FIELD_ANY, .idle = FOR_TENSORRT},
    {"is_non_linear_format_io", FIELD_ANY, .idle = FOR_TENSORRT},
    {0},
};

static const struct text_field QUEUE_POLICY[] = {
    {"timeout_action", FIELD_ENUM, 0, CONFIG_NAMES("REJECT", "DELAY")},
    {"default_timeout_microseconds", FIELD_UINT64},
    {"allow_timeout_override", FIELD_BOOL},
    {"max_queue_size", FIELD_UINT32},
    {0},
};

static const struct text_field BATCHING[] = {
    {"preferred_batch_size", FIELD_INT32, REPEATED},
    {"max_queue_delay_microseconds", FIELD_UINT64},
    {"priority_levels", FIELD_UINT64},
    {"default_priority_level", FIELD_UINT64},
    {"default_queue_policy", FIELD_BLOCK, 0, QUEUE_POLICY},
    {"priority_queue_policy", FIELD_ANY, .idle = "default_queue_policy holds for every priority"},
    {"preserve_ordering", FIELD_ANY, .idle = "each request is answered as soon as it is done"},
    {0},
};

static const struct text_field GROUP[] = {
    {"name", FIELD_STRING},
    {"kind", FIELD_ENUM, 0, CONFIG_NAMES("KIND_AUTO", "KIND_GPU", "KIND_CPU", "KIND_MODEL")},
    {"gpus", FIELD_INT32, REPEATED},
    {"passive", FIELD_BOOL},
    {"count", FIELD_INT32, .idle = SHARED},
    {"rate_limiter", FIELD_ANY, .idle = SHARED},
    {"host_policy", FIELD_ANY, .idle = "see --cpu-devices, and \"devices\" in config.json"},
    {"secondary_devices", FIELD_ANY, .idle = FOR_TENSORRT},
    {"profile", FIELD_ANY, .idle = FOR_TENSORRT},
    {0},
};

static const struct text_field SAMPLE_INPUT[] = {
    {"data_type", FIELD_ENUM, 0, TYPES},       {"dims", FIELD_INT64, REPEATED},
    {"zero_data", FIELD_BOOL, ONE_OF},         {"random_data", FIELD_BOOL, ONE_OF},
    {"input_data_file", FIELD_STRING, ONE_OF}, {0},
};

static const struct text_field SAMPLE[] = {
    {"name", FIELD_STRING},
    {"batch_size", FIELD_UINT32},
    {"count", FIELD_UINT32},
    {"inputs", FIELD_MAP, 0,
     TEXT_FIELDS({"key", FIELD_STRING}, {"value", FIELD_BLOCK, 0, SAMPLE_INPUT})},
    {0},
};

static const struct text_field STEP[] = {
    {"model_name", FIELD_STRING},
    {"model_version", FIELD_INT64},
    {"input_map", FIELD_MAP, 0, STRINGS},
    {"output_map", FIELD_MAP, 0, STRINGS},
    {"model_namespace", FIELD_ANY, .idle = "all models share one namespace"},
    {0},
};

static const struct text_field OPTIMIZATION[] = {
    {"graph", FIELD_ANY, .idle = TUNED},
    {"cuda", FIELD_ANY, .idle = TUNED},
    {"execution_accelerators", FIELD_ANY, .idle = TUNED},
    {"input_pinned_memory", FIELD_ANY, .idle = TUNED},
    {"output_pinned_memory", FIELD_ANY, .idle = TUNED},
    {"gather_kernel_buffer_threshold", FIELD_ANY, .idle = TUNED},
    {"eager_batching", FIELD_ANY, .idle = TUNED},
    {"priority", FIELD_ANY, .idle = SHARED},
    {0},
};

static const struct text_field MODEL[] = {
    {"name", FIELD_STRING},
    {"platform", FIELD_STRING},
    {"backend", FIELD_STRING},
    {"default_model_filename", FIELD_STRING},
    {"version_policy", FIELD_BLOCK, 0, POLICY_FIELDS},
    {"max_batch_size", FIELD_INT32},
    {"input", FIELD_BLOCK, REPEATED, INPUT},
    {"output", FIELD_BLOCK, REPEATED, OUTPUT},
    {"dynamic_batching", FIELD_BLOCK, ONE_OF, BATCHING},
    {"ensemble_scheduling", FIELD_BLOCK, ONE_OF,
     TEXT_FIELDS({"step", FIELD_BLOCK, REPEATED, STEP},
                 {"max_inflight_requests", FIELD_ANY, .idle = "each member has its own queue"})},
    {"instance_group", FIELD_BLOCK, REPEATED, GROUP},
    {"model_warmup", FIELD_BLOCK, REPEATED, SAMPLE},
    {"parameters", FIELD_MAP, 0,
     TEXT_FIELDS({"key", FIELD_STRING},
                 {"value", FIELD_BLOCK, 0, TEXT_FIELDS({"string_value", FIELD_STRING})})},
    {"optimization", FIELD_BLOCK, 0, OPTIMIZATION},
    {"runtime", FIELD_ANY, .idle = "inferd has one engine"},
    {"model_operations", FIELD_ANY, .idle = "no library of operators is loaded"},
    {"response_cache", FIELD_ANY, .idle = "every request is run"},
    {"metric_tags", FIELD_ANY, .idle = "metrics have only the labels model and version"},
    {"model_metrics", FIELD_ANY, .idle = "the buckets of histograms are fixed"},

    /* triton_keys.c refuses these. */
    {"sequence_batching", FIELD_ANY, ONE_OF},
    {"batch_input", FIELD_ANY},
    {"batch_output", FIELD_ANY},
    {"cc_model_filenames", FIELD_ANY},
    {"model_transaction_policy", FIELD_ANY},
    {"model_repository_agents", FIELD_ANY},
    {0},
};

bool triton_read(struct triton_config *config, const char *path, bool is_strict,
                 struct text *warnings, struct error *error)
{
    config->is_strict = is_strict;
    return prototext_read(&config->file, path, &(struct text_schema){MODEL, warnings, !is_strict},
                          error);
}

bool triton_excuse(const struct triton_config *config, struct text *warnings, struct error *error)
{
    if (config->is_strict || error->code == ERROR_BUSY || error->code == ERROR_FATAL)
        return false;
    text_printf(warnings, "%s; it is ignored\n", error->message);
    *error = (struct error){0};
    return true;
}

void triton_warn_idle(struct config_value value, const char *reason, struct text *warnings)
{
    text_printf(warnings, "%s:%d: %s has no effect: %s\n", value.config->files->path,
                config_line(value), value.path, reason);
}

/* ---- Backends -------------------------------------------------------------------------------- */

static const struct backend_name {
    const char *name, *usual_file;
} BACKENDS[] = {
    {"onnxruntime_onnx", "model.onnx"},
    {"onnxruntime", "model.onnx"},
    {"tensorflow_savedmodel", "model.savedmodel"},
    {"tensorflow_graphdef", "model.graphdef"},
    {"tensorflow"},
    {"openvino"}, /* which reads ONNX too */
    {"ensemble"},
    {"inferd"},
};

static const struct backend_name *find_backend(const struct triton_config *config)
{
    for (const char *const *key = CONFIG_NAMES("platform", "backend"); *key; key++) {
        const char *name = string_at(config->file.root, *key);
        for (int i = 0; *name && i < COUNT_OF(BACKENDS); i++)
            if (strcmp(name, BACKENDS[i].name) == 0)
                return &BACKENDS[i];
    }
    return NULL;
}

bool triton_check_backend(const struct triton_config *config, struct error *error)
{
    const char *key = *string_at(config->file.root, "backend") ? "backend" : "platform";
    const char *name = string_at(config->file.root, key);
    return !*name || find_backend(config) ||
           config_fail(config_get(config_root(&config->file), key), error,
                       "inferd has no backend \"%.80s\", and runs ONNX and TensorFlow models",
                       name);
}

const char *triton_usual_file(const struct triton_config *config)
{
    const struct backend_name *backend = find_backend(config);
    return backend ? backend->usual_file : NULL;
}

const char *triton_named_file(const struct triton_config *config)
{
    const char *name = string_at(config->file.root, "default_model_filename");
    struct error unused;
    return *name && triton_check_backend(config, &unused) ? name : NULL;
}

static void drop_unread(json_t *value, const struct text_field *fields)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        drop_unread(json_array_get(value, i), fields);
    for (const struct text_field *field = fields; json_is_object(value) && field->name; field++) {
        if (field->type == FIELD_ANY)
            json_object_del(value, field->name);
        if (field->type == FIELD_BLOCK)
            drop_unread(json_object_get(value, field->name), field->of);
    }
}

json_t *triton_copy(const struct triton_config *config)
{
    json_t *copy = json_deep_copy(config->file.root);
    drop_unread(copy, MODEL);
    for (const char *const *key = CONFIG_NAMES("platform", "backend", "default_model_filename");
         *key && !triton_check_backend(config, &(struct error){0}); key++)
        json_object_del(copy, *key);
    return copy;
}

bool triton_is_ensemble(const struct triton_config *config)
{
    return json_object_get(config->file.root, "ensemble_scheduling");
}

/* ---- Tensors --------------------------------------------------------------------------------- */

enum dtype triton_dtype(const json_t *port)
{
    const char *name = string_at(port, "data_type");
    if (strcmp(name, "TYPE_STRING") == 0)
        return DTYPE_BYTES;
    for (enum dtype dtype = 0; *name && dtype < DTYPE_SEQUENCE; dtype++)
        if (dtype_in(dtype, DTYPES_PLAIN) && strcmp(name + strlen("TYPE_"), dtype_name(dtype)) == 0)
            return dtype;
    return DTYPE_NONE;
}

bool triton_shape(struct config_value dims, bool has_rows, struct shape *shape, struct error *error)
{
    *shape = (struct shape){has_rows, {-1}};
    int count = 0;
    if (!config_list(dims, 0, MAX_RANK - has_rows, &count, error))
        return false;
    struct shape fixed = {0};
    for (int i = 0; i < count; i++) {
        if (!config_int64(config_at(dims, i), -1, MAX_ELEMENTS, &shape->dims[shape->rank], error))
            return false;
        fixed.dims[fixed.rank++] = max_i64(shape->dims[shape->rank++], 0);
    }
    return shape_is_valid(&fixed) || config_fail(dims, error, "no tensor is that large");
}
