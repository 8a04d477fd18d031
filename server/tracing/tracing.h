/* Traces: W3C's context on the way in, and OpenTelemetry's spans on the way out. */
#ifndef INFERD_TRACING_TRACING_H
#define INFERD_TRACING_TRACING_H

#include "server/common/outcome.h"
#include "server/metrics/metrics.h"

enum { TRACE_ID_BYTES = 16, SPAN_ID_BYTES = 8, TRACE_ID_STRING_BYTES = 2 * TRACE_ID_BYTES + 1 };

/* A request's place in a trace. An id is all zeros where there is none. */
struct trace {
    uint8_t id[TRACE_ID_BYTES], parent[SPAN_ID_BYTES];
    bool is_sampled;
};

/* A header that is NULL or malformed gives no trace, as the standard asks. */
struct trace trace_read(const char *traceparent);

/* In hexadecimal; NULL if there is none. */
const char *trace_format_id(const struct trace *trace, char string[TRACE_ID_STRING_BYTES]);

/* What became of a request, for the access log and for its span. */
struct summary {
    struct trace trace;
    const char *route; /* its pattern, which lasts for ever; NULL if there is none */
    bool is_grpc, is_prediction;
    int status;
    enum grpc_status grpc_status;
    const char *error; /* or NULL. It may quote the request, so no span has it */

    const char *model; /* NULL if none was reached */
    int64_t version, batch_rows;
    int64_t first_ns, last_ns, stage_ns[STAGE_COUNT];
};

/* Sends spans from a thread of its own. Any thread may use it, and none ever waits for that one. */
struct tracer;

/* By the OTEL_ variables. `*tracer` is NULL if they ask for no traces. */
bool tracer_start(struct tracer **tracer, struct error *error);

/* Sends what is left, for two seconds at most. Accepts NULL. */
void tracer_stop(struct tracer *tracer);

/* Begins a trace if the request brought none, and settles whether it is sampled. */
void tracer_sample(const struct tracer *tracer, struct trace *trace);

/* Queues a span, or drops it if the queue is full. */
void tracer_record(struct tracer *tracer, const struct summary *summary);

void tracer_write_metrics(const struct tracer *tracer, struct text *text);

#endif
