/*
 * Progress is read from the kernel's counters, now and then and by another thread, so a request
 * that is quick pays nothing for it.
 */
#include "server/transport/client.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum {
    /* The least rate moves a whole body or reply in this time. */
    WHOLE_TRANSFER_S = 60,

    SAMPLE_MS = 50,
    MOST_LAG_MS = 6000, /* older delays are forgiven, so that a client can catch up */
};

int client_unacknowledged_bytes(const struct client *client)
{
    int size_bytes = 0;
    ioctl(client->fd, SIOCOUTQ, &size_bytes);
    return size_bytes;
}

static int64_t moved_bytes(const struct client *client, enum phase phase)
{
    /* Or pings would pass for progress. */
    if (client->is_multiplexed)
        return phase == PHASE_SENDING ? client->sent_bytes - client_unacknowledged_bytes(client)
                                      : client->received_bytes;
    struct tcp_info info = {0};
    getsockopt(client->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return (int64_t)(phase == PHASE_SENDING ? info.tcpi_bytes_acked : info.tcpi_bytes_received);
}

static void sample(struct client *client, enum phase phase, int64_t now_ns)
{
    struct pace *pace = &client->pace;
    int64_t moved = moved_bytes(client, phase);
    int64_t whole_bytes = max_i64(client->size_bytes, client->held_bytes);
    int64_t rate = max_i64(whole_bytes / WHOLE_TRANSFER_S, TRICKLE_BYTES);
    int64_t earned_ms = clamp_i64((moved - pace->moved_bytes) * 1000 / rate, 0, MOST_LAG_MS);
    int64_t kept_ns = max_i64(pace->kept_until_ns, now_ns - MOST_LAG_MS * NS_PER_MS);
    pace->kept_until_ns = min_i64(kept_ns + earned_ms * NS_PER_MS, now_ns);
    pace->moved_bytes = moved;
    pace->sampled_ns = now_ns;
}

int64_t client_lag_ns(struct client *client, int64_t now_ns)
{
    struct pace *pace = &client->pace;
    enum phase phase = client->phase;
    int64_t since_ns = client->since_ns;
    if (phase == PHASE_SERVED) {
        pace->since_ns = 0;
        return 0;
    }
    if (phase == PHASE_IDLE || now_ns - since_ns < SAMPLE_MS * NS_PER_MS)
        return max_i64(now_ns - since_ns, 0);
    if (pace->since_ns != since_ns)
        *pace = (struct pace){since_ns, now_ns, moved_bytes(client, phase), now_ns};
    else if (now_ns - pace->sampled_ns >= SAMPLE_MS * NS_PER_MS)
        sample(client, phase, now_ns);
    return now_ns - pace->kept_until_ns;
}

bool client_is_unheard(const struct client *client)
{
    /* A request that is sent ahead is no excuse for leaving a reply unread. */
    int unread_bytes;
    return client->phase != PHASE_SENDING && ioctl(client->fd, FIONREAD, &unread_bytes) == 0 &&
           unread_bytes >= (client->phase == PHASE_IDLE ? 1 : TRICKLE_BYTES);
}

void client_cut(struct client *client, enum cut cut)
{
    client->cut = cut;
    /* Or the kernel would keep megabytes of the reply for as long as the client likes. */
    if (client->phase == PHASE_SENDING)
        setsockopt(client->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    shutdown(client->fd, SHUT_RDWR);
}

void client_report(struct client *client, struct front *front, struct exchange *exchange)
{
    static const char *const REASONS[] = {
        [CUT_FOR_CONNECTION] = "it had stalled, and another needed its place (--max-connections)",
        [CUT_FOR_MEMORY] = "it had stalled, and another request needed its memory",
        [CUT_FOR_STOP] = "it had stalled, and the server is stopping",
        [CUT_LATE_BODY] = "the body took too long to arrive (--read-timeout-s)",
    };
    const char *reason = REASONS[atomic_load(&client->cut)];
    if (!reason || client->is_reported)
        return;
    client->is_reported = true;
    if (exchange)
        exchange_cut_off(exchange, reason);
    else
        front_cut_off(front, reason);
}
