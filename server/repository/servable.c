#include "server/processing/processor.h"
#include "server/repository/ensemble.h"
#include "server/repository/labels.h"
#include "server/repository/load.h"
#include "server/repository/own/own.h"
#include "server/repository/repertoire.h"
#include "server/repository/replicas.h"
#include "server/repository/triton_ports.h"

#include <stdatomic.h>
#include <stdlib.h>

/* What a signature's pointers lead to. */
struct backing {
    struct replicas replicas;
    struct batching batching;
    struct queue *queue;
    struct ensemble ensemble;
};

struct loaded {
    struct servable servable; /* first, so that either leads to the other */
    atomic_int references;
    struct arena arena;
    struct metrics *metrics;
    struct string_list labels;
    int backing_count;
    struct backing *backings;
};

struct load {
    struct loaded *loaded;
    const struct repository_options *options;
    const char *name;
    const struct manifest *manifest;
    const struct model_config *config;
    struct load_report *report;
    struct error *error;
    const struct member_search *member_search;

    struct own_layer own;
    struct servable *members[MAX_MEMBERS]; /* references, while an ensemble is fitted to them */

    /* The one that is being built. */
    struct signature *signature;
    struct backing *backing;
};

struct servable *servable_retain(struct servable *servable)
{
    atomic_fetch_add(&((struct loaded *)servable)->references, 1);
    return servable;
}

void servable_release(struct servable *servable)
{
    struct loaded *loaded = (struct loaded *)servable;
    if (!loaded || atomic_fetch_sub(&loaded->references, 1) > 1)
        return;
    for (int i = 0; i < loaded->backing_count; i++) {
        queue_free(loaded->backings[i].queue);
        replicas_free(&loaded->backings[i].replicas);
    }
    metrics_release(loaded->metrics, servable->series);
    json_decref(servable->triton_config);
    arena_free(&loaded->arena);
    free(loaded);
}

struct servable_usage servable_usage(const struct servable *servable)
{
    const struct loaded *loaded = (const struct loaded *)servable;
    struct servable_usage usage = {0};
    for (int b = 0; b < loaded->backing_count; b++) {
        const struct replicas *replicas = &loaded->backings[b].replicas;
        for (int i = 0; i < replicas->model_count; i++) {
            struct plan_counts plans = model_plan_counts(replicas->models[i]);
            usage.weight_bytes += model_info(replicas->models[i])->weight_bytes;
            usage.plans.hits += plans.hits;
            usage.plans.misses += plans.misses;
        }
    }
    return usage;
}

/* ---- Loading --------------------------------------------------------------------------------- */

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
        load->members[m] =
            members_find(load->member_search, member->model, member->version, load->error);
        if (!load->members[m])
            return false;
    }
    if (!ensemble_fit(ensemble, load->members, arena, load->error)) {
        config_blame(block, load->error);
        return false;
    }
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
    if (is_default(load) && asked->takes_texts &&
        !batching_find_text_rule(&backing->batching, signature->model, asked->precision,
                                 &loaded->arena, load->error))
        return false;
    return true;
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

static bool load_signature(struct load *load)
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

/* Swaps the signature that the config names with the first. */
static bool choose_default(const struct load *load, struct signature_list *list)
{
    struct arena *arena = &load->loaded->arena;
    const char **names = arena_new(arena, const char *, list->count + 1);
    memcpy(names, list->names, list->count * sizeof *names);
    int chosen = 0;
    if (!config_choice(config_get(config_root(&load->config->document), "signature"), names,
                       &chosen, load->error))
        return false;
    names[0] = list->names[chosen];
    names[chosen] = list->names[0];
    list->names = names;
    if (!list->infos || chosen == 0)
        return true;
    struct signature_info *infos = arena_new(arena, struct signature_info, list->count);
    int *firsts = arena_new(arena, int, list->count); /* of each function, plus 1 */
    for (int i = 0; i < list->count; i++) {
        infos[i] = list->infos[i == 0 ? chosen : i == chosen ? 0 : i];
        int *first = &firsts[infos[i].same_as];
        *first = *first ?: i + 1;
        infos[i].same_as = *first - 1;
    }
    list->infos = infos;
    return true;
}

static bool list_signatures(void *context)
{
    struct load *load = context;
    struct loaded *loaded = load->loaded;
    struct arena *arena = &loaded->arena;
    static const char *const DEFAULT_NAME = "serving_default";
    struct signature_list list = {1, &DEFAULT_NAME};
    if (!load->manifest->is_ensemble &&
        !model_signatures(load->manifest->parts[PART_WEIGHTS].path, arena, &list, load->error))
        return false;
    if (!choose_default(load, &list))
        return false;
    loaded->servable.name = arena_printf(arena, "%s", load->name);
    loaded->servable.signature_names =
        names_index(list.names, list.count, sizeof *list.names, arena);
    loaded->servable.signatures = load->signature = arena_new(arena, struct signature, list.count);
    loaded->backings = load->backing = arena_new(arena, struct backing, list.count);
    loaded->backing_count = list.count;
    for (int i = 0; i < list.count; i++)
        load->signature[i] =
            (struct signature){list.names[i], .declared = list.infos ? &list.infos[i] : NULL};
    return true;
}

/* A second name for a function has the same model, queue and pipeline as the first. */
static bool share_signature(const struct load *load, const struct signature *signatures)
{
    struct signature *signature = load->signature, own = *signature;
    if (!own.declared || &signatures[own.declared->same_as] == signature)
        return false;
    *signature = signatures[own.declared->same_as];
    signature->name = own.name;
    signature->declared = own.declared;
    return true;
}

/* It goes on after one that is unsupported, so that the report has what the others lack too. */
static bool load_signatures(struct load *load)
{
    const struct signature *signatures = load->signature;
    const struct text *unsupported = &load->report->unsupported;
    struct error refusal = {0};
    for (int i = 0; i < load->loaded->backing_count; i++, load->signature++, load->backing++) {
        if (share_signature(load, signatures) || load_signature(load))
            continue;
        if (load->error->code == ERROR_UNSUPPORTED && unsupported->length > 0)
            refusal = *load->error;
        else if (refusal.code)
            break;
        else
            return i > 0 && error_wrap(load->error, "signature '%s'", load->signature->name);
    }
    if (refusal.code)
        *load->error = refusal;
    return !refusal.code;
}

static bool load_all(struct load *load)
{
    struct loaded *loaded = load->loaded;
    const char *labels_path = manifest_labels_path(load->manifest);
    const struct triton_config *triton = &load->config->triton;
    if (triton->file.root && !(loaded->servable.triton_config = triton_copy(triton)))
        return error_no_memory(load->error);
    const char *name = string_at(triton->file.root, "name");
    if (*name && strcmp(name, load->name) != 0)
        triton_warn_idle(config_get(config_root(&triton->file), "name"),
                         "a model is named for its folder", &load->report->warnings);
    if (!load->config->has_peer_policy)
        json_object_del(loaded->servable.triton_config, "version_policy");
    if ((labels_path && !labels_read(labels_path, &loaded->labels, &loaded->arena, load->error)) ||
        !arena_guard(&loaded->arena, list_signatures, load, load->error))
        return false;
    return load_signatures(load);
}

struct servable *servable_load(const struct version_load *version,
                               const struct model_config *config, struct error *error)
{
    const struct repository_options *options = version->options;
    const struct manifest *manifest = version->manifest;
    struct loaded *loaded = calloc(1, sizeof *loaded);
    if (!loaded) {
        error_no_memory(error);
        return NULL;
    }
    loaded->references = 1;
    loaded->metrics = options->metrics;
    loaded->servable.version = manifest->version;
    loaded->servable.precision = PRECISION_NAMES[config->options.precision];
    struct load load = {loaded, options,         version->name, manifest,
                        config, version->report, error,         &version->members};
    bool ok = load_all(&load);
    own_layer_free(&load.own);
    scheduler_take_gpu_warnings(options->scheduler, &load.report->warnings);
    if (ok)
        return &loaded->servable;
    scheduler_report(options->scheduler, error);
    servable_release(&loaded->servable);
    return NULL;
}
