/*
 * What the repository's own files share. Only the loading thread changes the catalog, and it holds
 * the lock just to swap in what it has built. So it reads freely, and requests never wait for it.
 */
#ifndef INFERD_REPOSITORY_CATALOG_H
#define INFERD_REPOSITORY_CATALOG_H

#include "server/repository/lineup.h"
#include "server/repository/repository.h"
#include "server/repository/servable/load.h"

#include <pthread.h>
#include <stdatomic.h>

enum entry_state {
    ENTRY_NEW, /* no load of it has ended yet */
    ENTRY_UPDATED,
    ENTRY_UNLOADED, /* by an order */
    ENTRY_GONE,     /* as are its files; only the metrics still show it */
};

struct entry {
    struct lineup lineup;
    int64_t loading_version; /* -1 if none is */
    enum entry_state state;
    uint64_t turn_count; /* under the lock: the requests that were split with no key */
    atomic_llong load_count, failure_count;

    /* The loading thread's own: the files' fingerprint at the last update, and at the last scan. */
    uint64_t updated_fingerprint, seen_fingerprint;
    int attempt_count; /* in a row that failed in a way that may pass */
    int64_t attempt_ns, gone_ns;

    /* The models that its pipelines have asked for, each name with a NUL byte after it. */
    struct text members;
    uint64_t members_stamp; /* what those served at its last update */
    uint64_t search;        /* the last search for a cycle that came by */
    bool is_only_a_member;  /* it was loaded for a pipeline, and nobody has asked for it */
    char name[];
};

struct repository {
    struct repository_options options;
    pthread_mutex_t lock;
    int entry_count;
    struct entry **entries;  /* by name */
    atomic_int served_count; /* versions, of all models */
    atomic_bool is_ready, is_stopping;

    /* The loading thread's own. */
    struct sources *sources;
    uint64_t list_stamp; /* of the file that listed those, when it was last read; or 0 */
    struct scan last_scan;
    bool is_lone; /* its path is one model's, which a command has opened */
    uint64_t search_count;
    int member_depth;  /* the loads of members that are under way, one inside another */
    vet_function *vet; /* or NULL */
    void *vet_context;

    pthread_cond_t wake;
    struct repository_order *orders; /* under the lock */
    struct scan names;               /* the same: what explicit control could load */
};

/* ---- repository.c ---------------------------------------------------------------------------- */

/* With a name, other models may be left out. */
bool repository_scan(struct repository *repository, struct scan *scan, const struct scan *before,
                     const char *name, struct error *error);

/*
 * Only `inferd triton` lets a config.pbtxt stop a model. For any other command, this finds the
 * model as it would be without that file. NULL if there is none. Free the scan's arena.
 */
const struct model_source *repository_scan_plain(struct repository *repository, struct scan *scan,
                                                 const struct model_source *source);

#define WITHOUT_TRITON "it is loaded without its " TRITON_FILE ", as that cannot be followed"

bool repository_vet(const struct repository *repository, struct servable *servable,
                    const struct manifest *manifest, struct error *error);

/* Unloads a model that is no longer among the sources, unless that is done. Returns whether not. */
bool entry_forget(struct repository *repository, struct entry *entry, const char *reason);

/* ---- control.c ------------------------------------------------------------------------------- */

void control_answer(struct repository *repository, struct repository_order *order, bool is_polling);

/* Under explicit control: the first loads, and the names that the index shows. */
bool control_load_first(struct repository *repository, struct error *error);
bool control_list_names(struct repository *repository, struct error *error);

/* For --model_config_file. The second serves what it lists, and returns whether it had changed. */
struct sources *control_read_list(struct repository *repository, struct error *error);
bool control_follow_list(struct repository *repository);

/* ---- catalog.c ------------------------------------------------------------------------------- */

struct entry *catalog_find(const struct repository *repository, const char *name); /* or NULL */
bool catalog_fail_unknown(const char *name, struct error *error);

/* The model's entry, which is new and marked as loading if it had none. NULL if memory is short. */
struct entry *catalog_add(struct repository *repository, const struct model_source *source);
void catalog_remove(struct repository *repository, struct entry *entry);

void catalog_mark_loading(struct repository *repository, struct entry *entry, int64_t version);

/* Takes `lineup` over, and lets go of the one before. */
void catalog_publish(struct repository *repository, struct entry *entry, struct lineup *lineup,
                     enum entry_state state);

/* ---- update.c -------------------------------------------------------------------------------- */

enum update_kind {
    UPDATE_FIRST,
    UPDATE_WATCHED,
    UPDATE_RETRY,   /* loads again what failed in a way that may pass */
    UPDATE_ORDERED, /* loads even the versions that have not changed */
};

/*
 * Brings a model in line with its files, and logs what it does. Returns the first failure. Any but
 * the first update comes to nothing if the files change meanwhile.
 */
bool entry_update(struct repository *repository, struct entry *entry,
                  const struct model_source *source, enum update_kind kind, struct error *error);

bool entry_unload(struct repository *repository, struct entry *entry, enum entry_state state,
                  struct error *error);

/* ---- members.c ------------------------------------------------------------------------------- */

/* The `find` of a member_search. */
struct servable *members_find(const struct member_search *search, const char *name, int64_t version,
                              struct error *error);

/* Call it after each update of an entry. */
void members_settle(const struct repository *repository, struct entry *entry);

/* Unloads those of an entry's members that were loaded for it, and that nothing else needs. */
bool members_unload(struct repository *repository, const struct entry *entry, struct error *error);

/* Loads again each pipeline whose members have changed. */
void members_follow(struct repository *repository);

#endif
