/* The model repository: finds versions on disk, loads them, and hands out references. */
#ifndef INFERD_REPOSITORY_REPOSITORY_H
#define INFERD_REPOSITORY_REPOSITORY_H

#include "server/repository/servable/options.h"
#include "server/repository/servable/servable.h"

struct repository;

/* ---- Serving: any thread may call these, and none waits for a load --------------------------- */

/*
 * A reference, to give back with servable_release(). `label`, if not NULL, picks the version.
 * An unknown model or version, or one that failed to load, is an ERROR_NOT_FOUND that says so; an
 * unknown label is an ERROR_INVALID; a model that is still loading is an ERROR_BUSY.
 */
struct servable *repository_acquire(struct repository *repository, const char *name,
                                    int64_t version, const char *label, struct error *error);

/* How a request that names no version gets one, if the model splits its traffic. */
struct routing {
    bool takes_turn; /* as a prediction does; any other request gets the widest share */

    /* If set, it gives the request's routing key, or NULL. A key always gets the same version. */
    const char *(*find_key)(const void *context);
    const void *context;
};

/* As repository_acquire() with VERSION_LATEST, which is a request with no turn and no key. */
struct servable *repository_route(struct repository *repository, const char *name,
                                  const struct routing *routing, struct error *error);

enum version_state { VERSION_LOADING, VERSION_READY, VERSION_FAILED, VERSION_UNLOADED };

struct version_status {
    const char *name;
    int64_t version;
    enum version_state state;
    double share; /* of the requests that name no version, from 0 to 1 */

    /* Why it failed. A ready version has one too, if its changed files could not be loaded. */
    enum error_code error_code;
    const char *error_message; /* "" if there is none; valid UTF-8 */
};

struct repository_index {
    int count;
    struct version_status *versions; /* by name, then from the highest version down */
};

/* Lists one model, or all if `name` is NULL, into the arena. An unknown one is ERROR_NOT_FOUND. */
bool repository_list(struct repository *repository, const char *name, struct arena *arena,
                     struct repository_index *index, struct error *error);

/* Under explicit control, the models that could be loaded and never have been. */
bool repository_list_others(struct repository *repository, struct arena *arena,
                            struct string_list *names, struct error *error);

/* ---- Control --------------------------------------------------------------------------------- */

/* Zero it first. It is the repository's until `done`, which runs on the loading thread. */
struct repository_order {
    const char *name;
    bool unload;        /* and stay unloaded until the next order; otherwise load, or load again */
    bool takes_members; /* an unload is also of those that were loaded only for its pipeline */

    /*
     * In place of a name: serve these models, and no others. It is TensorFlow Serving's
     * ModelServerConfig in protobuf's JSON form, with the fields' own names, and numbers as
     * numbers.
     */
    json_t *models;

    void (*done)(struct repository_order *order);
    void *context;

    struct error error; /* the result; its code is ERROR_NONE on success */
    struct repository_order *next;
};

/* Returns at once. The repository must be watching. */
void repository_submit(struct repository *repository, struct repository_order *order);

/* ---- Set-up ---------------------------------------------------------------------------------- */

/* Reads no model yet. NULL on failure. */
struct repository *repository_create(const struct repository_options *options, struct error *error);

struct manifest;

/* Tries a version before it is served, on the loading thread. If it is false, the load fails. */
typedef bool vet_function(void *context, struct servable *servable, const struct manifest *manifest,
                          struct error *error);
void repository_set_vet(struct repository *repository, vet_function *vet, void *context);

/* Nothing may be loading or watching. Accepts NULL. */
void repository_free(struct repository *repository);

/*
 * The loading thread calls these two in turn. The first fails, and the repository never becomes
 * ready, if the path cannot be read, or has models and all of them fail, or any does where the
 * peer's settings forbid that. The second carries out orders, and looks for changes every `poll_ms`
 * unless that is 0.
 */
bool repository_load_all(struct repository *repository, struct error *error);
void repository_watch(struct repository *repository, int64_t poll_ms);

/* Makes both return, once a load that is under way has ended. No order may be pending. */
void repository_stop(struct repository *repository);

/*
 * Instead of those: loads the path's one model, in the version that most requests would reach, and
 * returns a reference. It logs only the loads of a pipeline's members.
 */
struct servable *repository_load_one(struct repository *repository, struct load_report *report,
                                     struct error *error);

/* Whether the first scan has ended. */
bool repository_is_ready(const struct repository *repository);

bool repository_serves_any(const struct repository *repository);

/*
 * An ERROR_BUSY if a model has no version to serve. One that was unloaded by an order does not
 * count, and nor does one that has yet to load, or adding a model would fail every replica at once.
 */
bool repository_check_all_served(struct repository *repository, struct error *error);

void repository_write_metrics(struct repository *repository, struct text *text);

#endif
