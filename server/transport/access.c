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

void access_log(const struct access *access)
{
    char client[NI_MAXHOST] = "";
    socklen_t size = access->address->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                                           : sizeof(struct sockaddr_in6);
    getnameinfo(access->address, size, client, sizeof client, NULL, 0, NI_NUMERICHOST);
    int64_t duration_us = (clock_now_ns() - access->started_ns) / 1000;
    const struct log_field fields[] = {
        {"id", access->id},
        {"client", client},
        {"method", access->method},
        {"path", access->path},
        {"status", .number = access->status},
        {"request_bytes", .number = (double)access->request_bytes},
        {"reply_bytes", .number = (double)access->reply_bytes},
        {"duration_ms", .number = (double)duration_us / 1000},
    };
    log_fields(LOG_INFO, "request", fields, COUNT_OF(fields));
}
