/*
 * What the repository's own files share. Only the loading thread changes the catalog, and it holds
 * the lock just to swap in what it has built. So it reads freely, and requests never wait for it.
 */
#ifndef INFERD_REPOSITORY_CATALOG_H
#define INFERD_REPOSITORY_CATALOG_H

#include "server/repository/load.h"

#include <pthread.h>
#include <stdatomic.h>

struct slot {
    int64_t version;
    struct servable *servable; /* a reference; NULL if it is not served */
    uint64_t signature;        /* of the files that were tried last */
    struct error error;        /* what came of that */
};

/* The versions of a model at one time. Ready to use when zeroed. */
struct lineup {
    struct arena arena;
    int slot_count, label_count;
    struct slot *slots; /* from the highest version down */
    struct version_label *labels;
};

struct entry {
    struct lineup lineup;
    int64_t loading_version; /* -1 if none is */
    bool is_unloaded;
    atomic_llong load_count, failure_count;

    /* The loading thread's own: the files' signature at the last update, and at the last scan. */
    uint64_t updated_signature, seen_signature;
    char name[];
};

struct repository {
    struct repository_options options;
    pthread_mutex_t lock;
    int entry_count;
    struct entry **entries; /* by name */
    atomic_bool is_ready, is_stopping;

    enum folder_kind kind; /* the loading thread's own */
    pthread_cond_t wake;
    struct repository_order *orders; /* under the lock */
};

/* ---- catalog.c ------------------------------------------------------------------------------- */

struct entry *catalog_find(const struct repository *repository, const char *name); /* or NULL */

/* The model's entry, which is new and marked as loading if it had none. NULL if memory is short. */
struct entry *catalog_add(struct repository *repository, const struct model_source *source);
void catalog_remove(struct repository *repository, struct entry *entry);

void catalog_mark_loading(struct repository *repository, struct entry *entry, int64_t version);

/* Takes `lineup` over, and lets go of the one before. */
void catalog_publish(struct repository *repository, struct entry *entry, struct lineup *lineup,
                     bool is_unloaded);

/* Takes a reference of its own to the slot's servable, and replaces a slot of the same version. */
bool lineup_put(struct lineup *lineup, const struct slot *slot);
const struct slot *lineup_find(const struct lineup *lineup, int64_t version); /* or NULL */
int lineup_count_served(const struct lineup *lineup);
void lineup_free(struct lineup *lineup);

/* ---- update.c -------------------------------------------------------------------------------- */

enum update_kind {
    UPDATE_FIRST,
    UPDATE_WATCHED, /* comes to nothing if the files change meanwhile */
    UPDATE_ORDERED, /* loads even the versions that have not changed */
};

/* Brings a model in line with its files, and logs what it does. Returns the first failure. */
bool entry_update(struct repository *repository, struct entry *entry,
                  const struct model_source *source, enum update_kind kind, struct error *error);

bool entry_unload(struct repository *repository, struct entry *entry, struct error *error);

#endif
