#include "server/repository/catalog.h"

#include <stdlib.h>
#include <string.h>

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

/* A retired version still counts until its last request ends, but as room that will come. */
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

bool catalog_fail_unknown(const char *name, struct error *error)
{
    return error_fail(error, ERROR_NOT_FOUND, "Request for unknown model: '%.200s' is not found",
                      name);
}
