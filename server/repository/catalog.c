#include "server/repository/catalog.h"

#include "server/common/utf8.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Lineups --------------------------------------------------------------------------------- */

/* Where the version is, or would go. */
static int rank_of(const struct lineup *lineup, int64_t version)
{
    int low = 0, high = lineup->slot_count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (lineup->slots[middle].version > version)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool lineup_put(struct lineup *lineup, const struct slot *slot)
{
    struct slot *place = (struct slot *)lineup_find(lineup, slot->version);
    struct servable *replaced = place ? place->servable : NULL;
    if (!place) {
        struct slot *slots =
            arena_grow(&lineup->arena, lineup->slots, lineup->slot_count, sizeof *slots);
        if (!slots)
            return false;
        lineup->slots = slots;
        place = &slots[lineup->slot_count++];
        for (; place > slots && place[-1].version < slot->version; place--)
            *place = place[-1];
    }
    lineup->served_count += (slot->servable != NULL) - (replaced != NULL);
    *place = *slot;
    utf8_repair(place->error.message);
    if (slot->servable)
        servable_retain(slot->servable);
    servable_release(replaced);
    return true;
}

const struct slot *lineup_find(const struct lineup *lineup, int64_t version)
{
    int i = rank_of(lineup, version);
    return i < lineup->slot_count && lineup->slots[i].version == version ? &lineup->slots[i] : NULL;
}

const struct slot *lineup_find_served(const struct lineup *lineup, int64_t version)
{
    for (int i = rank_of(lineup, version); lineup->served_count && i < lineup->slot_count; i++)
        if (lineup->slots[i].servable)
            return &lineup->slots[i];
    return NULL;
}

double lineup_share(const struct lineup *lineup, const struct slot *slot)
{
    return lineup->traffic.count ? traffic_share(&lineup->traffic, slot->version)
                                 : slot == lineup_find_served(lineup, INT64_MAX);
}

void lineup_free(struct lineup *lineup)
{
    for (int i = 0; i < lineup->slot_count; i++)
        servable_release(lineup->slots[i].servable);
    arena_free(&lineup->arena);
    *lineup = (struct lineup){0};
}

/* ---- Entries --------------------------------------------------------------------------------- */

/* Where the name is, or would go. */
static int position_of(const struct repository *repository, const char *name)
{
    int low = 0, high = repository->entry_count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (strcmp(repository->entries[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct entry *catalog_find(const struct repository *repository, const char *name)
{
    int i = position_of(repository, name);
    bool found = i < repository->entry_count && strcmp(repository->entries[i]->name, name) == 0;
    return found ? repository->entries[i] : NULL;
}

struct entry *catalog_add(struct repository *repository, const struct model_source *source)
{
    struct entry *entry = catalog_find(repository, source->name);
    if (entry && entry->state == ENTRY_GONE) {
        pthread_mutex_lock(&repository->lock);
        entry->state = ENTRY_NEW;
        entry->loading_version = source_highest_version(source);
        pthread_mutex_unlock(&repository->lock);
    }
    size_t name_bytes = strlen(source->name) + 1;
    if (entry || !(entry = calloc(1, sizeof *entry + name_bytes)))
        return entry;
    memcpy(entry->name, source->name, name_bytes);
    entry->loading_version = source_highest_version(source);

    int i = position_of(repository, source->name);
    pthread_mutex_lock(&repository->lock);
    struct entry **entries =
        reallocarray(repository->entries, repository->entry_count + 1, sizeof *entries);
    if (entries) {
        memmove(&entries[i + 1], &entries[i], (repository->entry_count++ - i) * sizeof *entries);
        entries[i] = entry;
        repository->entries = entries;
    }
    pthread_mutex_unlock(&repository->lock);
    if (entries)
        return entry;
    free(entry);
    return NULL;
}

/* A version that is retired still counts until its last request ends, but as room that will come.
 */
static int64_t served_bytes(const struct lineup *lineup)
{
    int64_t size_bytes = 0;
    for (int i = 0; i < lineup->slot_count; i++)
        size_bytes += lineup->slots[i].servable ? lineup->slots[i].servable->held_bytes : 0;
    return size_bytes;
}

void catalog_remove(struct repository *repository, struct entry *entry)
{
    struct entry **entries = repository->entries;
    int i = position_of(repository, entry->name);
    pthread_mutex_lock(&repository->lock);
    repository->served_count -= entry->lineup.served_count;
    memmove(&entries[i], &entries[i + 1], (--repository->entry_count - i) * sizeof *entries);
    pthread_mutex_unlock(&repository->lock);
    budget_settle(-served_bytes(&entry->lineup));
    lineup_free(&entry->lineup);
    text_free(&entry->members);
    free(entry);
}

void catalog_mark_loading(struct repository *repository, struct entry *entry, int64_t version)
{
    pthread_mutex_lock(&repository->lock);
    entry->loading_version = version;
    pthread_mutex_unlock(&repository->lock);
}

void catalog_publish(struct repository *repository, struct entry *entry, struct lineup *lineup,
                     enum entry_state state)
{
    struct lineup old = entry->lineup;
    pthread_mutex_lock(&repository->lock);
    repository->served_count += lineup->served_count - old.served_count;
    entry->lineup = *lineup;
    entry->loading_version = -1;
    entry->state = state;
    pthread_mutex_unlock(&repository->lock);
    budget_settle(served_bytes(lineup) - served_bytes(&old));
    *lineup = (struct lineup){0};
    lineup_free(&old);
}

/* ---- Serving --------------------------------------------------------------------------------- */

bool catalog_fail_unknown(const char *name, struct error *error)
{
    return error_fail(error, ERROR_NOT_FOUND, "Request for unknown model: '%.200s' is not found",
                      name);
}

static struct entry *find_present(const struct repository *repository, const char *name)
{
    struct entry *entry = catalog_find(repository, name);
    return entry && entry->state != ENTRY_GONE ? entry : NULL;
}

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
