#include "engine/base/budget.h"

#include "engine/base/cache.h"
#include "engine/base/clock.h"
#include "engine/base/numbers.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Log lines, errors and health checks may overdraw a little, so that they work when full. */
    TRIFLE_BYTES = 64 << 10,
    OVERDRAFT_SHARE = 16,

    /* An account takes this at once, so that a small request goes to the shared pots only twice. */
    FLOAT_BYTES = 8 << 10,

    /* What malloc may keep of freed memory: when idle, and as a share of the limit when busy. */
    IDLE_SLACK_BYTES = 4 << 20,
    BUSY_SLACK_SHARE = 16,

    /* A load waits so long for all that it wants, and then for the least that might do. */
    WAIT_FOR_MOST_MS = 500,
    WAIT_FOR_LEAST_MS = 3000,
    WAIT_STEP_US = 5000,
};

#define ENDLESS_BYTES (INT64_MAX / 4)

/* Large holders leave `reserved_share` of the room to those who hold under a quarter of that. */
static struct pot {
    struct budget_limit limit;
    int reserved_share;
    _Atomic int64_t used_bytes;
    _Atomic int64_t settled_bytes; /* of those, the models' */
    _Atomic int64_t claimed_bytes; /* what a load is waiting for */
} process = {{ENDLESS_BYTES, "no limit"}, 8}, accounts = {{ENDLESS_BYTES, "no limit"}, 16};

/* Freed memory may still be resident, so the process's use is followed from trim to trim. */
static struct {
    _Atomic int64_t peak_bytes, recent_peak_bytes, risked_bytes;
} heap;

static _Thread_local struct budget_job *job;

/* Like errno, since an allocator can only return NULL. */
static _Thread_local struct {
    const struct pot *pot;
    int64_t wanted_bytes;
    bool is_final, is_of_load;
} refusal;

void budget_set_limits(struct budget_limit for_process, struct budget_limit for_accounts)
{
    process.limit = for_process;
    accounts.limit = for_accounts;
}

struct budget_limit budget_limit(void)
{
    return process.limit;
}

/* ---- What malloc keeps ----------------------------------------------------------------------- */

static void trim_heap(void)
{
    heap.peak_bytes = heap.recent_peak_bytes = process.used_bytes;
    heap.risked_bytes = 0;
    malloc_trim(0);
}

/* A race loses a peak only to one that is about as high. */
static void raise_peak(_Atomic int64_t *peak_bytes, int64_t used_bytes)
{
    if (used_bytes > *peak_bytes)
        atomic_store_explicit(peak_bytes, used_bytes, memory_order_relaxed);
}

/* At worst, all of the peak is still resident, and what is held now lies elsewhere. */
static void note_growth(int64_t size_bytes)
{
    int64_t used_bytes = process.used_bytes, limit = process.limit.size_bytes;
    raise_peak(&heap.peak_bytes, used_bytes);
    raise_peak(&heap.recent_peak_bytes, used_bytes);
    if (heap.peak_bytes + used_bytes - process.settled_bytes > limit &&
        atomic_fetch_add(&heap.risked_bytes, size_bytes) + size_bytes > limit / BUSY_SLACK_SHARE)
        trim_heap();
}

static bool has_slack(void)
{
    return heap.peak_bytes - process.used_bytes > IDLE_SLACK_BYTES;
}

bool budget_tidy(void)
{
    int64_t recent_bytes = atomic_exchange(&heap.recent_peak_bytes, process.used_bytes);
    if (heap.peak_bytes - recent_bytes > IDLE_SLACK_BYTES)
        trim_heap();
    return has_slack();
}

/* ---- Pots ------------------------------------------------------------------------------------ */

static int64_t reserve_of(const struct pot *pot)
{
    return max_i64(pot->limit.size_bytes - pot->settled_bytes, 0) / pot->reserved_share;
}

/* The most that a pot may come to, on behalf of one who would then hold so much. */
static int64_t ceiling_of(const struct pot *pot, int64_t held_bytes)
{
    int64_t reserve_bytes = reserve_of(pot);
    return pot->limit.size_bytes -
           (held_bytes <= reserve_bytes / 4 ? 0 : reserve_bytes + pot->claimed_bytes);
}

static bool add_under(struct pot *pot, int64_t size_bytes, int64_t ceiling_bytes, bool keeps)
{
    int64_t used_bytes = atomic_load_explicit(&pot->used_bytes, memory_order_relaxed);
    while (size_bytes <= ceiling_bytes - used_bytes)
        if (!keeps || atomic_compare_exchange_weak_explicit(
                          &pot->used_bytes, &used_bytes, used_bytes + size_bytes,
                          memory_order_relaxed, memory_order_relaxed))
            return true;
    return false;
}

static bool refuse(const struct pot *pot, struct account *account, int64_t wanted_bytes,
                   bool is_final)
{
    refusal.pot = pot;
    refusal.wanted_bytes = wanted_bytes;
    refusal.is_final = is_final;
    refusal.is_of_load = budget_is_loading();
    if (account)
        account->was_refused = !is_final;
    if (job)
        job->was_refused = !is_final;
    return false;
}

/* One request alone may have all that requests may. */
static bool take_for_account(struct account *account, int64_t size_bytes, bool keeps)
{
    int64_t wanted_bytes = account->held_bytes + size_bytes, limit = accounts.limit.size_bytes;
    bool is_alone = accounts.used_bytes == account->held_bytes;
    return add_under(&accounts, size_bytes, is_alone ? limit : ceiling_of(&accounts, wanted_bytes),
                     keeps) ||
           refuse(&accounts, account, wanted_bytes, wanted_bytes > limit);
}

/* The most that one job could have. A load may outwait the models that are served now. */
static int64_t most_for_one(bool is_load)
{
    int64_t room_bytes = process.limit.size_bytes - (is_load ? 0 : process.settled_bytes);
    return room_bytes - room_bytes / process.reserved_share;
}

static bool take_for_process(struct account *account, int64_t size_bytes, int64_t wanted_bytes,
                             bool keeps)
{
    int64_t ceiling_bytes = ceiling_of(&process, wanted_bytes);
    if (!account && !job && size_bytes <= TRIFLE_BYTES)
        ceiling_bytes = process.limit.size_bytes + process.limit.size_bytes / OVERDRAFT_SHARE;
    else if (wanted_bytes > most_for_one(budget_is_loading()))
        return refuse(&process, account, wanted_bytes, true);
    if (!add_under(&process, size_bytes, ceiling_bytes, keeps)) {
        caches_reclaim();
        if (!add_under(&process, size_bytes, ceiling_bytes, keeps))
            return refuse(&process, account, wanted_bytes, false);
    }
    if (keeps)
        note_growth(size_bytes);
    return true;
}

/* How much of a change in what the thread's job holds is not covered by what was paid for it. */
static int64_t unpaid_part(int64_t change_bytes)
{
    if (!job || job->paid_bytes == 0)
        return change_bytes;
    return max_i64(job->held_bytes + change_bytes, job->paid_bytes) -
           max_i64(job->held_bytes, job->paid_bytes);
}

static bool take(struct account *account, size_t asked_bytes, bool keeps)
{
    int64_t size_bytes = asked_bytes < ENDLESS_BYTES ? (int64_t)asked_bytes : ENDLESS_BYTES;
    int64_t wanted_bytes = size_bytes + (job ? max_i64(job->held_bytes, 0) : 0);
    if (size_bytes == 0)
        return true;
    if (!account) {
        int64_t unpaid_bytes = unpaid_part(size_bytes);
        wanted_bytes += job ? job->beside_bytes : 0;
        if (unpaid_bytes > 0 && !take_for_process(NULL, unpaid_bytes, wanted_bytes, keeps))
            return false;
        if (job && keeps)
            job->held_bytes += size_bytes;
        return true;
    }
    /* "Never" comes before "not now", whichever pot says it. */
    wanted_bytes += account->held_bytes;
    if (wanted_bytes > most_for_one(false) && most_for_one(false) < accounts.limit.size_bytes)
        return refuse(&process, account, wanted_bytes, true);
    if (!take_for_account(account, size_bytes, keeps))
        return false;
    bool ok = take_for_process(account, size_bytes, wanted_bytes, keeps);
    if (keeps && ok)
        account->held_bytes += size_bytes;
    else if (keeps)
        accounts.used_bytes -= size_bytes;
    return ok;
}

static const struct budget_bailiff *_Atomic bailiff;

void budget_set_bailiff(const struct budget_bailiff *next)
{
    bailiff = next;
}

static void forget_refusal(struct account *account)
{
    refusal.pot = NULL;
    if (account)
        account->was_refused = false;
    if (job)
        job->was_refused = false;
}

static bool take_from_others(struct account *account, size_t size_bytes)
{
    const struct budget_bailiff *hired = bailiff;
    for (int turn = 0; hired && !refusal.is_final; turn++) {
        bool may_come =
            hired->recover(hired->context, budget_missing_bytes(account, size_bytes), turn);
        if (take(account, size_bytes, true)) {
            forget_refusal(account);
            return true;
        }
        if (!may_come)
            break;
    }
    return false;
}

/* One request alone may have more than the room that is left beside others. */
int64_t budget_missing_bytes(const struct account *account, size_t size_bytes)
{
    int64_t others_bytes = accounts.used_bytes - (account ? account->held_bytes : 0);
    return max_i64(min_i64((int64_t)size_bytes - budget_room_bytes(), others_bytes), 1);
}

bool budget_take(struct account *account, size_t size_bytes)
{
    if (account && account->held_bytes == 0 && size_bytes > 0 && size_bytes < FLOAT_BYTES) {
        if (take(account, FLOAT_BYTES, true))
            account->spare_bytes = FLOAT_BYTES;
        else
            forget_refusal(account);
    }
    size_t spare_bytes = account ? account->spare_bytes : 0;
    size_t drawn_bytes = size_bytes < spare_bytes ? size_bytes : spare_bytes;
    size_t rest_bytes = size_bytes - drawn_bytes;
    if (rest_bytes && !take(account, rest_bytes, true) && !take_from_others(account, rest_bytes))
        return false;
    if (account)
        account->spare_bytes -= (int64_t)drawn_bytes;
    return true;
}

bool budget_has_room(struct account *account, size_t size_bytes)
{
    return take(account, size_bytes, false);
}

void budget_count(int64_t change_bytes)
{
    if (change_bytes == 0)
        return;
    process.used_bytes += change_bytes;
    if (change_bytes > 0)
        note_growth(change_bytes);
    else if (has_slack())
        caches_ask_to_tidy();
}

static void give_from(struct account *account, int64_t size_bytes)
{
    int64_t unused_bytes = account->spare_bytes + size_bytes;
    account->spare_bytes =
        unused_bytes < account->held_bytes ? min_i64(unused_bytes, FLOAT_BYTES) : 0;
    int64_t change_bytes = account->spare_bytes - unused_bytes;
    if (change_bytes == 0)
        return;
    budget_count(change_bytes);
    accounts.used_bytes += change_bytes;
    account->held_bytes += change_bytes;
}

void budget_give(struct account *account, size_t size_bytes)
{
    if (size_bytes == 0)
        return;
    if (account) {
        give_from(account, (int64_t)size_bytes);
        return;
    }
    budget_count(unpaid_part(-(int64_t)size_bytes));
    if (job)
        job->held_bytes -= (int64_t)size_bytes;
}

void budget_move(struct account *from, struct account *to, size_t size_bytes)
{
    from->held_bytes -= (int64_t)size_bytes;
    to->held_bytes += (int64_t)size_bytes;
    give_from(from, 0);
}

void budget_settle(int64_t change_bytes)
{
    process.settled_bytes += change_bytes;
}

static int64_t room_in(const struct pot *pot)
{
    return max_i64(ceiling_of(pot, INT64_MAX) - pot->used_bytes, 0);
}

int64_t budget_room_bytes(void)
{
    return min_i64(room_in(&process), room_in(&accounts));
}

int64_t budget_process_room_bytes(void)
{
    return room_in(&process) +
           (job && job->paid_bytes > 0 ? max_i64(job->paid_bytes - job->held_bytes, 0) : 0);
}

struct budget_usage budget_usage(void)
{
    return (struct budget_usage){process.used_bytes, accounts.used_bytes, process.settled_bytes};
}

static size_t chunk_bytes(void *memory)
{
    return memory ? malloc_usable_size(memory) + sizeof(size_t) : 0;
}

/* Only malloc knows the size that free() will see. Nothing is touched before it is counted. */
void *budget_malloc(size_t size_bytes)
{
    void *memory = malloc(size_bytes);
    if (budget_take(NULL, chunk_bytes(memory)))
        return memory;
    free(memory);
    return NULL;
}

void budget_free(void *memory)
{
    size_t size_bytes = chunk_bytes(memory);
    free(memory);
    budget_give(NULL, size_bytes);
}

/* ---- Jobs ------------------------------------------------------------------------------------ */

struct budget_job *budget_switch(struct budget_job *next)
{
    struct budget_job *before = job;
    job = next;
    return before;
}

bool budget_is_loading(void)
{
    return job && job->is_load;
}

/* Half of the small requests' reserve stays theirs, and the other half may be in their use. */
static int64_t reserve_for_load(int64_t least_bytes, int64_t most_bytes)
{
    int64_t ceiling_bytes = process.limit.size_bytes - reserve_of(&process) / 2;
    for (int64_t start_ns = clock_now_ns();; usleep(WAIT_STEP_US)) {
        int64_t waited_ms = (clock_now_ns() - start_ns) / NS_PER_MS;
        if (most_bytes > ceiling_bytes - process.used_bytes)
            caches_reclaim();
        int64_t size_bytes =
            clamp_i64(ceiling_bytes - process.used_bytes,
                      waited_ms < WAIT_FOR_MOST_MS ? most_bytes : least_bytes, most_bytes);
        if (add_under(&process, size_bytes, ceiling_bytes, true))
            return size_bytes;
        if (waited_ms > WAIT_FOR_LEAST_MS)
            return -1;
        process.claimed_bytes = most_bytes;
        const struct budget_bailiff *hired = bailiff;
        int64_t missing_bytes = least_bytes - (ceiling_bytes - process.used_bytes);
        if (hired && missing_bytes > 0)
            hired->recover(hired->context, missing_bytes, 0);
    }
}

bool budget_begin_load(struct budget_job *load, int64_t least_bytes, int64_t most_bytes,
                       struct error *error)
{
    int64_t possible_bytes = most_for_one(false), paid_bytes = -1;
    if (least_bytes <= possible_bytes)
        paid_bytes = reserve_for_load(least_bytes, min_i64(most_bytes, possible_bytes));
    process.claimed_bytes = 0;
    *load = (struct budget_job){.paid_bytes = paid_bytes, .is_load = true};
    job = load;
    if (paid_bytes >= 0) {
        note_growth(paid_bytes);
        return true;
    }
    refuse(&process, NULL, least_bytes, least_bytes > most_for_one(true));
    job = NULL;
    return error_no_memory(error);
}

void budget_end_load(struct budget_job *load)
{
    job = NULL;
    if (load->paid_bytes > 0)
        budget_count(min_i64(load->held_bytes - load->paid_bytes, 0));
}

/* ---- Messages -------------------------------------------------------------------------------- */

static double in_mb(int64_t size_bytes)
{
    return (double)size_bytes / 0x1p20;
}

static void explain_process(struct error *error)
{
    enum error_code code = refusal.is_final ? ERROR_LIMIT : ERROR_BUSY;
    int64_t most_bytes = most_for_one(false), settled_bytes = process.settled_bytes;
    if (refusal.wanted_bytes > most_bytes)
        error_set(error, code,
                  "it needs at least %.0f MB of memory, and one %s may have %.0f MB: the budget is "
                  "%.0f MB (%s), and the models being served hold %.0f MB",
                  in_mb(refusal.wanted_bytes), refusal.is_of_load ? "load" : "request",
                  in_mb(most_bytes), in_mb(process.limit.size_bytes), process.limit.name,
                  in_mb(settled_bytes));
    else
        error_set(error, code, "too much of the %.0f MB of memory is in use (%s); try again",
                  in_mb(process.limit.size_bytes), process.limit.name);
}

void error_set_no_memory(struct error *error)
{
    const struct pot *pot = refusal.pot;
    refusal.pot = NULL;
    if (!pot)
        error_set(error, ERROR_BUSY, "out of memory");
    else if (pot == &process)
        explain_process(error);
    else if (refusal.is_final)
        error_set(error, ERROR_LIMIT,
                  "it needs more memory than all requests may hold, which is %" PRId64
                  " bytes (%s)",
                  pot->limit.size_bytes, pot->limit.name);
    else
        error_set(error, ERROR_BUSY,
                  "too much of the %" PRId64 " bytes of memory is in use (%s); try again",
                  pot->limit.size_bytes, pot->limit.name);
}
