#include "server/repository/labels.h"
#include "server/repository/load.h"
#include "server/repository/replicas.h"

#include <stdatomic.h>
#include <stdlib.h>

struct loaded {
    struct servable servable; /* first, so that either leads to the other */
    atomic_int references;
    struct arena arena;
    struct metrics *metrics;
    struct image_config image;
    struct batching batching;
    struct replicas replicas;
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
    queue_free(servable->queue);
    metrics_release(loaded->metrics, servable->series);
    replicas_free(&loaded->replicas);
    arena_free(&loaded->arena);
    free(loaded);
}

struct servable_usage servable_usage(const struct servable *servable)
{
    const struct loaded *loaded = (const struct loaded *)servable;
    struct servable_usage usage = {0};
    for (int i = 0; i < loaded->replicas.model_count; i++) {
        struct plan_counts plans = model_plan_counts(loaded->replicas.models[i]);
        usage.weight_bytes += model_info(loaded->replicas.models[i])->weight_bytes;
        usage.plans.hits += plans.hits;
        usage.plans.misses += plans.misses;
    }
    return usage;
}

static bool configure(struct loaded *loaded, const char *labels_path,
                      const struct model_config *config, struct text *warnings, struct error *error)
{
    struct servable *servable = &loaded->servable;
    servable->replicas = loaded->replicas.by_device;
    servable->model_device = loaded->replicas.first_device;
    servable->model = servable->replicas[servable->model_device];
    servable->info = model_info(servable->model);
    servable->devices = loaded->replicas.devices;
    servable->precision = PRECISION_NAMES[config->options.precision];
    loaded->image = config->image;
    servable->image = &loaded->image;
    servable->batching = &loaded->batching;
    if (!model_config_bind_image(config, servable->info, warnings, error) ||
        !model_config_bind_batching(config, servable->model, &loaded->batching, &loaded->arena,
                                    warnings, error))
        return false;
    servable->max_batch_size = loaded->batching.rule == ROWS_MERGED ? loaded->batching.max_size : 0;
    servable->runs_row_by_row = loaded->batching.rule == ROWS_ONE_BY_ONE;
    servable->classify = config->classify;
    return (!labels_path || labels_read(labels_path, &servable->labels, &loaded->arena, error)) &&
           classify_config_bind(config_get(config_root(&config->document), "classify"),
                                servable->info, &servable->labels, labels_path, &servable->classify,
                                warnings, error);
}

static bool open_queue(struct loaded *loaded, struct scheduler *scheduler, const char *name,
                       int threads, struct error *error)
{
    struct servable *servable = &loaded->servable;
    servable->name = arena_printf(&loaded->arena, "%s", name);
    servable->series = metrics_acquire(loaded->metrics, name, servable->version);
    struct queue_options options = {&loaded->batching, servable->replicas, threads,
                                    servable->series};
    servable->queue = queue_create(scheduler, &options);
    return (servable->name && servable->series && servable->queue) || error_no_memory(error);
}

struct servable *servable_load(const struct repository_options *options, const char *name,
                               const struct manifest *manifest, const struct model_config *config,
                               struct load_report *report, struct error *error)
{
    struct loaded *loaded = calloc(1, sizeof *loaded);
    if (!loaded) {
        error_no_memory(error);
        return NULL;
    }
    loaded->references = 1;
    loaded->metrics = options->metrics;
    loaded->servable.version = manifest->version;
    if (replicas_load(&loaded->replicas, options->scheduler, manifest->parts[PART_WEIGHTS].path,
                      config, report, error) &&
        configure(loaded, manifest_labels_path(manifest), config, &report->warnings, error) &&
        open_queue(loaded, options->scheduler, name, config->threads, error))
        return &loaded->servable;
    scheduler_report(options->scheduler, error);
    servable_release(&loaded->servable);
    return NULL;
}
