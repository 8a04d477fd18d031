/* The end of the connections, at a stop. */
#include "server/common/log.h"
#include "server/transport/crowd.h"

#include <inttypes.h>
#include <poll.h>

enum {
    PAUSE_MS = 2,

    /* The lag that is allowed for a request on its way, an upload, and a reply. */
    ARRIVAL_GRACE_MS = 50,
    UPLOAD_GRACE_MS = 2000,
    REPLY_GRACE_MS = 5000,
};

struct drain {
    int64_t started_ns, cut_count;
};

/* Cuts it off if it has stalled. Lag from before the stop does not count. */
static bool is_awaited(struct crowd *crowd, struct client *client, struct drain *drain,
                       int64_t now_ns)
{
    enum phase phase = client->phase;
    int64_t stop_ms = (now_ns - drain->started_ns) / NS_PER_MS;
    int64_t lag_ms = min_i64(client_lag_ns(client, now_ns) / NS_PER_MS, stop_ms);
    if (phase == PHASE_IDLE) {
        /* Or connections could take turns at holding up the stop. */
        if (stop_ms >= UPLOAD_GRACE_MS && lag_ms >= ARRIVAL_GRACE_MS && !client_is_unheard(client))
            evict_one(crowd, client, CUT_SILENT);
        return lag_ms < ARRIVAL_GRACE_MS;
    }
    /* A stranger's body is only dropped, so its progress is worth nothing. */
    bool is_stalled = phase == PHASE_RECEIVING && !client->has_seat
                          ? stop_ms >= UPLOAD_GRACE_MS
                          : lag_ms >= (phase == PHASE_SENDING ? REPLY_GRACE_MS : UPLOAD_GRACE_MS) &&
                                !client_is_unheard(client);
    if (is_stalled && !client->cut) {
        evict_one(crowd, client, CUT_FOR_STOP);
        drain->cut_count++;
    }
    return true;
}

static bool awaits_any(struct crowd *crowd, struct drain *drain)
{
    bool awaits = false;
    pthread_mutex_lock(&crowd->lock);
    int64_t now_ns = clock_now_ns();
    for (struct client *client = crowd->first; client; client = client->next)
        awaits |= is_awaited(crowd, client, drain, now_ns);
    pthread_mutex_unlock(&crowd->lock);
    return awaits;
}

void crowd_drain(struct crowd *crowd)
{
    struct drain drain = {clock_now_ns()};
    while (awaits_any(crowd, &drain))
        poll(NULL, 0, PAUSE_MS);
    crowd->is_closed = true;
    /* One may have slipped in. */
    while (crowd->served_count > 0 || awaits_any(crowd, &drain))
        poll(NULL, 0, PAUSE_MS);
    if (drain.cut_count > 0)
        log_printf(LOG_WARNING, "the stop cut off %" PRId64 " stalled request%s", drain.cut_count,
                   drain.cut_count == 1 ? "" : "s");
}
