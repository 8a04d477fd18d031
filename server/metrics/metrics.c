#include "server/metrics/metrics.h"

#include "server/metrics/exposition.h"
#include "server/metrics/tfserving.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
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
    char labels[LABELS_BYTES]; /* first, so that a series is its own key */
    char model_label[LABELS_BYTES];
    int users;                         /* under the lock */
    struct tfserving_model *tfserving; /* or NULL */

    atomic_llong statuses[STATUS_COUNT], refusals[REFUSAL_COUNT];
    atomic_llong abandoned, invalid_scores, waiting, success_ns, last_request_unix_ms, load_ns;
    struct histogram duration, stages[STAGE_COUNT], batch_size;
    struct {
        atomic_llong count, total_ns;
    } runs[MAX_TALLIED_ROWS];
};

struct metrics {
    pthread_mutex_t lock;
    double start_unix_s;
    struct series unmatched;

    /* Under the lock. */
    void *tree; /* of the other series, by label, so that a model's versions are neighbours */
    struct series *retired[MAX_RETIRED_SERIES]; /* those with no user, the oldest first */
    int retired_count;
    bool has_tfserving;
    void *tfserving_tree;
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
    tdestroy(metrics->tree, free);
    tfserving_free(metrics->tfserving_tree);
    pthread_mutex_destroy(&metrics->lock);
    free(metrics);
}

void metrics_add_tfserving(struct metrics *metrics)
{
    metrics->has_tfserving = true;
}

struct series *metrics_unmatched(struct metrics *metrics)
{
    return &metrics->unmatched;
}

static int compare_labels(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct series *add_series(struct metrics *metrics, const char *labels, const char *model)
{
    struct series *series = calloc(1, sizeof *series);
    if (!series)
        return NULL;
    memcpy(series->labels, labels, LABELS_BYTES);
    exposition_labels(series->model_label, model, -1);
    if (metrics->has_tfserving)
        series->tfserving = tfserving_find_model(&metrics->tfserving_tree, model);
    if (tsearch(series, &metrics->tree, compare_labels))
        return series;
    free(series);
    return NULL;
}

static void drop_from_retired(struct metrics *metrics, const struct series *series)
{
    int kept = 0;
    for (int i = 0; i < metrics->retired_count; i++)
        if (metrics->retired[i] != series)
            metrics->retired[kept++] = metrics->retired[i];
    metrics->retired_count = kept;
}

struct series *metrics_acquire(struct metrics *metrics, const char *model, int64_t version)
{
    char labels[LABELS_BYTES];
    exposition_labels(labels, model, version);
    pthread_mutex_lock(&metrics->lock);
    struct series **found = tfind(labels, &metrics->tree, compare_labels);
    struct series *series = found ? *found : add_series(metrics, labels, model);
    if (series && series->users++ == 0)
        drop_from_retired(metrics, series);
    pthread_mutex_unlock(&metrics->lock);
    return series;
}

static void retire(struct metrics *metrics, struct series *series)
{
    if (metrics->retired_count == MAX_RETIRED_SERIES) {
        struct series *oldest = metrics->retired[0];
        drop_from_retired(metrics, oldest);
        tdelete(oldest, &metrics->tree, compare_labels);
        free(oldest);
    }
    metrics->retired[metrics->retired_count++] = series;
}

void metrics_release(struct metrics *metrics, struct series *series)
{
    if (!series)
        return;
    pthread_mutex_lock(&metrics->lock);
    if (--series->users == 0)
        retire(metrics, series);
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
    if (series->tfserving)
        tfserving_record(series->tfserving, record);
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

void series_record_load(struct series *series, int64_t duration_ns)
{
    series->load_ns = duration_ns;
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
        .waiting_count = series->waiting,
        .load_ns = series->load_ns,
        .successes = successes,
        .failures = {0, max_i64(all.total_ns - successes.total_ns, 0)},
    };
    for (int i = 1; i < STATUS_COUNT; i++)
        statistics.failures.count += series->statuses[i];
    for (int i = 0; i < STAGE_COUNT; i++)
        statistics.stages[i] = tally_of(&series->stages[i]);
    return statistics;
}

const char *series_labels(const struct series *series)
{
    return series->labels;
}

int64_t series_status_count(const struct series *series, int status)
{
    return series->statuses[status - FIRST_STATUS];
}

struct visitor {
    void (*visit)(const struct series *series, void *context);
    void *context;
};

static void visit_node(const void *node, VISIT visit, void *context)
{
    const struct visitor *visitor = context;
    if (visit == postorder || visit == leaf)
        visitor->visit(*(struct series *const *)node, visitor->context);
}

void metrics_each(struct metrics *metrics,
                  void (*visit)(const struct series *series, void *context), void *context)
{
    pthread_mutex_lock(&metrics->lock);
    twalk_r(metrics->tree, visit_node, &(struct visitor){visit, context});
    pthread_mutex_unlock(&metrics->lock);
}

struct tally series_runs_of(const struct series *series, int rows)
{
    return (struct tally){series->runs[rows - 1].count, series->runs[rows - 1].total_ns};
}

static void write_histogram(struct text *text, const char *name, const char *labels,
                            const struct histogram *histogram, const struct scale *scale)
{
    /* Most of a scrape would be the empty buckets of idle models. */
    bool is_empty = tally_of(histogram).count == 0;
    int64_t count = 0;
    int bucket = 0;
    for (; scale->bounds[bucket] && !is_empty; bucket++) {
        count += histogram->buckets[bucket];
        text_printf(text, "%s_bucket{%s,le=\"%g\"} %" PRId64 "\n", name, labels,
                    (double)scale->bounds[bucket] / scale->unit, count);
    }
    count += is_empty ? 0 : histogram->buckets[bucket];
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
    {"inferd_abandoned_requests_total", "counter",
     "Requests whose client left while they waited or ran.", write_abandoned},
    {"inferd_invalid_scores_total", "counter", "Classifications whose scores were NaN or infinite.",
     write_invalid_scores},
    {"inferd_request_duration_seconds", "histogram",
     "Time from a request's first byte to its reply's last.", write_duration},
    {"inferd_stage_duration_seconds", "histogram", "Time in each stage of a request.",
     write_stages},
    {"inferd_batch_size", "histogram", "Rows in each run of a model.", write_batch_size},
};

/* A walk over the tree, in the order of the labels. */
struct writing {
    struct text *text;
    const struct family *family; /* NULL for the depths of the queues */
    const struct series *last;
    int64_t depth; /* so far, of the model of `last` */
};

static void end_model(struct writing *writing)
{
    if (writing->last)
        exposition_sample(writing->text, "inferd_queue_depth", writing->last->model_label,
                          (double)writing->depth);
    writing->depth = 0;
}

static void write_series(const struct series *series, void *context)
{
    struct writing *writing = context;
    if (writing->family) {
        writing->family->write(writing->text, writing->family->name, series);
        return;
    }
    if (writing->last && strcmp(series->model_label, writing->last->model_label) != 0)
        end_model(writing);
    writing->last = series;
    writing->depth += series->waiting;
}

void metrics_write(struct metrics *metrics, struct text *text)
{
    pthread_mutex_lock(&metrics->lock);
    for (const struct family *family = FAMILIES; family < FAMILIES + COUNT_OF(FAMILIES); family++) {
        exposition_family(text, family->name, family->type, family->help);
        if (family->has_unmatched)
            family->write(text, family->name, &metrics->unmatched);
        twalk_r(metrics->tree, visit_node,
                &(struct visitor){write_series, &(struct writing){text, family}});
    }
    exposition_family(text, "inferd_queue_depth", "gauge", "Requests that wait for a worker.");
    struct writing depths = {text};
    twalk_r(metrics->tree, visit_node, &(struct visitor){write_series, &depths});
    end_model(&depths);
    if (metrics->has_tfserving)
        tfserving_write(metrics->tfserving_tree, text);
    pthread_mutex_unlock(&metrics->lock);
    exposition_process(text, metrics->start_unix_s);
}
