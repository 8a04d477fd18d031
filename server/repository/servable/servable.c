/* The life of a servable: which signatures it has, and who still holds it. */
#include "server/repository/servable/labels.h"
#include "server/repository/servable/loaded.h"
#include "server/repository/servable/triton_ports.h"

#include <stdlib.h>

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

/* What a signature lacks becomes warnings, and the first of it the answer to its requests. */
static bool set_aside(void *context)
{
    const struct load *load = context;
    struct signature *signature = load->signature;
    struct text *unsupported = &load->report->unsupported;
    for (const char *line = unsupported->data; *line;) {
        int length = (int)strcspn(line, "\n");
        text_printf(&load->report->warnings, "signature '%.*s' is not served: %.*s\n",
                    (int)strcspn(signature->name, "\n"), signature->name, length, line);
        if (!signature->refusal)
            signature->refusal = arena_copy(&load->loaded->arena, line, length);
        line += length + (line[length] == '\n');
    }
    text_free(unsupported);
    return true;
}

/*
 * The default must be supported, and none may write state. Once the model is refused, the report
 * gets what the others lack too.
 */
static bool load_signatures(struct load *load)
{
    const struct signature *signatures = load->signature;
    const struct text *unsupported = &load->report->unsupported;
    struct error refusal = {0};
    for (int i = 0; i < load->loaded->backing_count; i++, load->signature++, load->backing++) {
        if (share_signature(load, signatures) || signature_load(load))
            continue;
        bool is_unsupported = load->error->code == ERROR_UNSUPPORTED && unsupported->length > 0;
        if (is_unsupported && (i == 0 || refusal.code || load->report->writes_state))
            refusal = *load->error;
        else if (refusal.code)
            break;
        else if (is_unsupported && arena_guard(&load->loaded->arena, set_aside, load, load->error))
            *load->error = (struct error){0};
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
    if (!load->config->policy.is_from_peer)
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
