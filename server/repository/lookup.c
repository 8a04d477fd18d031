/* What requests ask of the catalog, on any thread. */
#include "server/repository/catalog.h"

#include <inttypes.h>
#include <stdlib.h>

static struct entry *find_present(const struct repository *repository, const char *name)
{
    struct entry *entry = catalog_find(repository, name);
    return entry && entry->state != ENTRY_GONE ? entry : NULL;
}

/* ---- The version that answers ---------------------------------------------------------------- */

static bool resolve_label(const struct entry *entry, const char *label, int64_t *version,
                          struct error *error)
{
    const struct version_label *found =
        entry->lineup.label_count == 0
            ? NULL
            : bsearch(&(struct version_label){label}, entry->lineup.labels,
                      entry->lineup.label_count, sizeof *found, version_label_compare);
    if (found)
        *version = found->version;
    return found ||
           error_fail(error, ERROR_INVALID, "model '%s' has no version with the label '%.200s'",
                      entry->name, label);
}

static void explain_absence(const struct entry *entry, int64_t version, struct error *error)
{
    const struct lineup *lineup = &entry->lineup;
    const struct slot *slot =
        version == VERSION_LATEST ? lineup->slots : lineup_find(lineup, version);
    if (entry->loading_version >= 0 &&
        (version == VERSION_LATEST || version == entry->loading_version || !lineup->slots))
        error_set(error, ERROR_BUSY, "model '%s' is still loading", entry->name);
    else if (entry->state == ENTRY_UNLOADED)
        error_set(error, ERROR_NOT_FOUND, "model '%s' has been unloaded", entry->name);
    else if (slot)
        error_set(error, ERROR_NOT_FOUND, "model '%s' version %" PRId64 " failed to load: %s",
                  entry->name, slot->version, slot->error.message);
    else
        error_set(error, ERROR_NOT_FOUND,
                  "Request for unknown model: '%s' version %" PRId64 " is not found", entry->name,
                  version);
}

static int64_t route(struct entry *entry, const struct routing *routing)
{
    const struct traffic *traffic = &entry->lineup.traffic;
    const char *key = routing->find_key ? routing->find_key(routing->context) : NULL;
    if (key && *key)
        return traffic_at(traffic, traffic_point_of_key(key));
    return routing->takes_turn ? traffic_at(traffic, traffic_point_of_turn(entry->turn_count++))
                               : traffic_widest(traffic);
}

static struct servable *pick(struct entry *entry, int64_t version, const char *label,
                             const struct routing *routing, struct error *error)
{
    const struct lineup *lineup = &entry->lineup;
    if (label && lineup->served_count > 0 && !resolve_label(entry, label, &version, error))
        return NULL;
    if (version == VERSION_LATEST && lineup->traffic.count)
        version = route(entry, routing);
    const struct slot *slot = version == VERSION_LATEST ? lineup_find_served(lineup, INT64_MAX)
                                                        : lineup_find(lineup, version);
    if (slot && slot->servable)
        return servable_retain(slot->servable);
    explain_absence(entry, version, error);
    return NULL;
}

static struct servable *acquire(struct repository *repository, const char *name, int64_t version,
                                const char *label, const struct routing *routing,
                                struct error *error)
{
    pthread_mutex_lock(&repository->lock);
    struct entry *entry = find_present(repository, name);
    struct servable *servable = entry ? pick(entry, version, label, routing, error) : NULL;
    if (!entry && !repository->is_ready)
        error_set(error, ERROR_BUSY, "the server is still loading its models");
    else if (!entry)
        catalog_fail_unknown(name, error);
    pthread_mutex_unlock(&repository->lock);
    return servable;
}

struct servable *repository_acquire(struct repository *repository, const char *name,
                                    int64_t version, const char *label, struct error *error)
{
    return acquire(repository, name, version, label, &(struct routing){0}, error);
}

struct servable *repository_route(struct repository *repository, const char *name,
                                  const struct routing *routing, struct error *error)
{
    return acquire(repository, name, VERSION_LATEST, NULL, routing, error);
}

/* ---- Lists and readiness --------------------------------------------------------------------- */

static bool append_status(struct repository_index *index, struct version_status status,
                          struct arena *arena)
{
    index->versions = arena_grow(arena, index->versions, index->count, sizeof status);
    status.name = arena_printf(arena, "%s", status.name);
    status.error_message = arena_printf(arena, "%s", status.error_message ?: "");
    if (!index->versions || !status.name || !status.error_message)
        return false;
    index->versions[index->count++] = status;
    return true;
}

static bool list_entry(const struct entry *entry, struct arena *arena,
                       struct repository_index *index)
{
    struct version_status loading = {entry->name, entry->loading_version, VERSION_LOADING};
    bool ok = true,
         is_loading_new = loading.version >= 0 && !lineup_find(&entry->lineup, loading.version);
    for (int i = 0; ok && i < entry->lineup.slot_count; i++) {
        const struct slot *slot = &entry->lineup.slots[i];
        if (is_loading_new && slot->version < loading.version) {
            ok = append_status(index, loading, arena);
            is_loading_new = false;
        }
        enum version_state state = slot->servable                     ? VERSION_READY
                                   : slot->version == loading.version ? VERSION_LOADING
                                   : entry->state == ENTRY_UNLOADED   ? VERSION_UNLOADED
                                                                      : VERSION_FAILED;
        struct version_status status = {
            entry->name,      slot->version,      state, lineup_share(&entry->lineup, slot),
            slot->error.code, slot->error.message};
        ok = ok && append_status(index, status, arena);
    }
    return ok && (!is_loading_new || append_status(index, loading, arena));
}

bool repository_list(struct repository *repository, const char *name, struct arena *arena,
                     struct repository_index *index, struct error *error)
{
    *index = (struct repository_index){0};
    pthread_mutex_lock(&repository->lock);
    const struct entry *entry = name ? find_present(repository, name) : NULL;
    bool ok = !entry || list_entry(entry, arena, index);
    for (int i = 0; ok && !name && i < repository->entry_count; i++)
        ok = repository->entries[i]->state == ENTRY_GONE ||
             list_entry(repository->entries[i], arena, index);
    pthread_mutex_unlock(&repository->lock);
    return !ok ? error_no_memory(error) : !name || entry || catalog_fail_unknown(name, error);
}

bool repository_list_others(struct repository *repository, struct arena *arena,
                            struct string_list *names, struct error *error)
{
    pthread_mutex_lock(&repository->lock);
    const struct scan *scan = &repository->names;
    *names = (struct string_list){0, arena_new(arena, const char *, scan->model_count + 1)};
    bool ok = names->items;
    for (int i = 0; ok && i < scan->model_count; i++)
        if (!catalog_find(repository, scan->models[i].name))
            ok = (names->items[names->count++] = arena_printf(arena, "%s", scan->models[i].name));
    pthread_mutex_unlock(&repository->lock);
    return ok || error_no_memory(error);
}

static const struct entry *find_unserved(const struct repository *repository)
{
    for (int i = 0; i < repository->entry_count; i++)
        if (repository->entries[i]->state == ENTRY_UPDATED &&
            repository->entries[i]->lineup.served_count == 0)
            return repository->entries[i];
    return NULL;
}

bool repository_check_all_served(struct repository *repository, struct error *error)
{
    pthread_mutex_lock(&repository->lock);
    const struct entry *entry = find_unserved(repository);
    pthread_mutex_unlock(&repository->lock);
    /* Anyone may ask whether the server is ready, so the model is not named. */
    return !entry || error_fail(error, ERROR_BUSY,
                                "a model has no version to serve, and --strict-readiness is set; "
                                "GET /v1/models says which, and why");
}

bool repository_serves_any(const struct repository *repository)
{
    return repository->served_count > 0;
}
