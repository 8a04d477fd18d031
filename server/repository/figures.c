/* The metrics of each model: its loads, and the state of its versions. */
#include "server/metrics/exposition.h"
#include "server/repository/catalog.h"

enum figure {
    LOADS,
    LOAD_FAILURES,
    READY,
    SHARE,
    WEIGHT_BYTES,
    PLAN_HITS,
    PLAN_MISSES,
    FIGURE_COUNT
};

static const struct {
    const char *name, *type, *help;
} FIGURES[FIGURE_COUNT] = {
    {"inferd_model_loads_total", "counter", "Attempts to load a version of a model."},
    {"inferd_model_load_failures_total", "counter", "Those that failed."},
    {"inferd_model_ready", "gauge", "1 if the version is served, and 0 if it is not."},
    {"inferd_model_traffic_share", "gauge", "Its part of the requests that name no version."},
    {"inferd_model_memory_bytes", "gauge", "Weights, over all replicas."},
    {"inferd_plan_cache_hits_total", "counter", "Runs of input shapes that had a plan."},
    {"inferd_plan_cache_misses_total", "counter", "Runs of input shapes that needed one."},
};

static void write_figure(const struct entry *entry, enum figure figure, struct text *text)
{
    char labels[LABELS_BYTES];
    if (figure < READY) {
        exposition_sample(text, FIGURES[figure].name, exposition_labels(labels, entry->name, -1),
                          (double)(figure == LOADS ? entry->load_count : entry->failure_count));
        return;
    }
    for (int i = 0; i < entry->lineup.slot_count; i++) {
        const struct slot *slot = &entry->lineup.slots[i];
        if (!slot->servable && figure != READY)
            continue;
        struct servable_usage usage = {0};
        if (figure != READY)
            usage = servable_usage(slot->servable);
        const double values[] = {[READY] = slot->servable != NULL,
                                 [SHARE] = lineup_share(&entry->lineup, slot),
                                 [WEIGHT_BYTES] = (double)usage.weight_bytes,
                                 [PLAN_HITS] = (double)usage.plans.hits,
                                 [PLAN_MISSES] = (double)usage.plans.misses};
        exposition_sample(text, FIGURES[figure].name,
                          exposition_labels(labels, entry->name, slot->version), values[figure]);
    }
}

void repository_write_metrics(struct repository *repository, struct text *text)
{
    pthread_mutex_lock(&repository->lock);
    for (int figure = 0; figure < FIGURE_COUNT; figure++) {
        exposition_family(text, FIGURES[figure].name, FIGURES[figure].type, FIGURES[figure].help);
        for (int i = 0; i < repository->entry_count; i++)
            write_figure(repository->entries[i], figure, text);
    }
    pthread_mutex_unlock(&repository->lock);
}
