#include "server/scheduler/sentry.h"

#include "server/common/thread.h"

#include <stdlib.h>

#define PERIOD_NS (2000 * NS_PER_MS)

/* It has a stream of its own, as a worker may be stuck in a call that has no deadline. */
struct sentry {
    struct sentry *next;
    struct scheduler *scheduler;
    const struct gpu *gpu;
    struct executor *executor;
    pthread_t thread;
    pthread_cond_t wake;
    bool is_stopping; /* under the scheduler's lock */
};

/* False if it is to stop. */
static bool rest(struct sentry *sentry)
{
    int64_t end_ns = clock_now_ns() + PERIOD_NS;
    pthread_mutex_lock(&sentry->scheduler->lock);
    while (!sentry->is_stopping && clock_now_ns() < end_ns)
        thread_wait_until(&sentry->wake, &sentry->scheduler->lock, end_ns);
    bool goes_on = !sentry->is_stopping;
    pthread_mutex_unlock(&sentry->scheduler->lock);
    return goes_on;
}

static void *sentry_main(void *argument)
{
    struct sentry *sentry = argument;
    struct error error;
    while (rest(sentry))
        if (!executor_open_stream(sentry->executor, sentry->gpu, &error))
            scheduler_report(sentry->scheduler, &error);
    return NULL;
}

static void sentry_free(struct sentry *sentry)
{
    executor_free(sentry->executor);
    pthread_cond_destroy(&sentry->wake);
    free(sentry);
}

bool sentry_start(struct scheduler *scheduler, const struct gpu *gpu, struct error *error)
{
    struct sentry *sentry = malloc(sizeof *sentry);
    if (!sentry)
        return error_no_memory(error);
    *sentry = (struct sentry){scheduler->sentries, scheduler, gpu, executor_create()};
    pthread_cond_init(&sentry->wake, NULL);
    if (!(sentry->executor || error_no_memory(error)) ||
        !executor_open_stream(sentry->executor, gpu, error) ||
        !thread_start(&sentry->thread, "sentry", sentry_main, sentry, error)) {
        sentry_free(sentry);
        return false;
    }
    scheduler->sentries = sentry;
    return true;
}

void sentries_stop(struct scheduler *scheduler)
{
    for (struct sentry *sentry; (sentry = scheduler->sentries); sentry_free(sentry)) {
        scheduler->sentries = sentry->next;
        pthread_mutex_lock(&scheduler->lock);
        sentry->is_stopping = true;
        pthread_cond_signal(&sentry->wake);
        pthread_mutex_unlock(&scheduler->lock);
        pthread_join(sentry->thread, NULL);
    }
}

/* ---- The loss of a GPU ----------------------------------------------------------------------- */

void scheduler_set_alarm(struct scheduler *scheduler, void (*alarm)(void))
{
    scheduler->alarm = alarm;
}

void scheduler_report(struct scheduler *scheduler, const struct error *error)
{
    if (error->code != ERROR_FATAL)
        return;
    pthread_mutex_lock(&scheduler->lock);
    bool is_first = !scheduler->is_broken;
    if (is_first)
        scheduler->fatal = *error;
    scheduler->is_broken = true;
    pthread_mutex_unlock(&scheduler->lock);
    if (is_first && scheduler->alarm)
        scheduler->alarm();
}

const struct error *scheduler_fatal_error(const struct scheduler *scheduler)
{
    return scheduler->is_broken ? &scheduler->fatal : NULL;
}
