#include "engine/base/pool.h"

#include "engine/base/blob.h"
#include "engine/base/budget.h"
#include "engine/base/clock.h"
#include "engine/base/numbers.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * A helper stays awake this long, which bridges the gap between two steps of a run. After a job of
 * its own a worker sleeps at once, as the network thread may be waiting for this very core.
 */
#define HELPER_SPIN_NS 100000

/* A leader spins this long for its helpers, and then assumes that one has lost its core. */
#define LEADER_SPIN_NS 20000

/* A loop is cut into at most as many shares as one cache line has bits. */
enum { SHARE_WORDS = 8, MOST_SHARES = 64 * SHARE_WORDS };

/* A parallel loop. Its leader writes the plain fields only while no lane is open or taken. */
struct loop {
    alignas(64) atomic_int open_lanes;
    atomic_int helpers; /* those inside, and those about to try for a lane */
    atomic_llong helped_ns;
    team_task *task;
    void *context;
    int64_t count;
    int shares, lanes;
    const struct cancel *cancel;
    alignas(64) atomic_ullong taken[SHARE_WORDS];
};

struct worker {
    struct loop loop;
    struct pool *pool;
    pthread_t thread;

    clockid_t cpu_clock;
    void *own_memory;

    /* Its spinning so far; and when the present spin began and must end, or 0 for both. */
    atomic_llong spun_ns, spin_start_ns, spin_limit_ns;
    atomic_llong reported_ns; /* the most that pool_busy_ns() has said */
};

struct pool {
    struct pool_options options;
    int started;
    atomic_bool stopping;
    atomic_uint jobs, loops; /* how many have been announced */
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct worker workers[]; /* and one more, whose loop serves a thread outside the pool */
};

static _Thread_local struct worker *this_worker;

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void begin_spin(struct worker *worker, int64_t now_ns, int64_t limit_ns)
{
    atomic_store_explicit(&worker->spin_limit_ns, limit_ns, memory_order_relaxed);
    atomic_store_explicit(&worker->spin_start_ns, now_ns, memory_order_release);
}

/*
 * The CPU clock is a system call, so a spin is timed on the wall. Past its limit it was preempted.
 */
static int64_t present_spin_ns(const struct worker *worker)
{
    int64_t start_ns = worker->spin_start_ns;
    return start_ns ? min_i64(clock_now_ns(), worker->spin_limit_ns) - start_ns : 0;
}

static void end_spin(struct worker *worker)
{
    atomic_fetch_add(&worker->spun_ns, present_spin_ns(worker));
    atomic_store_explicit(&worker->spin_start_ns, 0, memory_order_release);
}

int64_t pool_busy_ns(struct pool *pool, int worker)
{
    struct worker *own = &pool->workers[worker];
    int64_t busy_ns = clock_read_ns(own->cpu_clock);
    busy_ns -= present_spin_ns(own);
    busy_ns -= own->spun_ns;
    long long reported_ns = own->reported_ns;
    while (reported_ns < busy_ns &&
           !atomic_compare_exchange_weak(&own->reported_ns, &reported_ns, busy_ns))
        relax();
    return max_i64(reported_ns, busy_ns);
}

int64_t pool_helped_ns(const struct pool *pool, int worker)
{
    return atomic_load(&pool->workers[worker].loop.helped_ns);
}

/*
 * Each worker starts at a place of its own, which is the same in every loop, and so finds in its
 * cache the part of a tensor that it made in the last one. It then takes what others have left.
 */
static void run_shares(struct loop *loop, int place, int lane)
{
    int shares = loop->shares, home = place % loop->lanes * shares / loop->lanes;
    int64_t size = div_up(loop->count, shares);
    for (int step = 0; step < shares; step++) {
        int share = home + step < shares ? home + step : home + step - shares;
        atomic_ullong *word = &loop->taken[share / 64];
        unsigned long long bit = 1ULL << share % 64;
        if (atomic_load_explicit(word, memory_order_relaxed) & bit ||
            atomic_fetch_or(word, bit) & bit)
            continue;
        int64_t end = min_i64((share + 1) * size, loop->count);
        for (int64_t i = share * size; i < end && !cancel_is_set(loop->cancel); i++)
            loop->task(loop->context, i, lane);
    }
}

static bool help_loop(struct loop *loop, int place)
{
    int lane = atomic_load(&loop->open_lanes);
    if (lane == 0)
        return false;
    atomic_fetch_add(&loop->helpers, 1);
    while (lane > 0 && !atomic_compare_exchange_weak(&loop->open_lanes, &lane, lane - 1))
        relax();
    if (lane > 0) {
        int64_t start_ns = clock_now_ns();
        run_shares(loop, place, lane);
        atomic_fetch_add(&loop->helped_ns, clock_now_ns() - start_ns);
    }
    atomic_fetch_sub(&loop->helpers, 1);
    return lane > 0;
}

static bool help(struct worker *worker)
{
    struct pool *pool = worker->pool;
    int count = pool->options.worker_count, own = (int)(worker - pool->workers);
    bool helped = false;
    for (int i = 0; i <= count; i++)
        helped |=
            help_loop(&pool->workers[i].loop, i == count ? own + 1 : (own - i + count) % count);
    return helped;
}

static bool has_news(struct pool *pool, unsigned jobs, unsigned loops)
{
    return atomic_load(&pool->jobs) != jobs || atomic_load(&pool->loops) != loops ||
           atomic_load(&pool->stopping);
}

static void wait_for_news(struct worker *worker, unsigned jobs, unsigned loops,
                          int64_t spin_until_ns)
{
    struct pool *pool = worker->pool;
    int64_t now_ns = clock_now_ns();
    if (now_ns < spin_until_ns) {
        begin_spin(worker, now_ns, spin_until_ns);
        while (!has_news(pool, jobs, loops) && clock_now_ns() < spin_until_ns)
            relax();
        end_spin(worker);
    }
    if (has_news(pool, jobs, loops))
        return;
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!has_news(pool, jobs, loops))
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void wake(struct pool *pool, int count)
{
    int sleepers = atomic_load(&pool->sleepers);
    if (sleepers == 0)
        return;
    /* Once the lock has been had, every counted sleeper is waiting or has seen the news. */
    pthread_mutex_lock(&pool->lock);
    pthread_mutex_unlock(&pool->lock);
    if (count >= sleepers)
        pthread_cond_broadcast(&pool->wake);
    else
        while (count-- > 0)
            pthread_cond_signal(&pool->wake);
}

static bool do_job(struct worker *worker)
{
    const struct pool_options *options = &worker->pool->options;
    return options->work && options->work(options->context, (int)(worker - worker->pool->workers));
}

static void help_until_next_job(struct worker *worker, unsigned jobs)
{
    struct pool *pool = worker->pool;
    int64_t spin_until_ns = 0;
    for (bool woken = false; atomic_load(&pool->jobs) == jobs && !atomic_load(&pool->stopping);
         woken = true) {
        unsigned loops = atomic_load(&pool->loops);
        /* One who woke too late for a short loop spins as well, or it would miss them all. */
        if (help(worker) || woken)
            spin_until_ns = clock_now_ns() + HELPER_SPIN_NS;
        wait_for_news(worker, jobs, loops, spin_until_ns);
    }
}

static void *worker_main(void *argument)
{
    struct worker *worker = this_worker = argument;
    while (!atomic_load(&worker->pool->stopping)) {
        unsigned jobs = atomic_load(&worker->pool->jobs);
        if (!do_job(worker))
            help_until_next_job(worker, jobs);
    }
    return NULL;
}

static void wait_for_helpers(const struct team *team, struct loop *loop)
{
    if (atomic_load(&loop->helpers) == 0)
        return;
    struct worker *leader = &team->pool->workers[team->leader];
    int64_t now_ns = clock_now_ns();
    begin_spin(leader, now_ns, now_ns + LEADER_SPIN_NS);
    while (atomic_load(&loop->helpers) > 0 && clock_now_ns() < now_ns + LEADER_SPIN_NS)
        relax();
    end_spin(leader);
    if (atomic_load(&loop->helpers) == 0)
        return;
    int64_t start_cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    while (atomic_load(&loop->helpers) > 0)
        sched_yield();
    atomic_fetch_add(&leader->spun_ns, clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_cpu_ns);
}

void team_for(const struct team *team, int64_t count, team_task *task, void *context)
{
    int helpers = (int)min_i64(team_lanes(team), count) - 1;
    if (helpers <= 0) {
        for (int64_t i = 0; i < count && !team_is_cancelled(team); i++)
            task(context, i, 0);
        return;
    }
    struct loop *loop = &team->pool->workers[team->leader].loop;
    loop->task = task;
    loop->context = context;
    loop->count = count;
    loop->cancel = team->cancel;
    loop->shares = (int)min_i64(count, MOST_SHARES);
    loop->lanes = helpers + 1;
    for (int i = 0; i < div_up(loop->shares, 64); i++)
        atomic_store_explicit(&loop->taken[i], 0, memory_order_relaxed);
    atomic_store(&loop->open_lanes, helpers);
    atomic_fetch_add(&team->pool->loops, 1);
    wake(team->pool, helpers);

    run_shares(loop, 0, 0);
    atomic_store(&loop->open_lanes, 0);
    wait_for_helpers(team, loop);
}

void *team_own_memory(const struct team *team, size_t size_bytes)
{
    enum { OWN_BYTES = 3 << 19, LEAST_ROOM = 256 * OWN_BYTES };
    if (!this_worker || team_lanes(team) == 1 || size_bytes > OWN_BYTES)
        return NULL;
    if (!this_worker->own_memory && budget_process_room_bytes() >= LEAST_ROOM)
        this_worker->own_memory = blob_alloc(OWN_BYTES);
    return this_worker->own_memory;
}

bool cancel_set(struct cancel *cancel, enum error_code reason)
{
    return atomic_compare_exchange_strong(&cancel->reason, &(enum error_code){ERROR_NONE}, reason);
}

bool team_goes_on(const struct team *team, struct error *error)
{
    struct cancel *cancel = team->cancel;
    if (cancel && cancel->deadline_ns && clock_now_ns() >= cancel->deadline_ns)
        cancel_set(cancel, ERROR_DEADLINE);
    if (!cancel_is_set(cancel))
        return true;
    enum error_code reason = cancel->reason;
    return error_fail(error, reason, "%s",
                      reason == ERROR_DEADLINE    ? "the deadline has passed"
                      : reason == ERROR_CANCELLED ? "the client has left"
                                                  : "the server is stopping");
}

int64_t team_cpu_ns(const struct team *team)
{
    int64_t helped_ns = team->pool ? pool_helped_ns(team->pool, team->leader) : 0;
    return clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + helped_ns;
}

void pool_notify(struct pool *pool, int count)
{
    atomic_fetch_add(&pool->jobs, 1);
    wake(pool, count);
}

int pool_worker_count(const struct pool *pool)
{
    return pool->options.worker_count;
}

static int pin(pthread_attr_t *attributes, int core)
{
    cpu_set_t *set = CPU_ALLOC(core + 1);
    if (!set)
        return -1;
    size_t size_bytes = CPU_ALLOC_SIZE(core + 1);
    CPU_ZERO_S(size_bytes, set);
    CPU_SET_S(core, size_bytes, set);
    int status = pthread_attr_setaffinity_np(attributes, size_bytes, set);
    CPU_FREE(set);
    return status;
}

static bool start_worker(struct pool *pool, int index, struct error *error)
{
    struct worker *worker = &pool->workers[index];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    /* Signals are for the program's own threads. */
    sigset_t signals;
    sigfillset(&signals);
    int status = pthread_attr_setsigmask_np(&attributes, &signals);
    if (status == 0 && pool->options.cores)
        status = pin(&attributes, pool->options.cores[index]);
    if (status == 0)
        status = pthread_create(&worker->thread, &attributes, worker_main, worker);
    pthread_attr_destroy(&attributes);
    if (status != 0)
        return error_fail(error, ERROR_SYSTEM, "cannot start worker %d: %s", index,
                          strerror(status));

    char name[16];
    snprintf(name, sizeof name, "%.9s-%hu", pool->options.name ?: "worker", (unsigned short)index);
    pthread_setname_np(worker->thread, name);
    pthread_getcpuclockid(worker->thread, &worker->cpu_clock);
    return true;
}

struct pool *pool_create(const struct pool_options *options, struct error *error)
{
    size_t size_bytes = sizeof(struct pool) + (options->worker_count + 1) * sizeof(struct worker);
    struct pool *pool = aligned_alloc(alignof(struct pool), size_bytes);
    if (!pool) {
        error_no_memory(error);
        return NULL;
    }
    memset(pool, 0, size_bytes);
    pool->options = *options;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (int i = 0; i <= options->worker_count; i++)
        pool->workers[i].pool = pool;

    for (; pool->started < options->worker_count; pool->started++) {
        if (!start_worker(pool, pool->started, error)) {
            pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_stop(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->stopping, true);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    while (pool->started > 0)
        pthread_join(pool->workers[--pool->started].thread, NULL);
}

void pool_destroy(struct pool *pool)
{
    if (!pool)
        return;
    pool_stop(pool);
    for (int i = 0; i < pool->options.worker_count; i++)
        blob_release(pool->workers[i].own_memory);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
