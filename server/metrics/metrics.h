/* Counts of what the server has done. Any thread may record or read them, and takes no lock. */
#ifndef INFERD_METRICS_METRICS_H
#define INFERD_METRICS_METRICS_H

#include "engine/engine.h"

enum stage {
    STAGE_READ,
    STAGE_PARSE,
    STAGE_DECODE,
    STAGE_QUEUE,
    STAGE_COMPUTE,
    STAGE_WRITE,
    STAGE_COUNT
};

extern const char *const STAGE_NAMES[STAGE_COUNT];

/* Why a request was turned away. The scheduler records the first three. */
enum refusal {
    REFUSAL_QUEUE_TIME,
    REFUSAL_QUEUE_BYTES,
    REFUSAL_DEADLINE,
    REFUSAL_TOO_LARGE,
    REFUSAL_BYTES_IN_FLIGHT,
    REFUSAL_UNAUTHORIZED,
    REFUSAL_FORBIDDEN,
    REFUSAL_FRAMING,
    REFUSAL_CONNECTIONS,
    REFUSAL_SLOW_CLIENT,
    REFUSAL_COUNT
};

struct metrics;

/* The series of one version of one model. */
struct series;

struct metrics *metrics_create(void);       /* NULL when memory is short */
void metrics_free(struct metrics *metrics); /* accepts NULL */

/* Has it keep TensorFlow Serving's metrics too. Call it before any series is acquired. */
void metrics_add_tfserving(struct metrics *metrics);

/* The series of requests that reached no model, whose `model` and `version` are empty. */
struct series *metrics_unmatched(struct metrics *metrics);

/* A version that is loaded again goes on counting. These two and metrics_write() share a lock. */
struct series *metrics_acquire(struct metrics *metrics, const char *model, int64_t version);
void metrics_release(struct metrics *metrics, struct series *series); /* accepts NULL */

struct request_record {
    int status;                    /* HTTP; 499 if the client left first */
    int64_t duration_ns;           /* from the first byte read to the last one written */
    int64_t stage_ns[STAGE_COUNT]; /* 0 for a stage that the request did not go through */
    const char *route;             /* its pattern, or NULL */
    bool is_grpc;
};

/* Call it once for each inference request, whatever became of it. */
void series_record_request(struct series *series, const struct request_record *record);
void series_record_refusal(struct series *series, enum refusal reason);
void series_record_abandoned(struct series *series);
void series_record_invalid_scores(struct series *series);
void series_record_run(struct series *series, int64_t rows, int64_t compute_ns);
void series_record_waiting(struct series *series, int change);
void series_record_load(struct series *series, int64_t duration_ns);

struct tally {
    int64_t count, total_ns;
};

/* What Triton's statistics extension reports. */
struct statistics {
    int64_t last_request_unix_ms; /* 0 if there has been none */
    int64_t row_count, run_count, waiting_count, load_ns;
    struct tally successes, failures;
    struct tally stages[STAGE_COUNT];
};

struct statistics series_statistics(const struct series *series);

const char *series_labels(const struct series *series); /* model="NAME",version="N" */
int64_t series_status_count(const struct series *series, int status);

/* Visits the series of each version, under the lock. */
void metrics_each(struct metrics *metrics,
                  void (*visit)(const struct series *series, void *context), void *context);

/* The runs that had this many rows, from 1 to MAX_TALLIED_ROWS. */
struct tally series_runs_of(const struct series *series, int rows);
enum { MAX_TALLIED_ROWS = 1024 };

/* Appends every series, and the metrics of the process, in Prometheus's text format. */
void metrics_write(struct metrics *metrics, struct text *text);

#endif
