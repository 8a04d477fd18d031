#include "server/repository/config/model_config.h"

#include "server/processing/processor.h"
#include "server/repository/config/config_files.h"
#include "server/repository/scan/manifest.h"

#include <limits.h>
#include <pthread.h>
#include <string.h>

enum { DEFAULT_MAX_SIZE = 32, MAX_LIST_ITEMS = 1024 };

const char *const PRECISION_NAMES[] = {
    [PRECISION_FP32] = "fp32", [PRECISION_BF16] = "bf16", [PRECISION_TF32] = "tf32",
    [PRECISION_FP16] = "fp16", [PRECISION_INT8] = "int8", NULL};

static const char *all_keys[] = {
#define PROCESSOR(name) NULL, /* for its key */
#include "server/processing/processors.def"
#undef PROCESSOR
    "task",
    "batching",
    "devices",
    "placement",
    "intra_op_threads",
    "inter_op_threads",
    "precision",
    "gpu_check",
    "typical_shapes",
    "disabled_passes",
    "memory_limit_bytes",
    "version_policy",
    "version_labels",
    "traffic",
    ENSEMBLE_KEY,
    "signature",
    "overridable",
    "allow_newer_opset",
    "allow_zero_weights",
    NULL,
};

static void gather_keys(void)
{
    for (int i = 0; i < PROCESSOR_COUNT; i++)
        all_keys[i] = PROCESSORS[i]->key;
}

const char *const *model_config_keys(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, gather_keys);
    return all_keys;
}

static bool read_batching(struct config_value block, struct batching *batching, struct error *error)
{
    batching->max_size = DEFAULT_MAX_SIZE;
    if (!config_object(block,
                       CONFIG_NAMES("max_size", "max_tokens", "max_wait_us", "adaptive", "padding",
                                    "preferred_size", "max_queue_size", "max_queue_us",
                                    "default_priority"),
                       error) ||
        !config_object(config_get(block, "padding"),
                       CONFIG_NAMES("mask", "values", "bucket", "trim"), error) ||
        !config_int(config_get(block, "max_size"), 1, MAX_BATCH_SIZE, &batching->max_size, error) ||
        !config_int(config_get(block, "preferred_size"), 0, MAX_BATCH_SIZE,
                    &batching->preferred_size, error) ||
        !config_int(config_get(block, "max_queue_size"), 0, INT_MAX, &batching->max_queue_size,
                    error) ||
        !config_int64(config_get(block, "max_queue_us"), 0, MAX_QUEUE_US, &batching->max_queue_us,
                      error) ||
        !config_int64(config_get(block, "default_priority"), 0, INT64_MAX,
                      &batching->default_priority, error) ||
        !config_int(config_get(block, "max_tokens"), 1, 1 << 20, &batching->max_tokens, error) ||
        !config_int64(config_get(block, "max_wait_us"), 0, MAX_BATCH_WAIT_US,
                      &batching->max_wait_us, error))
        return false;
    /* Whoever asks to wait for a batch wants all that was waited for to go into it. */
    batching->is_adaptive = batching->max_wait_us == 0;
    return config_bool(config_get(block, "adaptive"), &batching->is_adaptive, error);
}

static bool read_device(struct config_value value, int cpu_count, struct device_name *device,
                        struct device_set *set, struct error *error)
{
    const char *name = "";
    return config_string(value, &name, error) &&
           (device_name_read(name, cpu_count, device, set, error) || config_wrap(value, error));
}

/* A model in int8 can only be meant for CPUs, whatever the server's default. */
static bool read_devices(struct config_value root, int cpu_count, struct model_config *config,
                         struct error *error)
{
    struct config_value list = config_get(root, "devices");
    const char *precision = json_string_value(config_get(root, "precision").json) ?: "";
    int count = 0;
    if (!config_list(list, 1, MAX_LIST_ITEMS, &count, error))
        return false;
    for (int i = 0; i < count; i++) {
        const char *name = "";
        if (!config_string(config_at(list, i), &name, error))
            return false;
        if (!device_set_add(&config->devices, name, cpu_count, error))
            return config_wrap(config_at(list, i), error);
    }
    config->has_default_devices = count == 0;
    bool is_int8 = strcmp(precision, PRECISION_NAMES[PRECISION_INT8]) == 0;
    return count > 0 || device_set_read(&config->devices, is_int8 ? NULL : config->default_devices,
                                        cpu_count, error);
}

/* jansson keeps an object's keys in the order of the file. */
static bool read_placement(struct config_value block, int cpu_count, struct model_config *config,
                           struct error *error)
{
    if (!config_object(block, NULL, error))
        return false;
    config->placements =
        arena_new(&config->arena, struct named_placement, json_object_size(block.json));
    if (!config->placements)
        return error_no_memory(error);
    const char *glob;
    json_t *member;
    json_object_foreach(block.json, glob, member) {
        if (json_is_null(member))
            continue;
        struct named_placement *placement = &config->placements[config->placement_count++];
        placement->glob = glob;
        if (!read_device(config_get(block, glob), cpu_count, &placement->device,
                         &config->placed_devices, error))
            return false;
    }
    return true;
}

static bool is_for_cpus(enum precision precision)
{
    return precision == PRECISION_INT8;
}

enum precision model_config_precision(const struct model_config *config, bool is_gpu)
{
    bool uses_gpu = is_gpu || config->placed_devices.gpus;
    bool suits = config->options.precision == PRECISION_BF16 ||
                 uses_gpu != is_for_cpus(config->options.precision);
    return suits ? config->options.precision : PRECISION_FP32;
}

static bool read_precision(struct config_value value, struct model_config *config,
                           struct error *error)
{
    int choice = PRECISION_FP32;
    if (!config_choice(value, PRECISION_NAMES, &choice, error))
        return false;
    enum precision precision = config->options.precision = choice;
    if ((config->devices.cpus && model_config_precision(config, false) == precision) ||
        (config->devices.gpus && model_config_precision(config, true) == precision))
        return true;
    if (is_for_cpus(precision))
        return config_fail(value, error,
                           "\"%s\" is for CPUs alone, and the model runs on GPUs, which have "
                           "\"fp32\", \"tf32\", \"fp16\" and \"bf16\"",
                           PRECISION_NAMES[precision]);
    return config_fail(value, error,
                       "\"%s\" is for GPUs, and the model's devices are CPUs, which have "
                       "\"fp32\", \"bf16\" and \"int8\"",
                       PRECISION_NAMES[precision]);
}

static bool read_engine_options(struct config_value root, struct model_config *config,
                                struct error *error)
{
    struct config_value passes = config_get(root, "disabled_passes");
    int count = 0;
    if (json_is_string(passes.json))
        config->options.disabled_passes = json_string_value(passes.json);
    else if (!config_list(passes, 0, MAX_LIST_ITEMS, &count, error))
        return false;
    for (int i = 0; i < count; i++) {
        const char *name = "", **all = &config->options.disabled_passes;
        if (!config_string(config_at(passes, i), &name, error))
            return false;
        if (!(*all = arena_printf(&config->arena, "%s%s%s", i ? *all : "", i ? "," : "", name)))
            return error_no_memory(error);
    }
    int64_t limit_bytes = 0;
    bool checks_gpu = true;
    if (!config_bytes(config_get(root, "memory_limit_bytes"), 0, INT64_MAX, &limit_bytes, error) ||
        !config_bool(config_get(root, "gpu_check"), &checks_gpu, error) ||
        !config_bool(config_get(root, "allow_newer_opset"), &config->options.allow_newer_opset,
                     error))
        return false;
    config->options.skip_gpu_check = !checks_gpu;
    config->options.memory_limit_bytes = limit_bytes;
    config->batching.max_output_bytes = limit_bytes ?: INT64_MAX;
    return true;
}

static bool read_overridable(struct config_value list, struct model_config *config,
                             struct error *error)
{
    struct model_options *options = &config->options;
    if (!config_list(list, 0, MAX_LIST_ITEMS, &options->overridable_count, error))
        return false;
    const char **names = arena_new(&config->arena, const char *, options->overridable_count);
    if (!(options->overridable = names))
        return error_no_memory(error);
    for (int i = 0; i < options->overridable_count; i++)
        if (!config_string(config_at(list, i), &names[i], error))
            return false;
    return true;
}

bool model_config_is_block(const char *key, struct config_value value)
{
    struct error unused;
    if (json_object_size(value.json) == 0)
        return false;
    for (int i = 0; i < PROCESSOR_COUNT; i++)
        if (is_near_name(key, PROCESSORS[i]->key) && PROCESSORS[i]->check(value, &unused))
            return true;
    return is_near_name(key, "batching") && read_batching(value, &(struct batching){0}, &unused);
}

static bool read_document(struct model_config *config, struct config_paths paths,
                          const struct string_list *overrides, int cpu_count, struct error *error)
{
    if (!config_files_read(&config->document, paths, &config->warnings, error) ||
        !config_override(&config->document, overrides, error) ||
        !model_config_add_peers(config, paths, cpu_count, error))
        return false;
    struct config_value root = config_root(&config->document);
    return config_object(root, model_config_keys(), error) &&
           policy_read(&config->policy, root, &config->arena, error);
}

bool model_config_read_versions(struct model_config *config, struct config_paths paths,
                                const struct string_list *overrides, struct error *error)
{
    return read_document(config, paths, overrides, 0, error);
}

bool model_config_check_blocks(struct config_value root, struct error *error)
{
    for (int i = 0; i < PROCESSOR_COUNT; i++)
        if (!PROCESSORS[i]->check(config_get(root, PROCESSORS[i]->key), error))
            return false;
    return true;
}

bool model_config_read(struct model_config *config, struct config_paths paths,
                       const struct string_list *overrides, int cpu_count, struct error *error)
{
    if (!read_document(config, paths, overrides, cpu_count, error))
        return false;
    struct config_value root = config_root(&config->document);
    enum task_kind task = TASK_NONE;
    if (!(paths.may_have_own_keys || model_config_check_blocks(root, error)) ||
        !task_read(config_get(root, "task"), &task, error))
        return false;
    config->options.takes_texts =
        paths.has_text_files || task_takes_text(task) || config_get(root, "text").json;
    config->options.omits_head =
        task == TASK_FEATURE_EXTRACTION || task == TASK_IMAGE_FEATURE_EXTRACTION;
    return read_batching(config_get(root, "batching"), &config->batching, error) &&
           read_devices(root, cpu_count, config, error) &&
           read_placement(config_get(root, "placement"), cpu_count, config, error) &&
           config_int(config_get(root, "intra_op_threads"), 0, CPU_SETSIZE, &config->threads,
                      error) &&
           config_int(config_get(root, "inter_op_threads"), 0, CPU_SETSIZE,
                      &config->options.inter_op_threads, error) &&
           read_precision(config_get(root, "precision"), config, error) &&
           read_engine_options(root, config, error) &&
           read_overridable(config_get(root, "overridable"), config, error) &&
           config_bool(config_get(root, "allow_zero_weights"), &config->allows_zero_weights, error);
}

void model_config_free(struct model_config *config)
{
    config_free(&config->document);
    config_free(&config->triton.file);
    text_free(&config->warnings);
    arena_free(&config->arena);
}
