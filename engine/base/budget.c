#include "engine/base/budget.h"

#include "engine/base/numbers.h"

#include <inttypes.h>
#include <stdatomic.h>

enum {
    /* Large holders leave this share of a limit to the small, which hold under SMALL_SHARE. */
    RESERVED_SHARE = 16,
    SMALL_SHARE = 64,

    /* Log lines, errors and health checks must work when there is no room for anything else. */
    NEVER_REFUSED_BYTES = 64 << 10,
};

#define NO_LIMIT                  \
    {                             \
        INT64_MAX / 2, "no limit" \
    }

static struct pot {
    struct budget_limit limit;
    _Atomic int64_t used_bytes;
} process = {NO_LIMIT}, accounts = {NO_LIMIT};

/* Like errno, since an allocator can only return NULL. */
static _Thread_local struct {
    const struct pot *pot;
    bool is_final;
} refusal;

void budget_set_limits(struct budget_limit for_process, struct budget_limit for_accounts)
{
    process.limit = for_process;
    accounts.limit = for_accounts;
}

/* The most that a pot may come to, on behalf of one who would then hold so much. */
static int64_t ceiling_bytes(const struct pot *pot, int64_t held_bytes)
{
    int64_t limit = pot->limit.size_bytes;
    return held_bytes <= limit / SMALL_SHARE ? limit : limit - limit / RESERVED_SHARE;
}

static bool take_from(struct pot *pot, struct account *account, int64_t size_bytes, bool keeps)
{
    int64_t before_bytes = account ? account->held_bytes : 0,
            held_bytes = before_bytes + size_bytes;
    int64_t shared = ceiling_bytes(pot, held_bytes);
    int64_t alone = pot == &accounts ? pot->limit.size_bytes : shared;
    int64_t used_bytes = atomic_load_explicit(&pot->used_bytes, memory_order_relaxed);
    while (size_bytes <= (used_bytes == before_bytes ? alone : shared) - used_bytes ||
           (!account && size_bytes <= NEVER_REFUSED_BYTES))
        if (!keeps || atomic_compare_exchange_weak_explicit(
                          &pot->used_bytes, &used_bytes, used_bytes + size_bytes,
                          memory_order_relaxed, memory_order_relaxed))
            return true;
    refusal.pot = pot;
    refusal.is_final = held_bytes > alone;
    if (account)
        account->was_refused = !refusal.is_final;
    return false;
}

static void give_to(struct pot *pot, int64_t size_bytes)
{
    atomic_fetch_sub_explicit(&pot->used_bytes, size_bytes, memory_order_relaxed);
}

static bool take(struct account *account, size_t asked_bytes, bool keeps)
{
    int64_t size_bytes = asked_bytes < INT64_MAX / 2 ? (int64_t)asked_bytes : INT64_MAX / 2;
    if (size_bytes == 0)
        return true;
    if (account && !take_from(&accounts, account, size_bytes, keeps))
        return false;
    bool ok = take_from(&process, account, size_bytes, keeps);
    if (account && keeps && ok)
        account->held_bytes += size_bytes;
    else if (account && keeps)
        give_to(&accounts, size_bytes);
    return ok;
}

bool budget_take(struct account *account, size_t size_bytes)
{
    return take(account, size_bytes, true);
}

bool budget_has_room(struct account *account, size_t size_bytes)
{
    return take(account, size_bytes, false);
}

void budget_give(struct account *account, size_t size_bytes)
{
    if (size_bytes == 0)
        return;
    give_to(&process, (int64_t)size_bytes);
    if (account) {
        give_to(&accounts, (int64_t)size_bytes);
        account->held_bytes -= (int64_t)size_bytes;
    }
}

static int64_t room_in(const struct pot *pot)
{
    return max_i64(ceiling_bytes(pot, INT64_MAX) - pot->used_bytes, 0);
}

int64_t budget_room_bytes(void)
{
    return min_i64(room_in(&process), room_in(&accounts));
}

struct budget_usage budget_usage(void)
{
    return (struct budget_usage){process.used_bytes, accounts.used_bytes};
}

void error_set_no_memory(struct error *error)
{
    const struct pot *pot = refusal.pot;
    refusal.pot = NULL;
    if (!pot)
        error_set(error, ERROR_BUSY, "out of memory");
    else if (refusal.is_final)
        error_set(error, ERROR_LIMIT,
                  "it needs more memory than one job may have, of %" PRId64 " bytes in all (%s)",
                  pot->limit.size_bytes, pot->limit.name);
    else
        error_set(error, ERROR_BUSY,
                  "too much of the %" PRId64 " bytes of memory is in use (%s); try again",
                  pot->limit.size_bytes, pot->limit.name);
}
