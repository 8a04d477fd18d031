#include "server/transport/access.h"

#include "server/common/log.h"

#include <ctype.h>
#include <inttypes.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

static uint32_t id_prefix; /* tells one run of the server from another */
static _Atomic uint64_t id_count;

static void choose_prefix(void)
{
    id_prefix = (uint32_t)clock_read_ns(CLOCK_REALTIME);
}

static bool is_plain_id(const char *id)
{
    size_t length = 0;
    while (isgraph((unsigned char)id[length]))
        length++;
    return length > 0 && length <= MAX_ID_BYTES && !id[length];
}

void access_choose_id(char id[MAX_ID_BYTES + 1], const char *offered, bool is_needed)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    *id = '\0';
    if (offered && is_plain_id(offered)) {
        snprintf(id, MAX_ID_BYTES + 1, "%s", offered);
    } else if (is_needed) {
        pthread_once(&once, choose_prefix);
        snprintf(id, MAX_ID_BYTES + 1, "%08" PRIx32 "-%" PRIu64, id_prefix, ++id_count);
    }
}

/* To the microsecond. */
static double to_ms(int64_t duration_ns)
{
    int64_t duration_us = duration_ns / 1000;
    return (double)duration_us / 1000;
}

void access_log(const struct access *access)
{
    enum { USUAL_FIELDS = 8, MAX_FIELDS = USUAL_FIELDS + STAGE_COUNT + 5 };
    char client[NI_MAXHOST] = "";
    socklen_t size = access->address->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                                           : sizeof(struct sockaddr_in6);
    getnameinfo(access->address, size, client, sizeof client, NULL, 0, NI_NUMERICHOST);
    struct summary summary = exchange_summarize(access->exchange);
    struct log_field fields[MAX_FIELDS] = {
        {"id", access->id},
        {"client", client},
        {"method", access->method},
        {"path", access->path},
        {"status", .number = summary.status},
        {"request_bytes", .number = (double)access->request_bytes},
        {"reply_bytes", .number = (double)access->reply_bytes},
        {"duration_ms", .number = to_ms(clock_now_ns() - access->started_ns)},
    };
    int count = USUAL_FIELDS;
    if (summary.model) {
        fields[count++] = (struct log_field){"model", summary.model};
        fields[count++] = (struct log_field){"version", .number = (double)summary.version};
    }
    if (summary.batch_rows)
        fields[count++] = (struct log_field){"batch_size", .number = (double)summary.batch_rows};
    char names[STAGE_COUNT][16], trace_id[TRACE_ID_STRING_BYTES];
    for (int stage = 0; summary.is_prediction && stage < STAGE_COUNT; stage++) {
        snprintf(names[stage], sizeof names[stage], "%s_ms", STAGE_NAMES[stage]);
        fields[count++] =
            (struct log_field){names[stage], .number = to_ms(summary.stage_ns[stage])};
    }
    if (trace_format_id(&summary.trace, trace_id))
        fields[count++] = (struct log_field){"trace_id", trace_id};
    if (summary.error)
        fields[count++] = (struct log_field){"error", summary.error};
    log_fields(LOG_INFO, "request", fields, count);
}
