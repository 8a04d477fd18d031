/* Loads and unloads that a client or a list of models asks for, rather than the models' files. */
#include "server/repository/catalog.h"

#include "server/common/log.h"

/* ---- One model ------------------------------------------------------------------------------- */

static bool carry_out(struct repository *repository, const struct scan *scan,
                      struct repository_order *order)
{
    const struct model_source *source = scan_find(scan, order->name);
    struct entry *entry = catalog_find(repository, order->name);
    if (order->unload && !entry && source && repository->options.peer->is_explicit)
        return true;
    if (order->unload ? !entry || entry->state == ENTRY_GONE : !source)
        return catalog_fail_unknown(order->name, &order->error);
    if (order->unload)
        return entry_unload(repository, entry, ENTRY_UNLOADED, &order->error) &&
               (!order->takes_members || members_unload(repository, entry, &order->error));
    if (!(entry = catalog_add(repository, source)))
        return error_no_memory(&order->error);
    return entry_update(repository, entry, source, UPDATE_ORDERED, &order->error);
}

static void answer_for_model(struct repository *repository, struct repository_order *order,
                             bool logs_notices)
{
    struct scan scan = {0};
    if (repository_scan(repository, &scan, NULL, order->name, &order->error)) {
        if (logs_notices && !order->unload)
            scan_log_notices(&scan);
        carry_out(repository, &scan, order);
    }
    arena_free(&scan.arena);
    struct entry *entry = catalog_find(repository, order->name);
    if (entry)
        entry->is_only_a_member = false;
}

/* ---- Explicit control ------------------------------------------------------------------------ */

bool control_list_names(struct repository *repository, struct error *error)
{
    struct scan scan = {0};
    struct scan_options options = {repository->sources, repository->options.peer,
                                   .lists_names = true};
    bool ok = scan_sources(&scan, &options, error);
    if (ok) {
        pthread_mutex_lock(&repository->lock);
        struct scan old = repository->names;
        repository->names = scan;
        pthread_mutex_unlock(&repository->lock);
        scan = old;
    }
    arena_free(&scan.arena);
    return ok;
}

bool control_load_first(struct repository *repository, struct error *error)
{
    const struct peer_settings *peer = repository->options.peer;
    if (!control_list_names(repository, error))
        return false;
    for (int i = 0; i < peer->first_models.count && !repository->is_stopping; i++) {
        struct repository_order order = {peer->first_models.items[i]};
        struct entry *entry = catalog_find(repository, order.name);
        if (entry && entry->lineup.served_count > 0)
            entry->is_only_a_member = false;
        else
            answer_for_model(repository, &order, true);
        if (order.error.code)
            error_prefix(&order.error, "--load-model=%s", order.name);
        if (order.error.code && peer->exits_on_error) {
            *error = order.error;
            return false;
        }
        if (order.error.code && !catalog_find(repository, order.name))
            log_printf(LOG_ERROR, "%s", order.error.message);
    }
    return true;
}

/* ---- A list of models ------------------------------------------------------------------------ */

static void unload_unlisted(struct repository *repository)
{
    for (int i = 0; i < repository->entry_count; i++) {
        struct entry *entry = repository->entries[i];
        if (!scan_find(&repository->last_scan, entry->name))
            entry_forget(repository, entry, "it is no longer listed");
    }
}

/* Takes `sources` over. Returns the first failure, though it goes on after that. */
static bool serve_only(struct repository *repository, struct sources *sources, struct error *error)
{
    struct scan scan = {0};
    if (!scan_sources(&scan, &(struct scan_options){sources, repository->options.peer}, error)) {
        arena_free(&scan.arena);
        sources_free(sources);
        return false;
    }
    arena_free(&repository->last_scan.arena);
    sources_free(repository->sources);
    repository->sources = sources;
    repository->last_scan = scan;
    scan_log_notices(&scan);
    unload_unlisted(repository);
    bool ok = true;
    for (int i = 0; i < sources->count && !repository->is_stopping; i++) {
        const struct model_source *source = scan_find(&scan, sources->items[i].name);
        struct entry *entry = source ? catalog_add(repository, source) : NULL;
        struct error problem = {0};
        if (!source)
            error_set(&problem, ERROR_NOT_FOUND, "%s holds no version", sources->items[i].path);
        else if (!entry)
            error_no_memory(&problem);
        else if (entry->state != ENTRY_UPDATED || entry->updated_fingerprint != source->fingerprint)
            entry_update(repository, entry, source, UPDATE_WATCHED, &problem);
        /* A list that is sent again fails again, though nothing is tried. */
        for (int k = 0; entry && !problem.code && k < entry->lineup.slot_count; k++)
            problem = entry->lineup.slots[k].error;
        if (ok && problem.code) {
            *error = problem;
            ok = error_wrap(error, "model '%s'", sources->items[i].name);
        }
    }
    return ok;
}

struct sources *control_read_list(struct repository *repository, struct error *error)
{
    const char *path = repository->options.peer->model_config_file;
    struct text warnings = {0};
    repository->list_stamp = part_find(path).stamp | 1;
    struct sources *sources = sources_of_file(path, &warnings, error);
    log_lines(LOG_WARNING, "--model_config_file", text_string(&warnings));
    text_free(&warnings);
    if (!sources && error_may_pass(error))
        repository->list_stamp = 0;
    return sources;
}

/* A file that is half written has a block that is not closed, so it need not settle first. */
bool control_follow_list(struct repository *repository)
{
    const char *path = repository->options.peer->model_config_file;
    if (repository->list_stamp == (part_find(path).stamp | 1))
        return false;
    struct error error;
    struct sources *sources = control_read_list(repository, &error);
    if (!sources) {
        log_printf(LOG_ERROR, "%s; the list of models stays as it was", error.message);
        return false;
    }
    log_printf(LOG_INFO, "%s has changed", path);
    serve_only(repository, sources, &error);
    members_follow(repository);
    return true;
}

void control_answer(struct repository *repository, struct repository_order *order, bool is_polling)
{
    if (order->models) {
        struct sources *sources = sources_of_list(order->models, &order->error);
        repository->list_stamp = sources ? 0 : repository->list_stamp;
        if (sources)
            serve_only(repository, sources, &order->error);
    } else {
        answer_for_model(repository, order, !is_polling || repository->options.peer->is_explicit);
    }
    members_follow(repository);
    order->done(order);
}
