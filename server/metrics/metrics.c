#include "server/metrics/metrics.h"

#include "server/metrics/exposition.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Versions that are gone stay visible for a while, or their last requests would miss a scrape. */
enum { MAX_RETIRED_SERIES = 16 };

enum { MAX_BOUNDS = 20, FIRST_STATUS = 200, STATUS_COUNT = 400 };

const char *const STAGE_NAMES[] = {"read", "parse", "decode", "queue", "compute", "write"};

static const char *const REFUSAL_NAMES[REFUSAL_COUNT] = {
    [REFUSAL_QUEUE_TIME] = "queue_time",
    [REFUSAL_QUEUE_BYTES] = "queue_bytes",
    [REFUSAL_DEADLINE] = "deadline",
    [REFUSAL_TOO_LARGE] = "too_large",
    [REFUSAL_BYTES_IN_FLIGHT] = "bytes_in_flight",
    [REFUSAL_UNAUTHORIZED] = "unauthorized",
    [REFUSAL_FORBIDDEN] = "forbidden",
    [REFUSAL_FRAMING] = "framing",
    [REFUSAL_CONNECTIONS] = "connections",
    [REFUSAL_SLOW_CLIENT] = "slow_client",
};

/* The bounds end with 0. A value divided by `unit` is what is shown. */
struct scale {
    double unit;
    int64_t bounds[MAX_BOUNDS + 1];
};

#define US INT64_C(1000)
#define MS (1000 * US)
static const struct scale NANOSECONDS = {
    1e9,
    {50 * US, 100 * US, 250 * US, 500 * US, 1 * MS, 2500 * US, 5 * MS, 10 * MS, 25 * MS, 50 * MS,
     100 * MS, 250 * MS, 500 * MS, 1000 * MS, 2500 * MS, 5000 * MS, 10000 * MS, 30000 * MS,
     60000 * MS},
};
static const struct scale ROWS = {1, {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}};

struct histogram {
    atomic_llong buckets[MAX_BOUNDS + 1]; /* not cumulative */
    atomic_llong sum;
};

struct series {
    /* Under the lock. */
    struct series *next;
    int users;
    int64_t retired_ns;

    char model_label[LABELS_BYTES], labels[LABELS_BYTES];
    atomic_llong statuses[STATUS_COUNT], refusals[REFUSAL_COUNT];
    atomic_llong abandoned, invalid_scores, waiting, success_ns, last_request_unix_ms;
    struct histogram duration, stages[STAGE_COUNT], batch_size;
    struct {
        atomic_llong count, total_ns;
    } runs[MAX_TALLIED_ROWS];
};

struct metrics {
    pthread_mutex_t lock;
    double start_unix_s;
    struct series unmatched; /* heads the list, in which a model's versions are neighbours */
};

struct metrics *metrics_create(void)
{
    struct metrics *metrics = calloc(1, sizeof *metrics);
    if (!metrics)
        return NULL;
    pthread_mutex_init(&metrics->lock, NULL);
    metrics->start_unix_s = (double)clock_read_ns(CLOCK_REALTIME) / 1e9;
    snprintf(metrics->unmatched.labels, LABELS_BYTES, "model=\"\",version=\"\"");
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    if (!metrics)
        return;
    for (struct series *series = metrics->unmatched.next, *next; series; series = next) {
        next = series->next;
        free(series);
    }
    pthread_mutex_destroy(&metrics->lock);
    free(metrics);
}

struct series *metrics_unmatched(struct metrics *metrics)
{
    return &metrics->unmatched;
}

struct series *metrics_acquire(struct metrics *metrics, const char *model, int64_t version)
{
    char labels[LABELS_BYTES];
    exposition_labels(labels, model, version);
    pthread_mutex_lock(&metrics->lock);
    struct series **link = &metrics->unmatched.next;
    while (*link && strcmp((*link)->labels, labels) < 0)
        link = &(*link)->next;
    struct series *series = *link;
    if ((!series || strcmp(series->labels, labels) != 0) && (series = calloc(1, sizeof *series))) {
        exposition_labels(series->model_label, model, -1);
        memcpy(series->labels, labels, sizeof labels);
        series->next = *link;
        *link = series;
    }
    if (series)
        series->users++;
    pthread_mutex_unlock(&metrics->lock);
    return series;
}

static void forget_oldest(struct metrics *metrics)
{
    struct series **oldest = NULL;
    int retired = 0;
    for (struct series **link = &metrics->unmatched.next; *link; link = &(*link)->next) {
        if ((*link)->users > 0)
            continue;
        retired++;
        if (!oldest || (*link)->retired_ns < (*oldest)->retired_ns)
            oldest = link;
    }
    if (oldest && retired > MAX_RETIRED_SERIES) {
        struct series *series = *oldest;
        *oldest = series->next;
        free(series);
    }
}

void metrics_release(struct metrics *metrics, struct series *series)
{
    if (!series)
        return;
    pthread_mutex_lock(&metrics->lock);
    series->users--;
    series->retired_ns = clock_now_ns();
    forget_oldest(metrics);
    pthread_mutex_unlock(&metrics->lock);
}

/* ---- Recording ------------------------------------------------------------------------------- */

static void add(atomic_llong *counter, int64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static void observe(struct histogram *histogram, const struct scale *scale, int64_t value)
{
    int bucket = 0;
    while (scale->bounds[bucket] && value > scale->bounds[bucket])
        bucket++;
    add(&histogram->buckets[bucket], 1);
    add(&histogram->sum, value);
}

void series_record_request(struct series *series, const struct request_record *record)
{
    add(&series->statuses[clamp_i64(record->status - FIRST_STATUS, 0, STATUS_COUNT - 1)], 1);
    observe(&series->duration, &NANOSECONDS, record->duration_ns);
    if (record->status == FIRST_STATUS)
        add(&series->success_ns, record->duration_ns);
    for (int i = 0; i < STAGE_COUNT; i++)
        if (record->stage_ns[i] > 0)
            observe(&series->stages[i], &NANOSECONDS, record->stage_ns[i]);
    atomic_store_explicit(&series->last_request_unix_ms, clock_read_ns(CLOCK_REALTIME) / MS,
                          memory_order_relaxed);
}

void series_record_refusal(struct series *series, enum refusal reason)
{
    add(&series->refusals[reason], 1);
}

void series_record_abandoned(struct series *series)
{
    add(&series->abandoned, 1);
}

void series_record_invalid_scores(struct series *series)
{
    add(&series->invalid_scores, 1);
}

void series_record_run(struct series *series, int64_t rows, int64_t compute_ns)
{
    observe(&series->batch_size, &ROWS, rows);
    if (rows <= MAX_TALLIED_ROWS) {
        add(&series->runs[rows - 1].count, 1);
        add(&series->runs[rows - 1].total_ns, compute_ns);
    }
}

void series_record_waiting(struct series *series, int change)
{
    add(&series->waiting, change);
}

/* ---- Reading --------------------------------------------------------------------------------- */

static struct tally tally_of(const struct histogram *histogram)
{
    struct tally tally = {.total_ns = histogram->sum};
    for (int i = 0; i <= MAX_BOUNDS; i++)
        tally.count += histogram->buckets[i];
    return tally;
}

struct statistics series_statistics(const struct series *series)
{
    struct tally successes = {series->statuses[0], series->success_ns};
    struct tally all = tally_of(&series->duration);
    struct statistics statistics = {
        .last_request_unix_ms = series->last_request_unix_ms,
        .row_count = series->batch_size.sum,
        .run_count = tally_of(&series->batch_size).count,
        .successes = successes,
        .failures = {0, max_i64(all.total_ns - successes.total_ns, 0)},
    };
    for (int i = 1; i < STATUS_COUNT; i++)
        statistics.failures.count += series->statuses[i];
    for (int i = 0; i < STAGE_COUNT; i++)
        statistics.stages[i] = tally_of(&series->stages[i]);
    return statistics;
}

struct tally series_runs_of(const struct series *series, int rows)
{
    return (struct tally){series->runs[rows - 1].count, series->runs[rows - 1].total_ns};
}

static void write_histogram(struct text *text, const char *name, const char *labels,
                            const struct histogram *histogram, const struct scale *scale)
{
    int64_t count = 0;
    int bucket = 0;
    for (; scale->bounds[bucket]; bucket++) {
        count += histogram->buckets[bucket];
        text_printf(text, "%s_bucket{%s,le=\"%g\"} %" PRId64 "\n", name, labels,
                    (double)scale->bounds[bucket] / scale->unit, count);
    }
    count += histogram->buckets[bucket];
    text_printf(text, "%s_bucket{%s,le=\"+Inf\"} %" PRId64 "\n", name, labels, count);
    text_printf(text, "%s_sum{%s} %.15g\n", name, labels, (double)histogram->sum / scale->unit);
    text_printf(text, "%s_count{%s} %" PRId64 "\n", name, labels, count);
}

static bool is_unmatched(const struct series *series)
{
    return !series->model_label[0];
}

static void write_requests(struct text *text, const char *name, const struct series *series)
{
    /* The likeliest is there from the start, so that rate() sees its first increase. */
    int usual = is_unmatched(series) ? 404 : 200;
    for (int i = 0; i < STATUS_COUNT; i++)
        if (series->statuses[i] > 0 || FIRST_STATUS + i == usual)
            text_printf(text, "%s{%s,code=\"%d\"} %lld\n", name, series->labels, FIRST_STATUS + i,
                        series->statuses[i]);
}

static void write_refusals(struct text *text, const char *name, const struct series *series)
{
    for (int i = 0; i < REFUSAL_COUNT; i++)
        text_printf(text, "%s{%s,reason=\"%s\"} %lld\n", name, series->labels, REFUSAL_NAMES[i],
                    series->refusals[i]);
}

static void write_abandoned(struct text *text, const char *name, const struct series *series)
{
    exposition_sample(text, name, series->labels, (double)series->abandoned);
}

static void write_invalid_scores(struct text *text, const char *name, const struct series *series)
{
    exposition_sample(text, name, series->labels, (double)series->invalid_scores);
}

static void write_duration(struct text *text, const char *name, const struct series *series)
{
    write_histogram(text, name, series->labels, &series->duration, &NANOSECONDS);
}

static void write_stages(struct text *text, const char *name, const struct series *series)
{
    for (int i = 0; i < STAGE_COUNT; i++) {
        char labels[LABELS_BYTES + 32];
        snprintf(labels, sizeof labels, "%s,stage=\"%s\"", series->labels, STAGE_NAMES[i]);
        write_histogram(text, name, labels, &series->stages[i], &NANOSECONDS);
    }
}

static void write_batch_size(struct text *text, const char *name, const struct series *series)
{
    write_histogram(text, name, series->labels, &series->batch_size, &ROWS);
}

static const struct family {
    const char *name, *type, *help;
    void (*write)(struct text *text, const char *name, const struct series *series);
    bool has_unmatched;
} FAMILIES[] = {
    {"inferd_requests_total", "counter", "Inference requests, by HTTP status.", write_requests,
     true},
    {"inferd_refusals_total", "counter", "Requests that were turned away, by reason.",
     write_refusals, true},
    {"inferd_abandoned_requests_total", "counter", "Requests whose client left while they waited.",
     write_abandoned},
    {"inferd_invalid_scores_total", "counter", "Classifications whose scores were NaN or infinite.",
     write_invalid_scores},
    {"inferd_request_duration_seconds", "histogram",
     "Time from a request's first byte to its reply's last.", write_duration},
    {"inferd_stage_duration_seconds", "histogram", "Time in each stage of a request.",
     write_stages},
    {"inferd_batch_size", "histogram", "Rows in each run of a model.", write_batch_size},
};

static void write_queue_depths(struct text *text, const struct series *series)
{
    exposition_family(text, "inferd_queue_depth", "gauge", "Requests that wait for a worker.");
    for (int64_t depth = 0; series; series = series->next) {
        depth += series->waiting;
        if (!series->next || strcmp(series->model_label, series->next->model_label) != 0) {
            exposition_sample(text, "inferd_queue_depth", series->model_label, (double)depth);
            depth = 0;
        }
    }
}

void metrics_write(struct metrics *metrics, struct text *text)
{
    pthread_mutex_lock(&metrics->lock);
    for (const struct family *family = FAMILIES; family < FAMILIES + COUNT_OF(FAMILIES); family++) {
        exposition_family(text, family->name, family->type, family->help);
        for (const struct series *series = &metrics->unmatched; series; series = series->next)
            if (family->has_unmatched || !is_unmatched(series))
                family->write(text, family->name, series);
    }
    write_queue_depths(text, metrics->unmatched.next);
    pthread_mutex_unlock(&metrics->lock);
    exposition_process(text, metrics->start_unix_s);
}
