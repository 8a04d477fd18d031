/*
 * The repository's life, and the work of its loading thread. Changes are found by polling, which
 * also works on network file systems and through symbolic links, where notifications do not.
 */
#include "server/repository/catalog.h"

#include "server/common/log.h"
#include "server/common/thread.h"

#include <malloc.h>
#include <stdlib.h>

#define MAX_RETRY_NS (300 * NS_PER_S)

/* Long enough to be scraped, and too short to raise an alert over a model that was retired. */
#define GONE_SHOWN_NS (120 * NS_PER_S)

struct repository *repository_create(const struct repository_options *options, struct error *error)
{
    struct repository *repository = calloc(1, sizeof *repository);
    if (!repository) {
        error_no_memory(error);
        return NULL;
    }
    repository->options = *options;
    pthread_mutex_init(&repository->lock, NULL);
    pthread_cond_init(&repository->wake, NULL);
    repository->sources =
        options->peer->model_config_file
            ? control_read_list(repository, error)
            : sources_of_paths(options->paths, options->lone_name, options->peer->kind, error);
    if (repository->sources)
        return repository;
    repository_free(repository);
    return NULL;
}

void repository_free(struct repository *repository)
{
    if (!repository)
        return;
    while (repository->entry_count > 0)
        catalog_remove(repository, repository->entries[repository->entry_count - 1]);
    free(repository->entries);
    arena_free(&repository->last_scan.arena);
    arena_free(&repository->names.arena);
    sources_free(repository->sources);
    pthread_cond_destroy(&repository->wake);
    pthread_mutex_destroy(&repository->lock);
    free(repository);
}

void repository_set_vet(struct repository *repository, vet_function *vet, void *context)
{
    repository->vet = vet;
    repository->vet_context = context;
}

bool repository_vet(const struct repository *repository, struct servable *servable,
                    const struct manifest *manifest, struct error *error)
{
    return !repository->vet || repository->vet(repository->vet_context, servable, manifest, error);
}

bool repository_is_ready(const struct repository *repository)
{
    return repository->is_ready;
}

bool repository_scan(struct repository *repository, struct scan *scan, const struct scan *before,
                     const char *name, struct error *error)
{
    struct scan_options options = {repository->sources, repository->options.peer, before, name};
    return scan_sources(scan, &options, error);
}

const struct model_source *repository_scan_plain(struct repository *repository, struct scan *scan,
                                                 const struct model_source *source)
{
    struct scan_options options = {repository->sources, repository->options.peer,
                                   .name = source->name, .omits_triton = true};
    struct error unused;
    return source->triton.presence && options.peer->kind != PEER_TRITON &&
                   scan_sources(scan, &options, &unused)
               ? scan_find(scan, source->name)
               : NULL;
}

/* ---- The loading thread ---------------------------------------------------------------------- */

/* A folder that is not there yet is no failure to TensorFlow Serving, which waits for it. */
static bool check_loaded(const struct repository *repository, const struct model_source *source,
                         struct error *error)
{
    const struct lineup *lineup = &catalog_find(repository, source->name)->lineup;
    if (!repository->options.peer->exits_on_error ||
        (source->problem && source->origin->may_be_absent))
        return true;
    for (const struct slot *slot = lineup->slots; slot < lineup->slots + lineup->slot_count; slot++)
        if (!slot->servable)
            return error_fail(error, ERROR_INVALID, "%s could not be loaded%s", source->name,
                              repository->options.peer->kind == PEER_TRITON
                                  ? "; to serve the other models, give --exit-on-error=false"
                                  : "");
    return true;
}

static bool load_scanned(struct repository *repository, const struct scan *scan,
                         struct error *error)
{
    /* All are listed first, so that one that awaits its turn shows as loading. */
    for (int i = 0; i < scan->model_count; i++)
        if (!catalog_add(repository, &scan->models[i]))
            return error_no_memory(error);
    scan_log_notices(scan);
    int known = 0;
    for (int i = 0; i < scan->model_count && !repository->is_stopping; i++) {
        struct entry *entry = catalog_find(repository, scan->models[i].name);
        if (entry->state == ENTRY_NEW) /* or else a pipeline has had it loaded */
            entry_update(repository, entry, &scan->models[i], UPDATE_FIRST, error);
        known += !scan->models[i].problem;
    }
    for (int i = 0; i < scan->model_count && !repository->is_stopping; i++)
        if (!check_loaded(repository, &scan->models[i], error))
            return false;
    if (repository->is_stopping || repository_serves_any(repository))
        return true;
    if (known == 0)
        log_printf(LOG_WARNING, "%s holds no model yet", repository->sources->title);
    return known == 0 || repository->options.peer->kind == PEER_TRITON ||
           error_fail(error, ERROR_INVALID, "no model in %s could be loaded",
                      repository->sources->title);
}

bool repository_load_all(struct repository *repository, struct error *error)
{
    const struct peer_settings *peer = repository->options.peer;
    struct scan *scan = &repository->last_scan;
    bool ok = peer->is_explicit && !peer->loads_all
                  ? control_load_first(repository, error)
                  : repository_scan(repository, scan, NULL, NULL, error) &&
                        load_scanned(repository, scan, error);
    malloc_trim(0);
    if (!ok || repository->is_stopping)
        return ok;
    int served = 0;
    for (int i = 0; i < repository->entry_count; i++)
        served += repository->entries[i]->lineup.served_count > 0;
    repository->is_ready = true;
    log_printf(LOG_INFO, "ready, with %d of %d model%s", served, repository->entry_count,
               repository->entry_count == 1 ? "" : "s");
    return true;
}

/* Files have settled when two scans in a row find them the same. So has a model's absence. */
static bool has_settled(struct entry *entry, uint64_t fingerprint)
{
    bool is_same = entry->seen_fingerprint == fingerprint;
    entry->seen_fingerprint = fingerprint;
    return is_same;
}

bool entry_forget(struct repository *repository, struct entry *entry, const char *reason)
{
    struct error unused;
    if (entry->state == ENTRY_GONE || !entry_unload(repository, entry, ENTRY_GONE, &unused))
        return false;
    log_printf(LOG_WARNING, "unloaded %s, as %s", entry->name, reason);
    entry->updated_fingerprint = 0;
    entry->gone_ns = clock_now_ns();
    return true;
}

/* Returns whether any was unloaded. */
static bool remove_missing(struct repository *repository, const struct scan *scan)
{
    bool has_changed = false;
    for (int i = repository->entry_count - 1; i >= 0; i--) {
        struct entry *entry = repository->entries[i];
        if (!scan_find(scan, entry->name) && has_settled(entry, 0))
            has_changed |= entry_forget(repository, entry, "its files are gone");
    }
    return has_changed;
}

/* While nothing is served they stay, as that looks more like a lost mount than a choice. */
static void forget_gone(struct repository *repository)
{
    for (int i = repository->entry_count - 1; i >= 0 && repository_serves_any(repository); i--) {
        struct entry *entry = repository->entries[i];
        if (entry->state == ENTRY_GONE && clock_now_ns() - entry->gone_ns > GONE_SHOWN_NS)
            catalog_remove(repository, entry);
    }
}

/* The wait doubles with each attempt. */
static bool is_retry_due(const struct entry *entry, int64_t poll_ms)
{
    int64_t wait_ns = poll_ms * NS_PER_MS;
    for (int i = 1; i < entry->attempt_count && wait_ns < MAX_RETRY_NS; i++)
        wait_ns *= 2;
    return entry->attempt_count > 0 &&
           clock_now_ns() - entry->attempt_ns >= min_i64(wait_ns, MAX_RETRY_NS);
}

/* Returns whether anything changed. */
static bool apply_changes(struct repository *repository, const struct scan *scan, int64_t poll_ms)
{
    bool did_serve = repository_serves_any(repository);
    bool has_changed = remove_missing(repository, scan);
    for (int i = 0; i < scan->model_count && !repository->is_stopping; i++) {
        const struct model_source *source = &scan->models[i];
        struct entry *entry = catalog_add(repository, source);
        if (!entry || !has_settled(entry, source->fingerprint) || entry->state == ENTRY_UNLOADED)
            continue;
        bool is_new = entry->updated_fingerprint != source->fingerprint;
        if (is_new || is_retry_due(entry, poll_ms)) {
            struct error logged;
            entry_update(repository, entry, source, is_new ? UPDATE_WATCHED : UPDATE_RETRY,
                         &logged);
            has_changed = true;
        }
    }
    if (has_changed)
        members_follow(repository);
    if (did_serve && !repository_serves_any(repository))
        log_printf(LOG_ERROR, "%s has nothing left to serve", repository->sources->title);
    forget_gone(repository);
    return has_changed;
}

/* Returns whether anything changed. */
static bool poll_once(struct repository *repository, int64_t poll_ms, bool *is_readable)
{
    struct scan scan = {0};
    struct error error;
    if (repository->options.peer->is_explicit) {
        control_list_names(repository, &error);
        return false;
    }
    bool was_readable = *is_readable;
    *is_readable = repository_scan(repository, &scan, &repository->last_scan, NULL, &error);
    if (!*is_readable) {
        if (was_readable)
            log_printf(LOG_WARNING, "%s; the models that are loaded stay so", error.message);
        arena_free(&scan.arena);
        return false;
    }
    arena_free(&repository->last_scan.arena);
    repository->last_scan = scan;
    scan_log_notices(&scan);
    return apply_changes(repository, &scan, poll_ms);
}

/* The next order, or NULL when it is time to poll or to stop. */
static struct repository_order *await_order(struct repository *repository, int64_t poll_ns)
{
    pthread_mutex_lock(&repository->lock);
    while (!repository->orders && !repository->is_stopping && clock_now_ns() < poll_ns)
        thread_wait_until(&repository->wake, &repository->lock, poll_ns);
    struct repository_order *order = repository->orders;
    if (order)
        repository->orders = order->next;
    pthread_mutex_unlock(&repository->lock);
    return order;
}

static int64_t time_after(int64_t wait_ms)
{
    return wait_ms ? clock_now_ns() + wait_ms * NS_PER_MS : INT64_MAX;
}

void repository_watch(struct repository *repository, int64_t poll_ms)
{
    int64_t list_poll_ms = repository->is_ready ? repository->options.peer->list_poll_ms : 0;
    int64_t poll_ns = time_after(poll_ms), list_ns = time_after(list_poll_ms);
    for (bool is_readable = true, had_changed = true; !repository->is_stopping;) {
        struct repository_order *order = await_order(repository, min_i64(poll_ns, list_ns));
        if (!order && repository->is_stopping)
            break;
        bool has_changed = order;
        if (order) {
            control_answer(repository, order, poll_ms > 0);
        } else if (list_ns < poll_ns) {
            has_changed = control_follow_list(repository);
            list_ns = time_after(list_poll_ms);
        } else {
            has_changed = poll_once(repository, poll_ms, &is_readable);
            poll_ns = time_after(poll_ms);
        }
        /* Once more a turn later, since an old version is freed only by its last request. */
        if (has_changed || had_changed)
            malloc_trim(0);
        had_changed = has_changed;
    }
}

void repository_stop(struct repository *repository)
{
    pthread_mutex_lock(&repository->lock);
    repository->is_stopping = true;
    pthread_cond_signal(&repository->wake);
    pthread_mutex_unlock(&repository->lock);
}

void repository_submit(struct repository *repository, struct repository_order *order)
{
    order->next = NULL;
    pthread_mutex_lock(&repository->lock);
    struct repository_order **link = &repository->orders;
    while (*link)
        link = &(*link)->next;
    *link = order;
    pthread_cond_signal(&repository->wake);
    pthread_mutex_unlock(&repository->lock);
}
