/* Builds one signature of a servable: its model or ensemble, its queue, and its pipeline. */
#include "server/repository/servable/signature.h"

#include "server/processing/processor.h"
#include "server/repository/servable/loaded.h"
#include "server/repository/servable/repertoire.h"
#include "server/repository/servable/triton_ports.h"
#include "server/scheduler/trials.h"

/* Labels, and blocks that name inputs and outputs, are about the default signature. */
static bool is_default(const struct load *load)
{
    return load->backing == load->loaded->backings;
}

static void keep_own_labels(const struct load *load)
{
    struct loaded *loaded = load->loaded;
    struct string_list *labels = &loaded->labels;
    labels->count = (int)json_array_size(load->own.labels);
    labels->items = arena_new(&loaded->arena, const char *, labels->count);
    for (int i = 0; i < labels->count; i++)
        labels->items[i] = arena_printf(&loaded->arena, "%s",
                                        json_string_value(json_array_get(load->own.labels, i)));
}

/* What a model's own files mean depends on its inputs and outputs, so they are read only now. */
static bool bind_default(struct load *load, const struct triton_ports *ports,
                         struct binding *binding)
{
    const struct manifest *manifest = load->manifest;
    const char *labels_path = manifest_labels_path(manifest);
    struct own_source source = {manifest->folder, manifest->parts[PART_WEIGHTS].path, &ports->outer,
                                !labels_path};
    if (!own_layer_read(&load->own, &source, &load->config->document, binding->warnings,
                        load->error))
        return false;
    if (load->own.labels)
        keep_own_labels(load);
    binding->labels = &load->loaded->labels;
    binding->labels_path = labels_path ?: load->own.labels_path;
    binding->folder = manifest->folder;
    if (!triton_ports_bind(ports, binding))
        return false;
    load->loaded->servable.label_count = binding->labels->count;
    struct config_value root = config_root(&load->own.document);
    if (!task_read(config_get(root, "task"), &binding->pipeline->task, load->error))
        return false;
    return model_config_check_blocks(root, load->error);
}

static bool build_pipeline(void *context)
{
    struct load *load = context;
    struct arena *arena = &load->loaded->arena;
    struct pipeline *pipeline = &load->signature->pipeline;
    const struct ensemble *ensemble = load->signature->ensemble;
    static const struct triton_config no_triton;
    struct triton_ports ports = {is_default(load) ? &load->config->triton : &no_triton,
                                 load->manifest,
                                 load->signature,
                                 is_default(load) ? load->loaded->servable.triton_config : NULL,
                                 arena,
                                 &load->report->warnings,
                                 load->error};
    if (!triton_ports_start(&ports, pipeline))
        return false;

    static const struct config no_config;
    static const struct string_list no_labels;
    struct binding binding = {pipeline,
                              arena,
                              &no_labels,
                              .has_rows = signature_max_batch_size(load->signature) > 0,
                              .runs_texts = load->signature->batching->texts != NULL,
                              .model = load->signature->model,
                              .warnings = &load->report->warnings,
                              .error = load->error};
    if (is_default(load) && !bind_default(load, &ports, &binding))
        return false;
    pipeline->is_task_said = pipeline->task != TASK_NONE;
    struct config_value root = config_root(is_default(load) ? &load->own.document : &no_config);
    for (int i = 0; i < PROCESSOR_COUNT; i++)
        if (!PROCESSORS[i]->bind(config_get(root, PROCESSORS[i]->key), &binding))
            return false;
    if (ensemble && !config_get(root, "image").json)
        ensemble_pass_files(ensemble, pipeline);
    return ensemble || triton_warm_up(&ports, load->backing->replicas.models,
                                      load->backing->replicas.model_count);
}

static bool fit_ensemble(void *context)
{
    struct load *load = context;
    struct ensemble *ensemble = &load->backing->ensemble;
    struct arena *arena = &load->loaded->arena;
    struct config_value root = config_root(&load->config->document);
    struct config_value block = config_get(root, ENSEMBLE_KEY);
    if (!block.json)
        return config_fail(block, load->error, "it is needed, as the model has no file");
    if (!ensemble_read(ensemble, block, arena, load->error))
        return false;
    for (int m = 0; m < ensemble->member_count; m++) {
        const struct member *member = &ensemble->members[m];
        load->members[m] = load->member_search->find(load->member_search, member->model,
                                                     member->version, load->error);
        if (!load->members[m])
            return false;
    }
    if (!ensemble_fit(ensemble, load->members, arena, load->error))
        return config_wrap(block, load->error);
    ensemble_warn_of_keys(root, &load->report->warnings);
    load->backing->batching =
        (struct batching){&ensemble->info, ensemble->info.batchable ? ROWS_MERGED : ROWS_WHOLE,
                          ensemble->info.batchable ? load->config->batching.max_size : 1};
    load->signature->ensemble = ensemble;
    return true;
}

static bool load_ensemble(struct load *load)
{
    bool ok = arena_guard(&load->loaded->arena, fit_ensemble, load, load->error);
    for (int m = 0; m < MAX_MEMBERS; m++)
        servable_release(load->members[m]);
    return ok;
}

static bool load_model(struct load *load)
{
    struct loaded *loaded = load->loaded;
    struct signature *signature = load->signature;
    struct backing *backing = load->backing;
    struct replicas *replicas = &backing->replicas;
    struct scheduler *scheduler = load->options->scheduler;
    struct config_value block = config_get(config_root(&load->config->document), ENSEMBLE_KEY);
    if (block.json)
        return config_fail(block, load->error,
                           "a pipeline has no weights of its own; give %s a folder to itself, and "
                           "make it a step",
                           basename(load->manifest->parts[PART_WEIGHTS].path));
    if (!replicas_load(replicas, scheduler, load->manifest->parts[PART_WEIGHTS].path,
                       signature->name, load->config, load->report, load->error))
        return false;
    signature->devices = replicas->devices;
    signature->model_device = replicas->first_device;
    signature->model = replicas->by_device[replicas->first_device];
    model_config_bind_batching(load->config, signature->model, &backing->batching,
                               &load->report->warnings);
    if (is_default(load) &&
        !model_config_bind_padding(load->config, signature->model, &backing->batching,
                                   &loaded->arena, load->error))
        return false;
    const struct model_options *asked = &load->config->options;
    return !is_default(load) || !asked->takes_texts ||
           batching_find_text_rule(&backing->batching, signature->model, asked->precision,
                                   &loaded->arena, load->error);
}

static bool rehearse(const struct load *load)
{
    struct config_value list = config_get(config_root(&load->config->document), "typical_shapes");
    struct repertoire repertoire;
    struct arena arena = {0};
    bool ok =
        repertoire_find(&repertoire, load->signature,
                        is_default(load) ? list : (struct config_value){0}, &arena, load->error) &&
        queue_rehearse(load->backing->queue, &load->backing->batching, &repertoire,
                       &load->report->warnings, load->error);
    arena_free(&arena);
    return ok;
}

bool signature_load(struct load *load)
{
    struct loaded *loaded = load->loaded;
    struct signature *signature = load->signature;
    struct backing *backing = load->backing;
    signature->batching = &backing->batching;
    if (!(load->manifest->is_ensemble ? load_ensemble : load_model)(load))
        return false;
    struct servable *servable = &loaded->servable;
    if (!servable->series)
        servable->series = metrics_acquire(loaded->metrics, load->name, servable->version);
    struct queue_options options = {&backing->batching, backing->replicas.by_device,
                                    load->config->threads, servable->series};
    signature->queue = backing->queue = queue_create(load->options->scheduler, &options);
    if (!servable->series || !signature->queue)
        return error_no_memory(load->error);
    return arena_guard(&loaded->arena, build_pipeline, load, load->error) &&
           (!signature->model || rehearse(load));
}
