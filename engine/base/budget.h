/*
 * The process's memory, counted where it is taken: in blobs, arenas and texts, and by whoever is
 * about to let a library allocate. Any thread may call these.
 */
#ifndef INFERD_BASE_BUDGET_H
#define INFERD_BASE_BUDGET_H

#include "engine/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* What one request holds. Ready to use when zeroed, by one thread at a time. */
struct account {
    int64_t held_bytes;
    int64_t spare_bytes; /* of those, the few that are not in use */
    bool was_refused;    /* for lack of room that others hold */
};

struct budget_limit {
    int64_t size_bytes;
    const char *name; /* of the setting, for messages */
};

/* For the whole process, and for all accounts together. Until this is called there is no limit. */
void budget_set_limits(struct budget_limit process, struct budget_limit accounts);
struct budget_limit budget_limit(void); /* the process's */

/*
 * `account` is NULL for memory that belongs to no request. Caches are emptied before anything is
 * refused. After a refusal, error_no_memory() on the same thread gives the reason: an ERROR_LIMIT
 * if there could never be so much beside the models, and otherwise an ERROR_BUSY.
 */
bool budget_take(struct account *account, size_t size_bytes);
void budget_give(struct account *account, size_t size_bytes);

/* Makes `to` answer for what `from` has taken. Neither is NULL. */
void budget_move(struct account *from, struct account *to, size_t size_bytes);

/* After a refusal for lack of room: about how much other requests would have to give back. */
int64_t budget_missing_bytes(const struct account *account, size_t size_bytes);

/* Asked before budget_take() says "not now". It returns whether more room is on its way. */
struct budget_bailiff {
    bool (*recover)(void *context, int64_t missing_bytes, int turn);
    void *context;
};

void budget_set_bailiff(const struct budget_bailiff *next); /* borrowed; NULL for none */

/* Whether budget_take() would succeed now. It refuses in the same way, and takes nothing. */
bool budget_has_room(struct account *account, size_t size_bytes);

/* Counts what cannot be refused, or belongs to no job. Negative to give it back. */
void budget_count(int64_t change_bytes);

/* Notes how much of what has been taken is held by served models, and so will not come back. */
void budget_settle(int64_t change_bytes);

/* About how much more a request could take now, as a bound on how much work to do at once. */
int64_t budget_room_bytes(void);

/* The same for memory that belongs to no request, with what is left of the job's own. */
int64_t budget_process_room_bytes(void);

/* malloc and free that are counted, for a library that takes such a pair. */
void *budget_malloc(size_t size_bytes);
void budget_free(void *memory);

/* ---- Jobs ------------------------------------------------------------------------------------ */

/* A run, a load or a decoding: all that one thread takes meanwhile is judged as a whole. */
struct budget_job {
    int64_t beside_bytes; /* what its request holds too */
    int64_t paid_bytes;   /* taken for it beforehand, and drawn on first */

    /* Results. */
    int64_t held_bytes; /* what it has taken, less what it has given */
    bool was_refused;   /* for lack of room that others hold */

    bool is_load;
};

/* Makes this the thread's job, and returns the one before. Either may be NULL. */
struct budget_job *budget_switch(struct budget_job *next);

/*
 * Begins a load, with room reserved for it: `most_bytes` if that can be had. Large requests are
 * kept out while it waits for others to finish, which is for a few seconds at most.
 */
bool budget_begin_load(struct budget_job *load, int64_t least_bytes, int64_t most_bytes,
                       struct error *error);

/* Gives back what was reserved and is not held. */
void budget_end_load(struct budget_job *load);

bool budget_is_loading(void); /* this thread */

/* ---- Watching -------------------------------------------------------------------------------- */

struct budget_usage {
    int64_t process_bytes, accounts_bytes, settled_bytes;
};

struct budget_usage budget_usage(void);

/*
 * Returns malloc's free pages to the system, if use has stayed well under its peak since the last
 * call. True if a later call may have more to return.
 */
bool budget_tidy(void);

#endif
