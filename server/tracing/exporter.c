/* The queue of spans, and the thread that posts them to the collector. */
#include "server/tracing/tracer.h"

#include "server/common/curl.h"
#include "server/common/log.h"
#include "server/common/thread.h"
#include "server/metrics/exposition.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#define FLUSH_NS (INT64_C(2) * 1000000000)

struct sender {
    struct tracer *tracer;
    CURL *handle;
    struct arena arena; /* of one export */
    const struct queued_span *spans;
    int count;
    struct error error;
};

/* ---- One export ------------------------------------------------------------------------------ */

static bool compress_body(struct span *body, struct arena *guarded, struct error *error)
{
    enum { GZIP_BITS = 16 + MAX_WBITS, MEMORY_LEVEL = 8, GZIP_EXTRA_BYTES = 18 };
    size_t room_bytes = compressBound(body->size) + GZIP_EXTRA_BYTES;
    Bytef *packed = arena_alloc(guarded, room_bytes, 1);
    z_stream stream = {.next_in = (Bytef *)body->data,
                       .avail_in = (uInt)body->size,
                       .next_out = packed,
                       .avail_out = (uInt)room_bytes};
    bool ok = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_BITS, MEMORY_LEVEL,
                           Z_DEFAULT_STRATEGY) == Z_OK &&
              deflate(&stream, Z_FINISH) == Z_STREAM_END;
    *body = (struct span){(char *)packed, stream.total_out};
    deflateEnd(&stream);
    return ok || error_no_memory(error);
}

static struct curl_slist *add_header(struct curl_slist *next, struct pair header,
                                     struct arena *guarded)
{
    struct curl_slist line = {arena_printf(guarded, "%s: %s", header.key, header.value), next};
    return arena_copy(guarded, &line, sizeof line);
}

static bool post(void *context)
{
    struct sender *sender = context;
    struct arena *arena = &sender->arena;
    const struct trace_settings *settings = &sender->tracer->settings;
    struct span body = otlp_encode(&settings->resource, sender->spans, sender->count, arena);
    if (settings->compresses && !compress_body(&body, arena, &sender->error))
        return false;
    struct curl_slist *headers =
        add_header(NULL, (struct pair){"Content-Type", "application/x-protobuf"}, arena);
    headers = add_header(headers, (struct pair){"Expect", ""}, arena);
    if (settings->compresses)
        headers = add_header(headers, (struct pair){"Content-Encoding", "gzip"}, arena);
    for (int i = 0; i < settings->headers.count; i++)
        headers = add_header(headers, settings->headers.items[i], arena);
    curl.easy_setopt(sender->handle, CURLOPT_HTTPHEADER, headers);
    curl.easy_setopt(sender->handle, CURLOPT_POSTFIELDS, body.data);
    curl.easy_setopt(sender->handle, CURLOPT_POSTFIELDSIZE, (long)body.size);
    CURLcode code = curl.easy_perform(sender->handle);
    long status = 0;
    curl.easy_getinfo(sender->handle, CURLINFO_RESPONSE_CODE, &status);
    if (code != CURLE_OK)
        return error_fail(&sender->error, ERROR_BUSY, "%s", curl.easy_strerror(code));
    return status / 100 == 2 || error_fail(&sender->error, ERROR_BUSY, "it answers %ld", status);
}

/* ---- The thread ------------------------------------------------------------------------------ */

static bool is_out_of_time(const struct tracer *tracer)
{
    int64_t stop_ns = tracer->stop_ns;
    return stop_ns && clock_now_ns() >= stop_ns;
}

/* libcurl calls it at least once a second. */
static int on_progress(void *tracer, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    return is_out_of_time(tracer);
}

static size_t discard(const char *bytes, size_t one, size_t size_bytes, void *context)
{
    (void)bytes, (void)context;
    return one * size_bytes;
}

static CURL *open_handle(struct tracer *tracer)
{
    const struct trace_settings *settings = &tracer->settings;
    CURL *handle = curl.easy_init();
    curl.easy_setopt(handle, CURLOPT_URL, settings->url);
    curl.easy_setopt(handle, CURLOPT_USERAGENT, "inferd/" INFERD_VERSION);
    curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)settings->timeout_ms);
    curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, discard);
    curl.easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    curl.easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl.easy_setopt(handle, CURLOPT_XFERINFODATA, tracer);
    curl.easy_setopt(handle, CURLOPT_SSLCERT, settings->client_certificate);
    curl.easy_setopt(handle, CURLOPT_SSLKEY, settings->client_key);
    if (settings->certificate)
        curl.easy_setopt(handle, CURLOPT_CAINFO, settings->certificate);
    return handle;
}

/* Frees the places of the last batch, and waits for the next. False once there will be none. */
static bool await_batch(struct sender *sender, int64_t rest_ns)
{
    struct tracer *tracer = sender->tracer;
    const struct trace_settings *settings = &tracer->settings;
    pthread_mutex_lock(&tracer->lock);
    tracer->first = (tracer->first + sender->count) % settings->queue_size;
    tracer->count -= sender->count;
    bool is_cut_short = sender->count > 0 && tracer->first == 0; /* by the end of the ring */
    int64_t now_ns = clock_now_ns(), rested_ns = now_ns + rest_ns;
    int64_t due_ns = is_cut_short ? now_ns : now_ns + settings->delay_ms * 1000000;
    for (; !tracer->stop_ns; now_ns = clock_now_ns()) {
        if (tracer->count == 0 && now_ns >= due_ns)
            due_ns = now_ns + settings->delay_ms * 1000000;
        int64_t ready_ns = max_i64(rested_ns, tracer->count >= settings->batch_size ? 0 : due_ns);
        if (now_ns >= ready_ns)
            break;
        thread_wait_until(&tracer->wake, &tracer->lock, ready_ns);
    }
    sender->spans = &tracer->ring[tracer->first];
    sender->count = (int)min_i64(min_i64(tracer->count, settings->batch_size),
                                 settings->queue_size - tracer->first);
    pthread_mutex_unlock(&tracer->lock);
    return sender->count > 0 && !is_out_of_time(tracer);
}

/* After a failure it rests, so that a collector that is gone costs no work but a try a second. */
static void *export_spans(void *argument)
{
    enum { REST_NS = 1000000000 };
    struct tracer *tracer = argument;
    struct sender sender = {tracer, open_handle(tracer)};
    for (bool did_work = true; await_batch(&sender, did_work ? 0 : REST_NS);) {
        bool works = arena_guard(&sender.arena, post, &sender, &sender.error);
        arena_free(&sender.arena);
        *(works ? &tracer->sent_count : &tracer->dropped_count) += sender.count;
        if (did_work && !works)
            log_printf(LOG_WARNING, "spans are dropped until the collector takes them again: %s",
                       sender.error.message);
        if (works && !did_work)
            log_printf(LOG_INFO, "the collector takes spans again");
        did_work = works;
    }
    curl.easy_cleanup(sender.handle);
    return NULL;
}

/* ---- For the others -------------------------------------------------------------------------- */

static bool prepare(void *context)
{
    struct tracer *tracer = context;
    trace_settings_read(&tracer->settings, &tracer->arena);
    tracer->ring = arena_alloc(&tracer->arena, tracer->settings.queue_size, sizeof *tracer->ring);
    return true;
}

static void free_tracer(struct tracer *tracer)
{
    pthread_cond_destroy(&tracer->wake);
    pthread_mutex_destroy(&tracer->lock);
    arena_free(&tracer->arena);
    free(tracer);
}

bool tracer_start(struct tracer **result, struct error *error)
{
    *result = NULL;
    if (!traces_are_wanted())
        return true;
    struct tracer *tracer = calloc(1, sizeof *tracer);
    if (!tracer)
        return error_no_memory(error);
    pthread_mutex_init(&tracer->lock, NULL);
    pthread_cond_init(&tracer->wake, NULL);
    if (!curl_load("traces", error) || !arena_guard(&tracer->arena, prepare, tracer, error) ||
        !thread_start(&tracer->thread, "tracer", export_spans, tracer, error)) {
        free_tracer(tracer);
        return false;
    }
    log_printf(LOG_INFO, "traces go to OpenTelemetry's collector, for %g%% of the requests%s",
               100 * tracer->settings.ratio,
               tracer->settings.follows_parent ? " that bring no trace of their own" : "");
    *result = tracer;
    return true;
}

void tracer_stop(struct tracer *tracer)
{
    if (!tracer)
        return;
    pthread_mutex_lock(&tracer->lock);
    tracer->stop_ns = clock_now_ns() + FLUSH_NS;
    pthread_cond_signal(&tracer->wake);
    pthread_mutex_unlock(&tracer->lock);
    pthread_join(tracer->thread, NULL);
    free_tracer(tracer);
}

void tracer_record(struct tracer *tracer, const struct summary *summary)
{
    const struct trace_settings *settings = &tracer->settings;
    int64_t start_unix_ns = clock_read_ns(CLOCK_REALTIME) - (clock_now_ns() - summary->first_ns);
    pthread_mutex_lock(&tracer->lock);
    if (tracer->count < settings->queue_size) {
        struct queued_span *span =
            &tracer->ring[(tracer->first + tracer->count++) % settings->queue_size];
        span->summary = *summary;
        span->summary.model = span->summary.error = NULL;
        span->start_unix_ns = start_unix_ns;
        snprintf(span->model, sizeof span->model, "%s", summary->model ?: "");
        if (tracer->count == settings->batch_size)
            pthread_cond_signal(&tracer->wake);
    } else {
        tracer->dropped_count++;
    }
    pthread_mutex_unlock(&tracer->lock);
}

void tracer_write_metrics(const struct tracer *tracer, struct text *text)
{
    exposition_family(text, "inferd_spans_exported_total", "counter",
                      "Spans that the collector has taken.");
    exposition_sample(text, "inferd_spans_exported_total", "", (double)tracer->sent_count);
    exposition_family(text, "inferd_spans_dropped_total", "counter",
                      "Spans that it did not take, or that the queue had no room for.");
    exposition_sample(text, "inferd_spans_dropped_total", "", (double)tracer->dropped_count);
}
