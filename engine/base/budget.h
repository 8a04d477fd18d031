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
    bool was_refused; /* for lack of room that others hold */
};

struct budget_limit {
    int64_t size_bytes;
    const char *name; /* of the setting, for messages */
};

/* For the whole process, and for all accounts together. Until this is called there is no limit. */
void budget_set_limits(struct budget_limit process, struct budget_limit accounts);

/*
 * `account` is NULL for memory that belongs to no request. After a refusal, error_no_memory() on
 * the same thread gives the reason: an ERROR_LIMIT if the account could never have so much, and
 * otherwise an ERROR_BUSY.
 */
bool budget_take(struct account *account, size_t size_bytes);
void budget_give(struct account *account, size_t size_bytes);

/* Whether budget_take() would succeed now. It refuses in the same way, and takes nothing. */
bool budget_has_room(struct account *account, size_t size_bytes);

/* About how much more a request could take now, as a bound on how much work to do at once. */
int64_t budget_room_bytes(void);

struct budget_usage {
    int64_t process_bytes, accounts_bytes;
};

struct budget_usage budget_usage(void);

#endif
