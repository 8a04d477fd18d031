/* What config.pbtxt comes to in our keys. */
#include "server/repository/peers/triton.h"

#include "server/scheduler/scheduler.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

struct translation {
    const struct triton_config *config;
    struct config_value root;
    struct layer *layer;
    struct text *warnings;
    struct error *error;
};

#define refuse(t, value, ...)                       \
    (config_fail(value, (t)->error, __VA_ARGS__) || \
     triton_excuse((t)->config, (t)->warnings, (t)->error))

static void warn_idle(const struct translation *t, struct config_value value, const char *reason)
{
    triton_warn_idle(value, reason, t->warnings);
}

static bool check_supported(const struct translation *t)
{
    static const struct {
        const char *key, *reason;
    } REFUSED[] = {
        {"sequence_batching", "inferd keeps no state between requests"},
        {"batch_input", "inferd makes no inputs that describe a batch"},
        {"batch_output", "inferd scatters no outputs"},
        {"cc_model_filenames", "inferd loads one file for all kinds of GPU"},
        {"model_transaction_policy", "inferd gives each request one reply"},
        {"model_repository_agents", "inferd runs no agents"},
    };
    if (!triton_check_backend(t->config, t->error) &&
        !triton_excuse(t->config, t->warnings, t->error))
        return false;
    for (int i = 0; i < COUNT_OF(REFUSED); i++) {
        struct config_value value = config_get(t->root, REFUSED[i].key);
        /* Even an empty block turns sequences on. */
        if ((i == 0 ? value.json != NULL : json_is_true(value.json)) &&
            !refuse(t, value, "%s", REFUSED[i].reason))
            return false;
    }
    struct config_value inputs = config_get(t->root, "input");
    for (int i = 0; i < config_count(inputs); i++) {
        struct config_value ragged = config_get(config_at(inputs, i), "allow_ragged_batch");
        if (json_is_true(ragged.json) && !refuse(t, ragged, "inferd joins no ragged inputs"))
            return false;
    }
    return true;
}

/* ---- Batching -------------------------------------------------------------------------------- */

static void set_batching(const struct translation *t, const char *key, struct config_value from,
                         int64_t most)
{
    int64_t number = json_integer_value(from.json);
    if (number > most)
        text_printf(t->warnings, "%s:%d: %s is cut to %" PRId64 "\n", t->config->file.files->path,
                    config_line(from), from.path, most);
    if (number > 0)
        layer_set(t->layer, "batching", key, json_integer(min_i64(number, most)), from);
}

static void translate_batching(const struct translation *t)
{
    struct config_value block = config_get(t->root, "dynamic_batching");
    struct config_value sizes = config_get(block, "preferred_batch_size"), least = {0};
    struct config_value policy = config_get(block, "default_queue_policy");
    struct config_value timeout = config_get(policy, "default_timeout_microseconds");
    for (int i = 0; i < config_count(sizes); i++)
        if (!i ||
            json_integer_value(json_array_get(sizes.json, i)) < json_integer_value(least.json))
            least = config_at(sizes, i);
    set_batching(t, "max_size", config_get(t->root, "max_batch_size"), MAX_BATCH_SIZE);
    set_batching(t, "preferred_size", least, MAX_BATCH_SIZE);
    set_batching(t, "max_wait_us", config_get(block, "max_queue_delay_microseconds"),
                 MAX_BATCH_WAIT_US);
    set_batching(t, "default_priority", config_get(block, "default_priority_level"), INT64_MAX);
    set_batching(t, "max_queue_size", config_get(policy, "max_queue_size"), INT_MAX);
    if (strcmp(string_at(policy.json, "timeout_action"), "DELAY") == 0)
        warn_idle(t, config_get(policy, "timeout_action"), "a late request keeps its place");
    else
        set_batching(t, "max_queue_us", timeout, MAX_QUEUE_US);
}

/* ---- Devices --------------------------------------------------------------------------------- */

static int count_gpus(struct error *why_none)
{
    struct gpu_survey survey;
    error_set(why_none, ERROR_NOT_FOUND, "there is none");
    return gpu_survey(&survey, why_none) ? (int)min_i64(survey.count, MAX_DEVICES) : 0;
}

/* A group of KIND_AUTO takes its GPUs if all are there, and otherwise the CPU. */
static bool add_group(const struct translation *t, struct config_value group, uint64_t *gpus,
                      bool *uses_cpu)
{
    const char *kind = string_at(group.json, "kind");
    struct config_value list = config_get(group, "gpus");
    bool needs_gpu = strcmp(kind, "KIND_GPU") == 0;
    *uses_cpu |= strcmp(kind, "KIND_CPU") == 0;
    if (strcmp(kind, "KIND_MODEL") == 0)
        warn_idle(t, config_get(group, "kind"), "see \"placement\" in config.json");
    if (strcmp(kind, "KIND_CPU") == 0 || strcmp(kind, "KIND_MODEL") == 0 ||
        (!needs_gpu && !config_count(list)))
        return true;
    struct error why_none;
    int count = count_gpus(&why_none);
    if (count == 0 && needs_gpu)
        return refuse(t, config_get(group, "kind"), "KIND_GPU needs a GPU: %.600s",
                      why_none.message);
    uint64_t named = config_count(list) || count == 0 ? 0 : UINT64_MAX >> (MAX_DEVICES - count);
    for (int i = 0; i < config_count(list); i++) {
        int64_t index = json_integer_value(json_array_get(list.json, i));
        *uses_cpu |= !needs_gpu && (index < 0 || index >= count);
        if (index < 0 || index >= count)
            return !needs_gpu ||
                   refuse(t, list, "there is no GPU %d; the last is %d", (int)index, count - 1);
        named |= UINT64_C(1) << index;
    }
    *gpus |= named;
    return true;
}

static bool translate_devices(const struct translation *t, int cpu_count)
{
    struct config_value groups = config_get(t->root, "instance_group");
    const char *precision = string_at(t->layer->document->root, "precision");
    uint64_t gpus = 0;
    bool uses_cpu = false;
    if (groups.json && strcmp(precision, "int8") == 0 && !layer_is_covered(t->layer, "devices")) {
        warn_idle(t, groups, "the model's precision is for CPUs");
        return true;
    }
    for (int i = 0; i < config_count(groups) && !layer_is_covered(t->layer, "devices"); i++) {
        struct config_value group = config_at(groups, i);
        if (!json_is_true(json_object_get(group.json, "passive")) &&
            !add_group(t, group, &gpus, &uses_cpu))
            return false;
    }
    for (int i = 0; i < MAX_DEVICES + (uses_cpu ? cpu_count : 0); i++) {
        bool is_gpu = i < MAX_DEVICES;
        if (!is_gpu || gpus >> i & 1)
            layer_append(t->layer, "devices",
                         json_sprintf("%s:%d", is_gpu ? "gpu" : "cpu", i % MAX_DEVICES), groups);
    }
    return true;
}

/* ---- Parameters ------------------------------------------------------------------------------ */

static bool set_threads(const struct translation *t, const char *key, struct config_value parameter)
{
    const char *digits = string_at(parameter.json, "string_value");
    char *end;
    long count = strtol(digits, &end, 10);
    if (end == digits || *end || count < 0)
        return refuse(t, parameter, "expected a count of threads, but got \"%.40s\"", digits);
    layer_set(t->layer, NULL, key, json_integer(min_i64(count, CPU_SETSIZE)), parameter);
    return true;
}

static bool translate_parameter(const struct translation *t, struct config_value all,
                                const char *key)
{
    struct config_value parameter = config_get(all, key);
    const char *value = string_at(parameter.json, "string_value");
    const char *mode = string_at(json_object_get(all.json, "execution_mode"), "string_value");
    if (strcmp(key, "intra_op_thread_count") == 0 || strcmp(key, "TF_NUM_INTRA_THREADS") == 0)
        return set_threads(t, "intra_op_threads", parameter);
    if (strcmp(key, "inter_op_thread_count") == 0 && strcmp(mode, "1") == 0)
        return set_threads(t, "inter_op_threads", parameter);
    if (strcmp(key, "TF_GRAPH_TAG") == 0)
        return strcmp(value, "serve") == 0 ||
               refuse(t, parameter, "inferd loads the graph with the tag \"serve\"");
    if (strcmp(key, "TF_INIT_OPS_FILE") == 0)
        return refuse(t, parameter, "inferd runs only the graph's own initializers");
    if (strcmp(key, "TF_SIGNATURE_DEF") == 0)
        layer_set(t->layer, NULL, "signature", json_string(value), parameter);
    /* The second is for Ultralytics's client. */
    else if (strcmp(key, "execution_mode") != 0 && strcmp(key, "metadata") != 0)
        warn_idle(t, parameter, "it is only shown at /config");
    return true;
}

/* ---- Ensembles ------------------------------------------------------------------------------- */

static json_t *describe_port(const struct translation *t, struct config_value port)
{
    struct shape shape;
    bool has_rows = integer_at(t->root.json, "max_batch_size") > 0;
    const char *name = string_at(port.json, "name");
    if (!triton_dtype(port.json) || !config_get(port, "dims").json)
        return json_string(name);
    if (!triton_shape(config_get(port, "dims"), has_rows, &shape, t->error))
        return NULL;
    json_t *dims = json_array();
    for (int axis = 0; axis < shape.rank; axis++)
        t->layer->lacks_memory |= json_array_append_new(dims, json_integer(shape.dims[axis])) != 0;
    return json_pack("{ss ss so sO*}", "name", name, "datatype",
                     dtype_name(triton_dtype(port.json)), "shape", dims, "optional",
                     json_object_get(port.json, "optional"));
}

static json_t *describe_step(const struct translation *t, struct config_value step)
{
    (void)t;
    json_t *version = json_object_get(step.json, "model_version");
    return json_pack("{ss sO* sO* sO*}", "model", string_at(step.json, "model_name"), "version",
                     json_integer_value(version) >= 0 ? version : NULL, "inputs",
                     json_object_get(step.json, "input_map"), "outputs",
                     json_object_get(step.json, "output_map"));
}

static bool translate_list(const struct translation *t, const char *key, struct config_value list,
                           json_t *(*describe)(const struct translation *, struct config_value))
{
    json_t *items = json_array();
    bool ok = true;
    for (int i = 0; ok && i < config_count(list); i++) {
        ok = json_array_append_new(items, describe(t, config_at(list, i))) == 0;
        layer_note_line(t->layer, config_at(list, i), "pipeline.%s[%d]", key, i);
    }
    layer_set(t->layer, "pipeline", key, items, list);
    return ok || (!t->error->code && error_no_memory(t->error));
}

static bool translate_ensemble(const struct translation *t)
{
    struct config_value block = config_get(t->root, "ensemble_scheduling");
    if (!block.json || layer_is_covered(t->layer, "pipeline"))
        return true;
    layer_note_line(t->layer, block, "pipeline");
    *t->error = (struct error){0};
    return translate_list(t, "inputs", config_get(t->root, "input"), describe_port) &&
           translate_list(t, "outputs", config_get(t->root, "output"), describe_port) &&
           translate_list(t, "steps", config_get(block, "step"), describe_step);
}

bool triton_translate(const struct triton_config *config, struct layer *layer, int cpu_count,
                      struct text *warnings, struct error *error)
{
    struct translation t = {config, config_root(&config->file), layer, warnings, error};
    if (!check_supported(&t) || !translate_ensemble(&t))
        return false;
    if (cpu_count == 0)
        return true;
    if (triton_is_ensemble(config)) {
        for (const char *const *key = CONFIG_NAMES("instance_group", "model_warmup", "parameters");
             *key; key++)
            if (config_get(t.root, *key).json)
                warn_idle(&t, config_get(t.root, *key), "give it to the ensemble's members");
        set_batching(&t, "max_size", config_get(t.root, "max_batch_size"), MAX_BATCH_SIZE);
        return true;
    }
    translate_batching(&t);
    struct config_value parameters = config_get(t.root, "parameters");
    const char *key;
    json_t *member;
    json_object_foreach(parameters.json, key, member) {
        if (!translate_parameter(&t, parameters, key))
            return false;
    }
    return translate_devices(&t, cpu_count);
}
