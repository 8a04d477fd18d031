/* What the files of this folder share. */
#ifndef INFERD_TRACING_TRACER_H
#define INFERD_TRACING_TRACER_H

#include "server/tracing/tracing.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

struct pairs {
    int count;
    struct pair {
        const char *key, *value;
    } * items;
};

struct trace_settings {
    const char *url;
    struct pairs headers, resource;
    const char *certificate, *client_certificate, *client_key; /* files; each may be NULL */
    bool compresses;
    int64_t timeout_ms, delay_ms;
    int queue_size, batch_size;

    double ratio; /* of traces that are sampled */
    bool follows_parent;
};

/* A summary that outlasts its request. */
struct queued_span {
    struct summary summary;
    int64_t start_unix_ns;
    char model[NAME_MAX + 1];
};

struct tracer {
    struct arena arena;
    struct trace_settings settings;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct queued_span *ring;
    int first, count;        /* under the lock. Spans keep their places until they have been sent */
    _Atomic int64_t stop_ns; /* when to give up; 0 until it is stopped */

    atomic_llong sent_count, dropped_count;
};

/* ---- context.c ------------------------------------------------------------------------------- */

bool trace_has_parent(const struct trace *trace);
void trace_draw_id(uint8_t *id, size_t size_bytes);

/* ---- environment.c --------------------------------------------------------------------------- */

bool traces_are_wanted(void);

/* A value that means nothing is logged, and the default stands. It needs libcurl. */
void trace_settings_read(struct trace_settings *settings, struct arena *guarded);

/* ---- otlp.c ---------------------------------------------------------------------------------- */

/* The body of an export. */
struct span otlp_encode(const struct pairs *resource, const struct queued_span *spans, int count,
                        struct arena *guarded);

#endif
