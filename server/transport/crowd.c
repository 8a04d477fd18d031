#include "server/transport/crowd.h"

#include "server/common/thread.h"

#include <inttypes.h>
#include <poll.h>

enum {
    ROUND_MS = 250,
    RECOVERY_MS = 500, /* the longest wait for the memory of one that was cut off */

    /* This share of the spare connections stays free, since one that is cut off closes later. */
    FREE_SHARE = 8,
};

static void thin_out_strangers(struct crowd *crowd)
{
    const struct capacity *capacity = &crowd->capacity;
    int64_t most = capacity->seats + capacity->spare - div_up(capacity->spare, FREE_SHARE);
    if (crowd->staying_count > most)
        evict_for(crowd, RESOURCE_SOCKETS, crowd->staying_count - most);
}

/* Each byte restarts a library's own timeout, so a trickle would hold a connection for days. */
static void check_timeouts(struct crowd *crowd, struct client *client, int64_t now_ns)
{
    enum phase phase = client->phase;
    int64_t age_s = (now_ns - client->since_ns) / (1000 * NS_PER_MS);
    if (phase == PHASE_IDLE && age_s >= crowd->settings->idle_timeout_s)
        evict_one(crowd, client, CUT_SILENT);
    else if (phase == PHASE_RECEIVING && age_s >= crowd->settings->read_timeout_s)
        evict_one(crowd, client, CUT_LATE_BODY);
}

static void *keep_watch(void *argument)
{
    struct crowd *crowd = argument;
    pthread_mutex_lock(&crowd->lock);
    while (!crowd->is_dismissed) {
        int64_t now_ns = clock_now_ns();
        for (struct client *client = crowd->first; client; client = client->next) {
            client_lag_ns(client, now_ns);
            if (!client->is_multiplexed)
                check_timeouts(crowd, client, now_ns);
        }
        thin_out_strangers(crowd);
        thread_wait_until(&crowd->bell, &crowd->lock, clock_now_ns() + ROUND_MS * NS_PER_MS);
    }
    pthread_mutex_unlock(&crowd->lock);
    return NULL;
}

static _Thread_local bool is_network_thread;

void crowd_mark_network_thread(void)
{
    is_network_thread = true;
}

/* A worker is everyone's, so it does not wait to see who will stall. */
static bool recover_bytes(void *context, int64_t missing_bytes, int turn)
{
    struct crowd *crowd = context;
    pthread_mutex_lock(&crowd->lock);
    bool is_coming = evict_for(crowd, RESOURCE_BYTES, missing_bytes)->leaving >= missing_bytes;
    pthread_mutex_unlock(&crowd->lock);
    if (!is_coming || is_network_thread || turn >= RECOVERY_MS)
        return false;
    poll(NULL, 0, 1);
    return true;
}

bool crowd_start(struct crowd *crowd, const struct settings *settings, struct error *error)
{
    *crowd = (struct crowd){settings, capacity_fit_connections(settings), PTHREAD_MUTEX_INITIALIZER,
                            .bell = PTHREAD_COND_INITIALIZER};
    crowd->bailiff = (struct budget_bailiff){recover_bytes, crowd};
    budget_set_bailiff(&crowd->bailiff);
    return crowd->has_warden = thread_start(&crowd->warden, "warden", keep_watch, crowd, error);
}

void crowd_stop(struct crowd *crowd)
{
    budget_set_bailiff(NULL);
    if (!crowd->has_warden)
        return;
    pthread_mutex_lock(&crowd->lock);
    crowd->is_dismissed = true;
    pthread_cond_signal(&crowd->bell);
    pthread_mutex_unlock(&crowd->lock);
    pthread_join(crowd->warden, NULL);
}

void crowd_join(struct crowd *crowd, struct client *client, int fd, bool is_multiplexed)
{
    *client = (struct client){fd, is_multiplexed, PHASE_IDLE, clock_now_ns()};
    pthread_mutex_lock(&crowd->lock);
    crowd->staying_count++;
    thin_out_strangers(crowd);
    client->next = crowd->first;
    if (client->next)
        client->next->previous = client;
    crowd->first = client;
    pthread_mutex_unlock(&crowd->lock);
}

void crowd_leave(struct crowd *crowd, struct client *client)
{
    pthread_mutex_lock(&crowd->lock);
    *(client->previous ? &client->previous->next : &crowd->first) = client->next;
    if (client->next)
        client->next->previous = client->previous;
    if (client->cut) {
        crowd->surveys[RESOURCE_BYTES].taken_ns = 0;
    } else {
        crowd->staying_count--;
        crowd->seated_count -= client->has_seat;
    }
    pthread_mutex_unlock(&crowd->lock);
}

enum room crowd_find_seat(struct crowd *crowd, struct client *client, int64_t waited_ns)
{
    if (client->has_seat)
        return ROOM_READY;
    enum room room = ROOM_NONE;
    pthread_mutex_lock(&crowd->lock);
    if (crowd->seated_count == crowd->capacity.seats &&
        evict_is_likely(evict_for(crowd, RESOURCE_SEATS, 1), 1, waited_ns))
        room = ROOM_SOON;
    if (crowd->seated_count < crowd->capacity.seats && !client->cut) {
        crowd->seated_count++;
        client->has_seat = true;
        room = ROOM_READY;
    }
    pthread_mutex_unlock(&crowd->lock);
    return room;
}

void crowd_refuse_seat(const struct crowd *crowd, struct exchange *exchange)
{
    exchange_refuse(exchange, REFUSAL_CONNECTIONS,
                    "%" PRId64 " connections are already in use (--max-connections); try again",
                    crowd->capacity.seats);
}

enum room crowd_find_bytes(struct crowd *crowd, int64_t missing_bytes, int64_t waited_ns)
{
    if (missing_bytes == 0)
        return ROOM_READY;
    pthread_mutex_lock(&crowd->lock);
    const struct survey *survey = evict_for(crowd, RESOURCE_BYTES, missing_bytes);
    bool is_likely = evict_is_likely(survey, missing_bytes, waited_ns);
    pthread_mutex_unlock(&crowd->lock);
    return is_likely ? ROOM_SOON : ROOM_NONE;
}
