/* The server's own background threads. */
#ifndef INFERD_COMMON_THREAD_H
#define INFERD_COMMON_THREAD_H

#include "engine/engine.h"

#include <pthread.h>

/* `name` has at most 15 bytes. */
bool thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument,
                  struct error *error);

/* Waits on a condition until a time on clock_now_ns(); INT64_MAX is for ever. It may end early. */
void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t time_ns);

#endif
