#include "server/common/thread.h"

#include <string.h>

bool thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument,
                  struct error *error)
{
    int status = pthread_create(thread, NULL, body, argument);
    if (status != 0)
        return error_fail(error, ERROR_SYSTEM, "cannot start the %s thread: %s", name,
                          strerror(status));
    pthread_setname_np(*thread, name);
    return true;
}

void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t time_ns)
{
    struct timespec time = {time_ns / NS_PER_S, time_ns % NS_PER_S};
    if (time_ns == INT64_MAX)
        pthread_cond_wait(condition, lock);
    else
        pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &time);
}
