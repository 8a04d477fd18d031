#include "server/metrics/tfserving.h"

#include "server/common/outcome.h"
#include "server/metrics/exposition.h"

#include <inttypes.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define PREFIX ":tensorflow:serving:"

/* In microseconds, each bound is GROWTH times the last. */
#define FIRST_BOUND 10.0
#define GROWTH 1.8
enum { BOUND_COUNT = 33 };

/* A route of any other protocol counts as the first. */
static const char *const METHODS[] = {"Predict", "Classify", "Regress", "MultiInference"};
static const char *const VERBS[] = {"predict", "classify", "regress", "multi_inference"};
enum { METHOD_COUNT = COUNT_OF(METHODS) };

struct latency {
    atomic_llong buckets[BOUND_COUNT + 1], sum_ns;
};

struct tfserving_model {
    char label[LABELS_BYTES + sizeof "_name"]; /* first, so that it is its own key */
    atomic_llong statuses[GRPC_UNAUTHENTICATED + 1];
    struct latency requests[METHOD_COUNT][2], runs[METHOD_COUNT], waits;
};

static int compare_labels(const void *a, const void *b)
{
    return strcmp(a, b);
}

struct tfserving_model *tfserving_find_model(void **tree, const char *name)
{
    struct tfserving_model *model = calloc(1, sizeof *model);
    if (!model)
        return NULL;
    char ours[LABELS_BYTES];
    snprintf(model->label, sizeof model->label, "model_name%s",
             exposition_labels(ours, name, -1) + strlen("model"));
    struct tfserving_model **found = tsearch(model, tree, compare_labels);
    if (!found || *found != model)
        free(model);
    return found ? *found : NULL;
}

void tfserving_free(void *tree)
{
    tdestroy(tree, free);
}

static void observe(struct latency *latency, int64_t duration_ns)
{
    int bucket = 0;
    /* NOLINTNEXTLINE(cert-flp30-c,clang-analyzer-security.FloatLoopCounter) */
    for (double bound = FIRST_BOUND; bucket < BOUND_COUNT && (double)duration_ns > 1e3 * bound;
         bound *= GROWTH)
        bucket++;
    atomic_fetch_add_explicit(&latency->buckets[bucket], 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&latency->sum_ns, duration_ns, memory_order_relaxed);
}

static enum grpc_status grpc_status_of(int http_status)
{
    for (int code = 0; code < ERROR_CODE_COUNT; code++)
        if (OUTCOMES[code].http_status == http_status)
            return OUTCOMES[code].grpc_status;
    return GRPC_UNKNOWN;
}

void tfserving_record(struct tfserving_model *model, const struct request_record *record)
{
    enum grpc_status status = grpc_status_of(record->status);
    atomic_fetch_add_explicit(&model->statuses[status], 1, memory_order_relaxed);
    if (status != GRPC_OK)
        return;
    const char *route = record->route ?: "";
    size_t length = strlen(route);
    int method = METHOD_COUNT - 1;
    while (method > 0 &&
           (length < strlen(METHODS[method]) ||
            strcasecmp(route + length - strlen(METHODS[method]), METHODS[method]) != 0))
        method--;
    observe(&model->requests[method][record->is_grpc], record->duration_ns);
    observe(&model->runs[method], record->stage_ns[STAGE_COMPUTE]);
    observe(&model->waits, record->stage_ns[STAGE_QUEUE]);
}

/* ---- Writing --------------------------------------------------------------------------------- */

static void write_latency(struct text *text, const char *name, const char *labels,
                          const struct latency *latency)
{
    int64_t counts[BOUND_COUNT + 1], count = 0;
    for (int i = 0; i <= BOUND_COUNT; i++)
        counts[i] = count += latency->buckets[i];
    if (count == 0)
        return;
    double bound = FIRST_BOUND;
    for (int i = 0; i < BOUND_COUNT; i++) {
        text_printf(text, "%s_bucket{%s,le=\"%g\"} %" PRId64 "\n", name, labels, bound, counts[i]);
        bound *= GROWTH;
    }
    text_printf(text, "%s_bucket{%s,le=\"+Inf\"} %" PRId64 "\n", name, labels, count);
    text_printf(text, "%s_sum{%s} %.15g\n", name, labels, (double)latency->sum_ns / 1e3);
    text_printf(text, "%s_count{%s} %" PRId64 "\n", name, labels, count);
}

static const char *name_of(enum grpc_status status)
{
    for (int code = 0; code < ERROR_CODE_COUNT; code++)
        if (OUTCOMES[code].grpc_status == status)
            return OUTCOMES[code].grpc_code;
    return "UNKNOWN";
}

static void write_counts(struct text *text, const char *name, const struct tfserving_model *model)
{
    for (int i = 0; i < COUNT_OF(model->statuses); i++)
        if (i == GRPC_OK || model->statuses[i] > 0)
            text_printf(text, "%s{%s,status=\"%s\"} %lld\n", name, model->label, name_of(i),
                        model->statuses[i]);
}

static void write_requests(struct text *text, const char *name, const struct tfserving_model *model)
{
    char labels[2 * LABELS_BYTES];
    for (int i = 0; i < 2 * METHOD_COUNT; i++) {
        bool is_grpc = i % 2;
        snprintf(labels, sizeof labels, "%s,API=\"%s\",entrypoint=\"%s\"", model->label,
                 (is_grpc ? METHODS : VERBS)[i / 2], is_grpc ? "GRPC" : "REST");
        write_latency(text, name, labels, &model->requests[i / 2][is_grpc]);
    }
}

static void write_runs(struct text *text, const char *name, const struct tfserving_model *model)
{
    char labels[2 * LABELS_BYTES];
    for (int i = 0; i < METHOD_COUNT; i++) {
        snprintf(labels, sizeof labels, "%s,API=\"%s\",runtime=\"TF1\"", model->label, METHODS[i]);
        write_latency(text, name, labels, &model->runs[i]);
    }
}

static void write_waits(struct text *text, const char *name, const struct tfserving_model *model)
{
    write_latency(text, name, model->label, &model->waits);
}

static const struct family {
    const char *name, *type, *help;
    void (*write)(struct text *text, const char *name, const struct tfserving_model *model);
} FAMILIES[] = {
    {PREFIX "request_count", "counter", "Inference requests, by status.", write_counts},
    {PREFIX "request_latency", "histogram", "Microseconds of each success.", write_requests},
    {PREFIX "runtime_latency", "histogram", "Microseconds of its runs.", write_runs},
    {PREFIX "batching_session:queuing_latency", "histogram", "Microseconds of its waits.",
     write_waits},
};

struct writing {
    struct text *text;
    const struct family *family;
};

static void write_model(const void *node, VISIT visit, void *context)
{
    const struct writing *writing = context;
    if (visit == postorder || visit == leaf)
        writing->family->write(writing->text, writing->family->name,
                               *(struct tfserving_model *const *)node);
}

void tfserving_write(const void *tree, struct text *text)
{
    for (const struct family *family = FAMILIES; family < FAMILIES + COUNT_OF(FAMILIES); family++) {
        exposition_family(text, family->name, family->type, family->help);
        twalk_r(tree, write_model, &(struct writing){text, family});
    }
}
